//! E57 and PTX, whose scans each have a pose.

use std::{f64::consts::FRAC_1_SQRT_2, io::Cursor};

use e57::{E57Writer, Quaternion, Record, RecordDataType, RecordName, RecordValue, Transform, Translation};
use sparsefold_io::{PointCloud, Value};

use crate::{assert_refused, parse};

/// Both files have a scan that is turned a quarter about z and moved, with a ray that has no return, and then a
/// scan at rest.
const POSITIONS: [[f64; 3]; 2] = [[499_998.0, 5_600_001.0, 203.0], [0.0, 2.0, 0.0]];

pub const PTX: &str = "\
1\n2\n500000 5600000 200\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n500000 5600000 200 1
0 0 0 0.5\n1 2 3 0.25 10 20 30
1\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1
0 2 0 0.75 40 50 60\n";

pub fn e57() -> Vec<u8> {
    use RecordValue::{Double, Integer};
    let mut bytes = Cursor::new(Vec::new());
    let mut file = E57Writer::new(&mut bytes, "file").unwrap();
    let intensity =
        Record { name: RecordName::Intensity, data_type: RecordDataType::Integer { min: 0, max: 2047 } };
    let cartesian = [Record::CARTESIAN_X_F64, Record::CARTESIAN_Y_F64, Record::CARTESIAN_Z_F64];
    let prototype = [&cartesian[..], &[Record::CARTESIAN_INVALID_STATE, intensity]].concat();
    let mut scan = file.add_pointcloud("turned", prototype).unwrap();
    scan.set_transform(Some(Transform {
        rotation: Quaternion { w: FRAC_1_SQRT_2, x: 0.0, y: 0.0, z: FRAC_1_SQRT_2 },
        translation: Translation { x: 500_000.0, y: 5_600_000.0, z: 200.0 },
    }));
    for state in [2, 0] {
        scan.add_point(vec![Double(1.0), Double(2.0), Double(3.0), Integer(state), Integer(900)]).unwrap();
    }
    scan.finalize().unwrap();
    let spherical =
        [Record::SPHERICAL_RANGE_F64, Record::SPHERICAL_AZIMUTH_F64, Record::SPHERICAL_ELEVATION_F64];
    let mut scan = file.add_pointcloud("spherical", spherical.into()).unwrap();
    scan.add_point(vec![Double(2.0), Double(90f64.to_radians()), Double(0.0)]).unwrap();
    scan.finalize().unwrap();
    file.finalize().unwrap();
    drop(file);
    bytes.into_inner()
}

#[track_caller]
fn assert_registered(cloud: &PointCloud) {
    assert_eq!((cloud.len(), cloud.dropped()), (2, 1));
    let mut pairs = cloud.positions().as_flattened().iter().zip(POSITIONS.as_flattened());
    assert!(pairs.all(|(found, expected)| (found - expected).abs() < 1e-9), "{cloud:?}");
    assert!(cloud.attribute("scan").unwrap().values().eq([0, 1].map(Value::Unsigned)));
}

#[test]
fn e57_scans_are_moved_by_their_poses() {
    let cloud = parse("a.e57", e57()).unwrap();
    assert_registered(&cloud);
    assert_eq!(cloud.fields(), ["intensity", "scan"]);
    assert!(cloud.values()[0] == 900.0 && cloud.values()[2].is_nan());
}

#[test]
fn ptx_scans_are_moved_by_their_poses() {
    let cloud = parse("a.ptx", PTX).unwrap();
    assert_registered(&cloud);
    assert_eq!(cloud.values(), [0.25, 10.0, 20.0, 30.0, 0.0, 0.75, 40.0, 50.0, 60.0, 1.0]);
}

#[test]
fn a_ptx_that_differs_from_its_header_is_refused() {
    let cases = [
        (PTX.replace("0 2 0 0.75 40 50 60\n", ""), "ends after 0 of the 1 points"),
        (PTX.replacen("2\n", "1\n", 1), "check the counts"),
        (PTX.replacen("0 1 0\n", "0 1\n", 1), "3 numbers of the scan's pose"),
        (PTX.replace(" 20 30", ""), "must have x, y and z"),
    ];
    cases.into_iter().for_each(|(text, cause)| assert_refused("a.ptx", text, cause));
}
