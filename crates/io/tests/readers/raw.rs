//! Raw scans.

use sparsefold_io::{Reader, Scalar};

use crate::{POINTS, assert_refused, floats, parse};

#[test]
fn a_raw_scan_has_the_columns_that_its_name_gives() {
    let values: Vec<_> = (0..20).map(f64::from).collect();
    for (name, fields) in [("a.bin", "intensity"), ("A.BIN", "intensity"), ("a.pcd.bin", "intensity ring")] {
        let cloud = parse(name, floats(&values)).unwrap();
        assert_eq!(cloud.fields().join(" "), fields);
        assert!(cloud.to_rows([0.0; 3]).unwrap().into_iter().map(f64::from).eq(values.iter().copied()));
    }
}

#[test]
fn a_stated_layout_is_believed() {
    let mut reader = Reader::default();
    (reader.columns, reader.scalar) = (Some(6), Some(Scalar::I16));
    let cloud =
        reader.parse("a.bin", [-257i16, 2, 3, -4, 5, 6].map(i16::to_le_bytes).as_flattened()).unwrap();
    assert_eq!((cloud.positions(), cloud.values()), (&[[-257.0, 2.0, 3.0]][..], &[-4.0, 5.0, 6.0][..]));
    reader.columns = Some(2);
    assert!(reader.parse("a.bin", &[0; 8]).unwrap_err().to_string().contains("2 columns"));
}

#[test]
fn points_that_are_not_finite_are_dropped_and_counted() {
    let points = [[f64::NAN, 0.0, 0.0, 0.0], POINTS[0], [4.0, 5.0, 6.0, f64::INFINITY]];
    let cloud = parse("a.bin", floats(points.as_flattened())).unwrap();
    assert_eq!((cloud.len(), cloud.dropped()), (2, 1));
    let selected = cloud.select(&[0]).unwrap();
    assert_eq!((selected.values(), selected.dropped()), (&[7.0][..], 2));
}

#[test]
fn a_file_that_is_no_raw_scan_is_named_with_the_cause() {
    let point = [12.3, -4.56, -1.7, 0.3];
    let cases = [
        (Vec::new(), "empty"),
        (floats(&point)[..15].to_vec(), "truncated"),
        (b"1.0 2.0 3.0 0.5\n".to_vec(), "text"),
        (point.map(|value| (f64::from(value as f32) * 1.1).to_le_bytes()).concat(), "another value type"),
        (floats(&[12.3, -4.56, -1.7, 0.3, 7.0].repeat(4)), "another number of columns"),
        (floats(&[1.0, 2.0, 0.5, 200.0, 150.0, 90.0].repeat(100)), "looks like 6 columns of f32"),
        (b"\x1f\x8b\x08 and so on".to_vec(), "gzip"),
    ];
    cases.into_iter().for_each(|(file, cause)| assert_refused("scan.bin", file, cause));
    assert_refused("scan.fls", floats(&point), "no known format");
}

#[test]
fn a_shuffled_room_with_colours_is_not_taken_for_four_columns() {
    let mut random = fastrand::Rng::with_seed(1);
    for brightest in [255.0, 1.0] {
        let point = |_| [8.0, 8.0, 3.0, brightest, brightest, brightest].map(|most| most * random.f64());
        let room = floats(Vec::from_iter((0..4000).map(point)).as_flattened());
        assert_refused("room.bin", room, "looks like 6 columns of f32");
    }
    let street = Vec::from_iter((0..6000).map(|_| [70.0, 40.0, 3.0, 1.0].map(|most| most * random.f64())));
    assert_eq!(parse("street.bin", floats(street.as_flattened())).unwrap().len(), 6000);
}
