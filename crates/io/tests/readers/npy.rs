//! NumPy arrays, as points and as coords.

use std::fs;

use sparsefold_io::{Coords, read_coords};

use crate::{POINTS, assert_holds_points, assert_refused, floats};

fn coords(bytes: &[u8]) -> Result<Option<Coords>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    read_coords(file).map_err(|error| error.to_string())
}

fn npy(dtype: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {dtype}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}   \n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn files() -> [Vec<u8>; 4] {
    let columns: Vec<_> =
        (0..4).flat_map(|column| POINTS.map(|point| point[column].to_be_bytes())).flatten().collect();
    let records = floats(POINTS.map(|[x, y, z, value]| [value, 0.0, x, y, z]).as_flattened());
    [
        npy("'<f4'", "False", "(2, 4)", &floats(POINTS.as_flattened())),
        npy("'<f4'", "False", "(1, 2, 4)", &floats(POINTS.as_flattened())),
        npy("'>f8'", "True", "(2, 4)", &columns),
        npy("[(('title', u'Value'), '<f4'), ('', '|V4'), ('xyz', '<f4', (3,))]", "False", "(2,)", &records),
    ]
}

#[test]
fn points_are_read_from_plain_and_structured_arrays() {
    for file in files() {
        assert_eq!(assert_holds_points("a.npy", file).fields().len(), 1);
    }
}

#[test]
fn an_array_that_is_not_points_gets_its_cause() {
    let cases = [
        (npy("'|u1'", "False", "(3, 100)", &[0; 300]), "transpose"),
        (npy("'|u1'", "False", "(6,)", &[0; 6]), "shape is [6]"),
        (npy("'|u1'", "False", "(0, 5000)", &[]), "the limit is 4096"),
        (npy("'<c8'", "False", "(1, 3)", &[0; 24]), "plain array of numbers"),
        (npy("[('x', '<f4', (99999999999,))]", "False", "(0,)", &[]), "the limit is 4096"),
        (npy(&"[".repeat(10_000), "False", "(0,)", &[]), "damaged"),
    ];
    cases.into_iter().for_each(|(file, cause)| assert_refused("a.npy", file, cause));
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
        let read = coords(&file).unwrap().unwrap();
        assert_eq!((&read.values[..], read.columns), (&expected[..], 3));
    }
    assert_eq!(coords(&npy("'|u1'", "False", "(1, 2)", &[0, 255])).unwrap().unwrap().values, [0, 255]);
    assert!(coords(&npy("'<i4'", "False", "(0, 4)", &[])).unwrap().unwrap().values.is_empty());
}

#[test]
fn an_array_of_points_has_no_coords() {
    assert!(files().iter().all(|file| coords(file) == Ok(None)));
}

#[test]
fn an_array_that_is_not_coords_gets_its_cause() {
    let cases = [
        (npy("'<i4'", "False", "(2,)", &[0; 8]), "shape is [2]"),
        (npy("'<u4'", "False", "(1, 2)", &[255; 8]), "4294967295"),
        (npy("'<i4'", "False", "(1, 2)", &[0; 9]), "needs 8"),
        (npy("'<i4'", "False", "(9223372036854775807, 4)", &[0; 8]), "truncated"),
        (npy("'|b1'", "False", "(1, 2)", &[0; 2]), "truth values"),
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
