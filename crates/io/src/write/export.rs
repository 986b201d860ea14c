//! A file's points, on their way to another file with some values added.

use std::{
    io::{self, Seek, Write},
    path::Path,
};

use super::{Color, OutputFormat, atomic, csv, las, npy, pcd, picture, ply};
use crate::{Header, Point, PointFile, Scalar, Summary};

/// What to write. The points are streamed, so there may be any number.
pub struct Export<'a> {
    /// The points.
    pub file: &'a PointFile<'a>,
    /// What an earlier pass found. It keeps the same points as the annotator does.
    pub summary: &'a Summary,
    /// The names and types of the values to add. One of type `i32` is a label, which is -1 if there is none.
    pub added: &'a [(String, Scalar)],
    /// A point's colour, by those values.
    pub color: &'a dyn Fn(&[f32]) -> Color,
    /// What the picture's colours mean.
    pub legend: &'a [(String, Color)],
    /// A LAS class for each label, which is then the first added value. Other points keep their class.
    pub classification: &'a [Option<u8>],
    /// Whether PLY and NumPy files get every point and field, and not just the kept points and the added values.
    pub keeps_all: bool,
}

impl Export<'_> {
    /// Writes a file atomically, and returns a sentence for each thing that its format could not keep as it was.
    ///
    /// `annotate` gets each point after its number, fills in the values to add, and tells whether it is kept.
    pub fn write(
        &self,
        format: OutputFormat,
        path: &Path,
        mut annotate: impl FnMut(u64, &Point<'_>, &mut [f32]) -> io::Result<bool>,
    ) -> io::Result<Vec<String>> {
        let mut rows = Rows { export: self, annotate: &mut annotate, notes: Vec::new() };
        atomic::write_seekable(path, |file| match format {
            OutputFormat::Ply => ply::write(file, &mut rows),
            OutputFormat::Npy => npy::write(file, &mut rows),
            OutputFormat::Png => picture::write(file, &mut rows),
            OutputFormat::Las | OutputFormat::Laz => las::write(file, &mut rows, format == OutputFormat::Laz),
            OutputFormat::Pcd => pcd::write(file, &mut rows),
            OutputFormat::Csv => csv::write(file, &mut rows),
        })?;
        Ok(rows.notes)
    }

    /// Fails if a LAS file that is written from this one would have no room for these classes.
    pub fn check_classes(header: &Header, classes: &[Option<u8>]) -> io::Result<()> {
        header.las.as_ref().map_or(Ok(()), |las| las::check_classes(las.header.format, classes))
    }
}

pub trait Output: Write + Seek + Send + Sync {}

impl<T: Write + Seek + Send + Sync> Output for T {}

type Annotator<'a> = dyn FnMut(u64, &Point<'_>, &mut [f32]) -> io::Result<bool> + 'a;

/// An export as a format's writer sees it.
pub struct Rows<'a> {
    pub export: &'a Export<'a>,
    annotate: &'a mut Annotator<'a>,
    pub notes: Vec<String>,
}

pub struct Row<'a> {
    pub point: &'a Point<'a>,
    pub added: &'a [f32],
    pub color: Color,
}

impl<'a> Rows<'a> {
    pub fn header(&self) -> &'a Header {
        self.export.file.header()
    }

    /// The number of all the points, or of the kept ones.
    pub fn len(&self, all: bool) -> u64 {
        if all { self.export.summary.points } else { self.export.summary.kept }
    }

    /// Shows those to `visit`.
    pub fn for_each(
        &mut self,
        all: bool,
        mut visit: impl FnMut(&Row<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut added, mut number, mut shown) = (vec![0.0; self.export.added.len()], 0, 0);
        self.export.file.for_each(|point| {
            if (self.annotate)(number, point, &mut added)? || all {
                visit(&Row { point, added: &added, color: (self.export.color)(&added) })?;
                shown += 1;
            }
            number += 1;
            io::Result::Ok(())
        })?;
        if shown == self.len(all) {
            Ok(())
        } else {
            Err(io::Error::other("the scan changed while it was being read"))
        }
    }

    /// Notes that some of the file's contents are not written.
    pub fn leave_out<'b>(&mut self, names: impl IntoIterator<Item = &'b String>, why: &str) {
        let names = Vec::from_iter(names.into_iter().map(|name| format!("{name:?}")));
        self.notes
            .extend((!names.is_empty()).then(|| format!("it lacks the scan's {}, {why}", names.join(", "))));
    }
}
