//! Results as files.

mod atomic;
mod npy;
mod picture;
mod ply;

use std::{
    io::{self, ErrorKind},
    path::Path,
};

pub use atomic::write_atomically;

use crate::PointCloud;

/// Red, green and blue.
pub type Color = [u8; 3];

/// A way to write a cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputFormat {
    /// Binary PLY: each point's position, colour and fields. Positions are `double` unless `float` is exact.
    Ply,
    /// A NumPy array of `float64`, with a row for each point: x, y, z, and then its fields.
    Npy,
    /// A PNG of the points seen from above, with x to the right and y up.
    Png,
}

impl OutputFormat {
    /// The format that the end of a name gives.
    pub fn of(path: &Path) -> io::Result<Self> {
        match path.extension().map(|ending| ending.to_string_lossy().to_lowercase()).as_deref() {
            Some("ply") => Ok(Self::Ply),
            Some("npy") => Ok(Self::Npy),
            Some("png") => Ok(Self::Png),
            _ => Err(io::Error::new(ErrorKind::InvalidInput, "its name must end in .ply, .npy or .png")),
        }
    }

    /// Writes a cloud as [`write_atomically`] does. `color` gives a point's colour by the values of its fields.
    pub fn write(self, path: &Path, cloud: &PointCloud, color: impl Fn(&[f32]) -> Color) -> io::Result<()> {
        write_atomically(path, |file| match self {
            Self::Ply => ply::write(file, cloud, color),
            Self::Npy => npy::write(file, cloud),
            Self::Png => picture::write(file, cloud, color),
        })
    }
}
