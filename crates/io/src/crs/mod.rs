//! Coordinate reference systems, as far as their names and units go. Nothing is ever projected.

pub(crate) mod geotiff;
mod wkt;

use std::fmt;

use crate::units::Units;

/// The coordinate reference system that a file states.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Crs {
    /// Its name, which may be empty.
    pub name: String,
    /// The EPSG code of its horizontal part.
    pub epsg: Option<u32>,
    /// Its well-known text, if the file has that.
    pub wkt: Option<String>,
    pub(crate) units: Units,
}

impl Crs {
    /// The system that well-known text or `EPSG:N` gives. Other text is kept as a name, with no units.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim_matches(['\0', ' ', '\n', '\r', '\t', '\'']);
        let code = || text.to_uppercase().strip_prefix("EPSG:")?.parse().ok();
        let named = || Self { name: printable(text), ..Self::default() };
        (!text.is_empty())
            .then(|| wkt::parse(text).or_else(|| code().map(geotiff::of_code)).unwrap_or_else(named))
    }
}

fn printable(text: &str) -> String {
    text.chars().filter(|letter| !letter.is_control()).take(200).collect()
}

impl fmt::Display for Crs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&*self.name, self.epsg) {
            ("", None) => write!(f, "unnamed"),
            ("", Some(code)) => write!(f, "EPSG:{code}"),
            (name, None) => write!(f, "{name}"),
            (name, Some(code)) => write!(f, "{name} (EPSG:{code})"),
        }
    }
}
