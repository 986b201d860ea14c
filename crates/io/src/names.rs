//! The names of columns, and which of them are x, y and z.

use std::{collections::HashSet, str::FromStr};

use crate::{Cause, Unit, error::quoted};

/// The names of x, y and z, best first, without their case or punctuation.
const AXES: &[[&str; 3]] = &[
    ["x", "y", "z"],
    ["posx", "posy", "posz"],
    ["positionx", "positiony", "positionz"],
    ["pointx", "pointy", "pointz"],
    ["coordx", "coordy", "coordz"],
    ["xcoord", "ycoord", "zcoord"],
    ["xcoordinate", "ycoordinate", "zcoordinate"],
    ["xm", "ym", "zm"],
    ["xyz0", "xyz1", "xyz2"],
    ["pos0", "pos1", "pos2"],
    ["position0", "position1", "position2"],
    ["points0", "points1", "points2"],
    ["easting", "northing", "elevation"],
    ["east", "north", "height"],
    ["e", "n", "elev"],
    ["e", "n", "altitude"],
    ["e", "n", "h"],
];

/// The brackets around a unit, with those of Chinese and Japanese text.
pub const OPENING: [char; 4] = ['(', '[', '\u{ff08}', '\u{ff3b}'];
pub const CLOSING: [char; 4] = [')', ']', '\u{ff09}', '\u{ff3d}'];

/// The columns that hold x, y and z. It parses from three names or numbers, such as `East,North,4`.
///
/// Names match whatever their case, punctuation and unit. Numbers count all of a file's columns, from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axes([String; 3]);

impl Axes {
    /// The columns with these names or numbers.
    pub fn new(columns: [impl Into<String>; 3]) -> Self {
        Self(columns.map(|column| column.into().trim().into()))
    }

    pub(crate) fn has_names(&self) -> bool {
        self.0.iter().any(|column| column.parse::<usize>().is_err())
    }
}

impl FromStr for Axes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let columns = <[&str; 3]>::try_from(Vec::from_iter(text.split(',')));
        columns
            .map(Self::new)
            .map_err(|_| format!("{text:?} is not three columns, such as East,North,Up or 2,3,4"))
    }
}

/// A name in lower case, with no quotes and nothing that a terminal would act on.
pub fn tidy(name: &str) -> String {
    name.trim().trim_matches(['"', '\'']).replace(char::is_control, "").to_lowercase()
}

/// The names of columns that have none: x, y, z, and then their numbers. `chosen` ones are x, y and z instead.
pub fn by_position(columns: usize, chosen: Option<&Axes>) -> Vec<String> {
    let axis = |column| AXES[0].get(column).filter(|_| chosen.is_none());
    (0..columns)
        .map(|column| axis(column).map_or_else(|| unnamed(column), |&axis: &&str| axis.into()))
        .collect()
}

pub fn unnamed(column: usize) -> String {
    format!("column{}", column + 1)
}

/// The names of the values of one field, which are numbered if there are several.
pub fn numbered(name: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |number| if count == 1 { name.into() } else { format!("{name}_{number}") })
}

/// Names that must differ, whatever their case.
#[derive(Default)]
pub struct Distinct(HashSet<String>);

impl Distinct {
    /// The name, or else the first of `name_2`, `name_3` and so on that is free.
    pub fn claim(&mut self, name: &str) -> String {
        let mut names = [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}_{number}")));
        names.find(|name| self.0.insert(name.to_lowercase())).unwrap_or_default()
    }
}

/// A name without what it has in brackets.
pub fn unbracketed(name: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |&letter: &char| {
        depth += usize::from(OPENING.contains(&letter));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(CLOSING.contains(&letter)));
        is_outside
    };
    name.chars().filter(is_outside).collect()
}

/// A name that ends in a unit, as `x_mm`, `X/mm` and `X in mm` do, as its two parts.
fn split_suffix(name: &str) -> Option<(&str, Unit)> {
    let (stem, suffix) = name.trim().rsplit_once(['_', '/', ' '])?;
    // More often than inches, `x_in` means an input.
    Some((stem.trim_end_matches(" in"), Unit::named(suffix).filter(|_| suffix != "in")?))
}

/// The unit that a column's name states, in brackets or at its end.
pub fn unit(name: &str) -> Option<Unit> {
    let bracketed = name.split(OPENING).skip(1).flat_map(|rest| rest.split(CLOSING).next());
    let mut units = bracketed.flat_map(|text| text.split([',', ';'])).filter_map(Unit::named);
    units.next().or_else(|| Some(split_suffix(name)?.1))
}

fn letters(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// What names are compared by.
fn key(name: &str) -> String {
    let name = unbracketed(name);
    letters(split_suffix(&name).map_or(&name, |(stem, _)| stem))
}

/// Whether this names a coordinate, in lengths or in degrees.
pub fn is_coordinate(name: &str) -> bool {
    let key = key(name);
    AXES.as_flattened().contains(&&*key) || is_angle(&key)
}

fn is_angle(key: &str) -> bool {
    ["lat", "latitude", "lon", "long", "lng", "longitude"].contains(&key)
}

/// The numbers of the columns that hold x, y and z. A column with no name cannot be one.
pub fn axes(names: &[String], chosen: Option<&Axes>) -> Result<[usize; 3], Cause> {
    // A name that fits with its unit is better than one that fits without.
    let spellings = [letters, |name: &str| letters(&unbracketed(name)), key];
    let keys = spellings.map(|spell| Vec::from_iter(names.iter().map(|name| spell(name))));
    let named = |wanted: &str| {
        let fitting = |keys: &Vec<String>| Vec::from_iter((0..keys.len()).filter(|&at| keys[at] == wanted));
        keys.iter().map(fitting).find(|columns| !columns.is_empty() && !wanted.is_empty())
    };
    let find = |axis: usize| {
        let wanted = chosen.map(|chosen| &*chosen.0[axis]);
        let columns = match wanted.map(|wanted| (wanted, wanted.parse::<usize>())) {
            None => AXES.iter().find_map(|row| named(row[axis])),
            Some((_, Ok(number))) => {
                let column = number.checked_sub(1);
                column.filter(|&at| names.get(at).is_some_and(|name| !name.is_empty())).map(|at| vec![at])
            }
            Some((wanted, Err(_))) => named(&letters(wanted)).or_else(|| named(&key(wanted))),
        };
        let listed = || quoted(&names.join(", ").to_lowercase());
        match (columns.as_deref(), wanted) {
            (Some(&[column]), _) => Ok(column),
            (Some(columns), _) => Err(format!("it has several columns named {}", keys[2][columns[0]])),
            (None, Some(wanted)) => Err(format!("it has no column {} among {}", quoted(wanted), listed())),
            (None, None) => Err(format!("it has no {} among its columns {}", AXES[0][axis], listed())),
        }
    };
    let degrees = || {
        let message = "its positions are latitudes and longitudes; project them to metres, as x, y and z";
        Cause::Format(message.into())
    };
    match (|| Ok([find(0)?, find(1)?, find(2)?]))() {
        Ok([x, y, z]) if x == y || y == z || z == x => {
            Err(Cause::Axes("x, y and z cannot share a column".into()))
        }
        Ok(axes) if axes.iter().any(|&axis| is_angle(&keys[2][axis])) => Err(degrees()),
        Ok(axes) => Ok(axes),
        Err(_) if chosen.is_none() && keys[2].iter().any(|key| is_angle(key)) => Err(degrees()),
        Err(doubt) => Err(Cause::Axes(doubt)),
    }
}
