//! Point-cloud files. A reader gives the values that the file holds, or an error that names the cause.
//!
//! ```no_run
//! let mut cloud = sparsefold_io::read_points("000000.bin")?;
//! let dropped = cloud.drop_non_finite();
//! println!("{} points of {} values, and {dropped} dropped", cloud.len(), cloud.columns());
//! # Ok::<(), sparsefold_io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod cloud;
mod error;
mod npy;
mod raw;

use std::{fs, path::Path};

pub use cloud::{Coords, PointCloud};
pub use error::{Cause, Error};

/// Reads a scan, in the format that the end of its name gives.
///
/// | Name | Format |
/// |---|---|
/// | `.bin` | KITTI: little-endian `f32` x, y, z and intensity |
/// | `.pcd.bin` | nuScenes: the same, and then the ring |
pub fn read_points(path: impl AsRef<Path>) -> Result<PointCloud, Error> {
    let path = path.as_ref();
    let name = path.to_string_lossy().to_lowercase();
    read(path, |bytes| match name {
        _ if name.ends_with(".pcd.bin") => raw::parse(bytes, raw::NUSCENES),
        _ if name.ends_with(".bin") => raw::parse(bytes, raw::KITTI),
        _ => Err(Cause::Format(
            "its name ends in no known format; use a KITTI .bin or a nuScenes .pcd.bin".into(),
        )),
    })
}

/// Reads voxels from a NumPy `.npy` file of integers, with one row for each: the batch index, then its cell.
pub fn read_coords(path: impl AsRef<Path>) -> Result<Coords, Error> {
    read(path.as_ref(), npy::parse_coords)
}

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, Cause>) -> Result<T, Error> {
    let parsed = fs::read(path).map_err(Cause::Io).and_then(|bytes| parse(&bytes));
    parsed.map_err(|cause| Error { path: path.to_owned(), cause })
}

/// An empty vector with room for `len` values.
fn with_room<T>(len: usize) -> Result<Vec<T>, Cause> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Cause::Io(std::io::ErrorKind::OutOfMemory.into()))?;
    Ok(values)
}
