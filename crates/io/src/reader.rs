//! Reads a whole file into memory.

use std::path::Path;

use crate::{Coords, Error, OpenOptions, PointCloud, Scalar, contents::Contents, formats::npy};

/// Reads a point cloud as [`Reader::read`] does, with no settings.
pub fn read_points(path: impl AsRef<Path>) -> Result<PointCloud, Error> {
    Reader::default().read(path)
}

/// Reads voxels from a NumPy `.npy` file of integers, with one row for each: the batch index, then its cell.
///
/// An array of floats or of records gives none, since those are points.
pub fn read_coords(path: impl AsRef<Path>) -> Result<Option<Coords>, Error> {
    let path = path.as_ref();
    let read = |contents: Contents<'_>| npy::read_coords(contents.source(0, u64::MAX)?);
    Contents::open(path).and_then(read).map_err(|cause| cause.of(path))
}

/// Reads point clouds. Its settings say what some formats cannot say for themselves, and others ignore them.
///
/// [`OpenOptions`] has more settings, and reads a file as a stream.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Reader {
    /// The values of each point of a raw scan. The default is 4, or 5 for `.pcd.bin`.
    pub columns: Option<usize>,
    /// The type of a raw scan's values, which are little-endian. The default is `f32`.
    pub scalar: Option<Scalar>,
    /// The decimal mark of a table of text, `.` or `,`. The default is the one that its numbers show.
    pub decimal: Option<char>,
}

impl Reader {
    /// Reads a file in the format that its first bytes give, or else the end of its name.
    ///
    /// | Name | Format |
    /// |---|---|
    /// | `.ply` | PLY, as text or in either byte order |
    /// | `.pcd` | PCD, as text, binary or compressed |
    /// | `.las`, `.laz` | LAS 1.0 to 1.4 |
    /// | `.e57`, `.ptx` | A laser scanner's scans, each moved by its pose |
    /// | `.npy` | A plain or a structured NumPy array |
    /// | `.obj` | The vertices of a Wavefront mesh |
    /// | `.bin`, `.pcd.bin` | A raw scan, by default KITTI's or nuScenes' |
    /// | `.xyz`, `.pts`, `.csv`, `.tsv`, `.txt`, `.asc` | A table of text |
    pub fn read(&self, path: impl AsRef<Path>) -> Result<PointCloud, Error> {
        OpenOptions::from(*self).open(path)?.read()
    }

    /// Reads the contents of a file with this name from memory.
    pub fn parse(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<PointCloud, Error> {
        OpenOptions::from(*self).parse(name, bytes)?.read()
    }
}
