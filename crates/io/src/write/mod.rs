//! Results as files.

mod atomic;
mod columns;
mod csv;
mod export;
mod las;
mod npy;
mod pcd;
mod picture;
mod ply;

use std::{
    borrow::Cow,
    io::{self, ErrorKind},
    path::Path,
};

pub use atomic::write_atomically;
pub use export::Export;

use crate::{Point, PointCloud, PointFile, Scalar, Summary};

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
    /// A PNG of the points seen from above, with x to the right and y up, and a scale bar.
    Png,
    /// LAS 1.4. A field that LAS has no place for is an extra dimension.
    Las,
    /// The same, compressed.
    Laz,
    /// Binary PCD.
    Pcd,
    /// Comma-separated text under a header.
    Csv,
}

impl OutputFormat {
    /// The format that the end of a name gives.
    pub fn of(path: &Path) -> io::Result<Self> {
        match path.extension().map(|ending| ending.to_string_lossy().to_lowercase()).as_deref() {
            Some("ply") => Ok(Self::Ply),
            Some("npy") => Ok(Self::Npy),
            Some("png") => Ok(Self::Png),
            Some("las") => Ok(Self::Las),
            Some("laz") => Ok(Self::Laz),
            Some("pcd") => Ok(Self::Pcd),
            Some("csv") => Ok(Self::Csv),
            _ => Err(refusal("its name must end in .las, .laz, .pcd, .csv, .ply, .npy or .png")),
        }
    }

    /// Writes a cloud as [`write_atomically`] does. `color` gives a point's colour by the values of its fields.
    ///
    /// PLY and NumPy files get the fields as `f32`, and the others get the [attributes](PointCloud::attributes).
    pub fn write(self, path: &Path, cloud: &PointCloud, color: impl Fn(&[f32]) -> Color) -> io::Result<()> {
        let mut summary = Summary::default();
        cloud.positions().iter().for_each(|&position| summary.add(Some(position)));
        let fields = cloud.fields().iter().filter(|_| matches!(self, Self::Ply | Self::Npy | Self::Png));
        let export = Export {
            file: &PointFile::of_cloud(Cow::Borrowed(cloud)),
            summary: &summary,
            added: &Vec::from_iter(fields.map(|name| (name.clone(), Scalar::F32))),
            color: &color,
            legend: &[],
            classification: &[],
            keeps_all: false,
        };
        let annotate = |_, point: &Point<'_>, values: &mut [f32]| {
            values.iter_mut().enumerate().for_each(|(field, value)| *value = point.rounded(field));
            Ok(true)
        };
        export.write(self, path, annotate).map(drop)
    }
}

fn refusal(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, why.into())
}
