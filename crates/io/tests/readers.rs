//! The readers, on files as their usual writers make them and as they get damaged.

use std::{fs, path::PathBuf};

use sparsefold_io::{Coords, Error, PointCloud, read_coords, read_points};

fn through<T>(name: &str, bytes: &[u8], read: fn(PathBuf) -> Result<T, Error>) -> Result<T, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    read(folder.path().join(name)).map_err(|error| error.to_string())
}

fn points(name: &str, bytes: &[u8]) -> Result<PointCloud, String> {
    through(name, bytes, read_points)
}

fn coords(bytes: &[u8]) -> Result<Coords, String> {
    through("voxels.npy", bytes, read_coords)
}

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn npy(dtype: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {dtype}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}   \n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn a_raw_scan_has_the_columns_that_its_name_gives() {
    let values: Vec<_> = (0..20).map(|value| value as f32).collect();
    for (name, columns) in [("a.bin", 4), ("A.BIN", 4), ("a.pcd.bin", 5)] {
        let cloud = points(name, &floats(&values)).unwrap();
        assert_eq!((cloud.len(), cloud.columns(), cloud.values()), (20 / columns, columns, &values[..]));
    }
}

#[test]
fn points_that_are_not_finite_are_dropped_and_counted() {
    let (nan, infinity) = (f32::NAN, f32::INFINITY);
    let values =
        [[nan, 0.0, 0.0, 0.0], [1.0, 2.0, 3.0, 0.5], [4.0, 5.0, 6.0, infinity], [7.0, 8.0, 9.0, 1.0]];
    let mut cloud = points("a.bin", &floats(values.as_flattened())).unwrap();
    assert_eq!(cloud.drop_non_finite(), 2);
    assert_eq!(cloud, vec![values[1], values[3]].into());
}

#[test]
fn a_file_that_is_no_raw_scan_is_named_with_the_cause() {
    let point = [12.3f32, -4.56, -1.7, 0.3];
    let doubles: Vec<_> = point.iter().flat_map(|&value| (f64::from(value) * 1.1).to_le_bytes()).collect();
    let cases = [
        (Vec::new(), "empty"),
        (floats(&point)[..15].to_vec(), "truncated"),
        (b"1.0 2.0 3.0 0.5\n".to_vec(), "text"),
        (floats(&[f32::NAN; 4]), "finite"),
        (doubles, "another value type"),
        (floats(&[12.3, -4.56, -1.7, 0.3, 7.0].repeat(4)), "another number of columns"),
        (floats(&[1.0, 2.0, 0.5, 200.0, 150.0, 90.0].repeat(100)), "every 6"),
        (npy("'<f4'", "False", "(1, 4)", &floats(&point)), "NumPy"),
    ];
    for (bytes, cause) in cases {
        let message = points("scan.bin", &bytes).unwrap_err();
        assert!(message.contains("scan.bin") && message.contains(cause), "{cause}: {message}");
    }
    assert!(points("scan.e57", &floats(&point)).unwrap_err().contains("no known format"));
}

#[test]
fn coords_are_read_from_every_integer_type_and_order() {
    let expected = [0i32, -2, 3, 1, 5, 6];
    let mut version_two = npy("'|i1'", "False", "(2L, 3L)", &expected.map(|value| value as u8));
    version_two[6] = 2;
    version_two.splice(10..10, [0, 0]);
    let files = [
        npy("'<i4'", "False", "(2, 3)", expected.map(i32::to_le_bytes).as_flattened()),
        npy("'>i8'", "False", "(2, 3)", expected.map(|value| i64::from(value).to_be_bytes()).as_flattened()),
        npy("'<i2'", "True", "(2, 3)", [0i16, 1, -2, 5, 3, 6].map(i16::to_le_bytes).as_flattened()),
        version_two,
    ];
    for file in files {
        let read = coords(&file).unwrap();
        assert_eq!((&read.values[..], read.columns), (&expected[..], 3));
    }
    assert_eq!(coords(&npy("'|u1'", "False", "(1, 2)", &[0, 255])).unwrap().values, [0, 255]);
    assert!(coords(&npy("'<i4'", "False", "(0, 4)", &[])).unwrap().values.is_empty());
}

#[test]
fn an_array_that_is_not_coords_gets_its_cause() {
    let cases = [
        (npy("'<f4'", "False", "(1, 2)", &[0; 8]), "integers"),
        (npy("'<i4'", "False", "(2,)", &[0; 8]), "shape is [2]"),
        (npy("'<u4'", "False", "(1, 2)", &[255; 8]), "4294967295"),
        (npy("'<i4'", "False", "(1, 2)", &[0; 9]), "needs 8"),
        (npy("'<i4'", "False", "(9223372036854775807, 4)", &[0; 8]), "truncated"),
        (npy("[('x', '<i4')]", "False", "(1,)", &[0; 4]), "records"),
        (npy("'|O'", "False", "(1,)", &[0; 4]), "objects"),
        (b"0 1 2 3".to_vec(), "numpy.save"),
    ];
    for (bytes, cause) in cases {
        let message = coords(&bytes).unwrap_err();
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn an_array_cut_anywhere_is_an_error() {
    let file = npy("'<i4'", "False", "(2, 2)", &[0; 16]);
    assert!((0..file.len()).all(|len| coords(&file[..len]).is_err()));
}
