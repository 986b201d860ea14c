//! The units in which files give positions.

use std::{fmt, str::FromStr};

/// The unit of one coordinate. It parses from, and prints as, a symbol such as `m`, `mm`, `ft` or `us-ft`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Unit {
    /// A length of so many metres.
    Length(f64),
    /// A degree of latitude or longitude, or another angle.
    Angle,
}

/// Each unit's spellings in the singular, with its symbol first.
const SPELLINGS: [(Unit, &[&str]); 10] = [
    (Unit::METRE, &["m", "metre", "meter"]),
    (Unit::Length(1e3), &["km", "kilometre", "kilometer"]),
    (Unit::Length(1e-1), &["dm", "decimetre", "decimeter"]),
    (Unit::Length(1e-2), &["cm", "centimetre", "centimeter"]),
    (Unit::Length(1e-3), &["mm", "millimetre", "millimeter"]),
    (Unit::Length(1e-6), &["um", "\u{b5}m", "\u{3bc}m", "micrometre", "micrometer", "micron"]),
    (Unit::FOOT, &["ft", "foot", "feet", "ift", "intl-ft", "international-foot", "international-feet"]),
    (Unit::US_FOOT, &["us-ft", "ft-us", "sft", "us-foot", "us-feet", "us-survey-foot", "us-survey-feet"]),
    (Unit::Length(0.0254), &["in", "inch", "inches"]),
    (Unit::Angle, &["degrees", "degree", "deg", "\u{b0}", "rad", "radian"]),
];

impl Unit {
    /// The metre.
    pub const METRE: Self = Self::Length(1.0);
    pub(crate) const FOOT: Self = Self::Length(0.3048);
    pub(crate) const US_FOOT: Self = Self::Length(1200.0 / 3937.0);

    /// A length of so many metres, if there can be one. Files round the survey foot in many ways.
    pub(crate) fn of_metres(metres: f64) -> Option<Self> {
        let is_it = |unit: &Self| unit.metres().is_some_and(|own| (own / metres - 1.0).abs() < 1e-7);
        let known = SPELLINGS.iter().map(|&(unit, _)| unit).find(is_it);
        known.or((metres.is_normal() && metres > 0.0).then_some(Self::Length(metres)))
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let letters = |name: &str| name.to_lowercase().replace([' ', '-', '_', '.'], "");
        let name = letters(name);
        // `ms` is a time.
        let singular = name.strip_suffix('s').filter(|singular| singular.len() > 2).unwrap_or(&name);
        let is_it = |own: &&str| [&*name, singular].contains(&&*letters(own));
        SPELLINGS.iter().find(|(_, spellings)| spellings.iter().any(is_it)).map(|&(unit, _)| unit)
    }

    /// Its length, unless it is an angle.
    pub fn metres(self) -> Option<f64> {
        if let Self::Length(metres) = self { Some(metres) } else { None }
    }
}

impl FromStr for Unit {
    type Err = String;

    /// Also takes a number of metres. An angle is refused, since nothing can be voxelised in it.
    fn from_str(name: &str) -> Result<Self, String> {
        let unit = Self::named(name).or_else(|| Self::of_metres(name.parse().ok()?));
        unit.filter(|&unit| unit != Self::Angle).ok_or_else(|| {
            format!("{name:?} is not a unit of length; use m, cm, mm, ft, us-ft, in, or a number of metres")
        })
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SPELLINGS.iter().find(|(unit, _)| unit == self) {
            Some((_, spellings)) => f.pad(spellings[0]),
            None => self.metres().unwrap_or_default().fmt(f),
        }
    }
}

/// The units of x, y and z, as far as they are known.
pub type Units = [Option<Unit>; 3];

/// The metres in one unit of x, of y and of z. An axis with no unit has that of the others, or else the metre.
pub fn metres(units: Units) -> Result<[f64; 3], String> {
    let usual = units.into_iter().flatten().next().unwrap_or(Unit::METRE);
    match units.map(|unit| unit.unwrap_or(usual).metres()) {
        [Some(x), Some(y), Some(z)] => Ok([x, y, z]),
        _ => Err("its positions are in degrees, and a voxel needs lengths; project them first, for example to \
                  their UTM zone with `pdal translate IN OUT reprojection --filters.reprojection.out_srs=EPSG:N`"
            .into()),
    }
}
