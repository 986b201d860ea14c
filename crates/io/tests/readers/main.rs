//! The readers and writers, on files as their usual writers make them and as they get damaged.

mod crs;
mod damage;
mod las;
mod meshes;
mod npy;
mod pcd;
mod published;
mod raw;
mod scanners;
mod text;
mod writers;

use sparsefold_io::{PointCloud, Reader};

/// What most files here hold: x, y, z and one more value.
const POINTS: [[f64; 4]; 2] = [[1.5, -2.0, 3.0, 7.0], [4.0, 5.25, -6.0, 9.0]];

fn parse(name: &str, bytes: impl AsRef<[u8]>) -> Result<PointCloud, String> {
    Reader::default().parse(name, bytes.as_ref()).map_err(|error| error.to_string())
}

/// Checks that a file holds [`POINTS`], with the last value in its first field.
#[track_caller]
fn assert_holds_points(name: &str, bytes: impl AsRef<[u8]>) -> PointCloud {
    let text = String::from_utf8_lossy(bytes.as_ref());
    let cloud = parse(name, &bytes).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    assert_eq!(cloud.positions(), POINTS.map(|[x, y, z, _]| [x, y, z]), "{text:?}");
    assert_eq!(cloud.select(&[0]).unwrap().values(), [7.0, 9.0], "{text:?}");
    cloud
}

#[track_caller]
fn assert_refused(name: &str, bytes: impl AsRef<[u8]>, cause: &str) {
    let message = parse(name, bytes).expect_err(cause);
    assert!(message.contains(name) && message.contains(cause), "{cause}: {message}");
}

fn floats(values: &[f64]) -> Vec<u8> {
    values.iter().flat_map(|&value| (value as f32).to_le_bytes()).collect()
}
