//! Files that other programs wrote. They are not ours to ship, so the test needs to be told where they are.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use serde_json::Value;

#[test]
#[ignore = "set SPARSEFOLD_SAMPLES to a folder of point clouds with an expected.json"]
fn published_files_match_what_other_readers_find() {
    let folder = PathBuf::from(env::var_os("SPARSEFOLD_SAMPLES").unwrap());
    let expected: BTreeMap<String, Value> =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    assert!(!expected.is_empty());
    for (name, expected) in expected {
        let cloud = sparsefold_io::read_points(folder.join(&name)).unwrap();
        assert_eq!(expected["total_points"], cloud.len() + cloud.dropped(), "{name}");
        assert_eq!(expected["finite_points"], cloud.len(), "{name}");
        for (corner, key) in cloud.bounds().unwrap().into_iter().zip(["min", "max"]) {
            for (axis, found) in corner.into_iter().enumerate() {
                let expected = expected[key][axis].as_f64().unwrap();
                assert!((found - expected).abs() <= 1e-15 * expected.abs(), "{name}: {key} is {corner:?}");
            }
        }
    }
}
