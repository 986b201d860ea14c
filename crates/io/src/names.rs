//! The names of columns, and which of them are x, y and z.

use crate::{
    Cause,
    error::{quoted, reject},
};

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

/// A name in lower case, with no quotes and nothing that a terminal would act on.
pub fn tidy(name: &str) -> String {
    name.trim().trim_matches(['"', '\'']).replace(char::is_control, "").to_lowercase()
}

/// The names of columns that have none: x, y, z, and then their numbers.
pub fn by_position(columns: usize) -> Vec<String> {
    (0..columns)
        .map(|column| AXES[0].get(column).map_or_else(|| unnamed(column), |&axis| axis.into()))
        .collect()
}

pub fn unnamed(column: usize) -> String {
    format!("column{}", column + 1)
}

/// The names of the values of one field, which are numbered if there are several.
pub fn numbered(name: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |number| if count == 1 { name.into() } else { format!("{name}_{number}") })
}

fn key(name: &str) -> String {
    name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether this names a coordinate, in lengths or in degrees.
pub fn is_coordinate(name: &str) -> bool {
    let key = key(name);
    AXES.as_flattened().contains(&&*key) || is_angle(&key)
}

fn is_angle(key: &str) -> bool {
    ["lat", "latitude", "lon", "long", "lng", "longitude"].contains(&key)
}

/// The numbers of the columns that hold x, y and z.
pub fn axes(names: &[String]) -> Result<[usize; 3], Cause> {
    let keys: Vec<_> = names.iter().map(|name| key(name)).collect();
    let find = |axis: usize| {
        let Some(best) = AXES.iter().map(|row| row[axis]).find(|name| keys.iter().any(|key| key == name))
        else {
            if keys.iter().any(|key| is_angle(key)) {
                reject!("its positions are latitudes and longitudes; project them to metres, as x, y and z");
            }
            let (axis, names) = (AXES[0][axis], quoted(&names.join(", ")));
            reject!("it has no {axis} among its columns {names}; name the coordinates x, y and z");
        };
        match (0..keys.len()).filter(|&column| keys[column] == best).collect::<Vec<_>>()[..] {
            [column] => Ok(column),
            _ => reject!("it has several columns named {best}; rename all but one"),
        }
    };
    Ok([find(0)?, find(1)?, find(2)?])
}
