//! What `run` says of the points that it cannot label, and how it treats a survey's units and frame.

use std::fs;

use fastrand::Rng;
use serde_json::{Value, json};
use sparsefold_io::Value::{Signed, Unsigned};

use super::{Folder, assert_fails, number};

const RUN: &str = "run a.csv --model m.safetensors";

impl Folder {
    /// A folder with a model, and a scan within its range.
    fn with_model(change: impl FnOnce(&mut Value)) -> Self {
        let folder = Self::new();
        folder.save_model(&mut Rng::with_seed(1), change);
        folder.save_floor(&mut Rng::with_seed(2), [0.0; 3], 30.0);
        folder
    }

    /// The report of a run, and what it wrote to standard error.
    fn warned(&self, arguments: &str) -> (Value, String) {
        let output = self.command(&format!("{arguments} --json")).output().unwrap();
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{warnings}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(warnings.lines().count(), report["warnings"].as_array().unwrap().len());
        (report, warnings)
    }

    /// Saves `a.las`, with these GeoTIFF keys and 400 points of class 2. Their integers count `scale` each, and the
    /// first point is withheld.
    fn save_las(&self, keys: &[[u16; 2]], scale: f64) {
        let entries = keys.iter().flat_map(|&[key, value]| [key, 0, 1, value]);
        let body = Vec::from_iter(
            [1, 1, 0, keys.len() as u16].into_iter().chain(entries).flat_map(u16::to_le_bytes),
        );
        let mut file =
            [&[0; 229][..], b"LASF_Projection\0\xaf\x87", &[body.len() as u8], &[0; 33], &body].concat();
        let start = file.len() as u32;
        let mut put = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
        put(0, b"LASF");
        put(24, &[1, 2]);
        put(
            94,
            &[&[227, 0][..], &start.to_le_bytes(), &[1, 0, 0, 0, 0, 20, 0], &400u32.to_le_bytes()].concat(),
        );
        put(131, [scale; 3].map(f64::to_le_bytes).as_flattened());
        for n in 0..400i32 {
            file.extend(
                [n % 20 * 110 + 7, n / 20 * 110 + 7, n % 7 * 90 + 7].map(i32::to_le_bytes).as_flattened(),
            );
            file.extend([n as u8, 0, 9, if n == 0 { 0x82 } else { 2 }, 0, 0, 0, 0]);
        }
        fs::write(self.path("a.las"), file).unwrap();
    }
}

#[test]
fn a_range_just_outside_the_bounds_holds_every_point() {
    let folder = Folder::with_model(|_| ());
    let row = |n: u32| {
        format!("{},{},{},1\n", f64::from(n % 11) * 1.01, f64::from(n / 11) * 1.01, f64::from(n % 2) * 0.6)
    };
    fs::write(folder.path("a.csv"), format!("x,y,z,intensity\n{}", String::from_iter((0..121).map(row))))
        .unwrap();
    for tiles in ["", "--tile-voxels 30"] {
        let (report, warnings) = folder.warned(&format!("run a.csv --network unet --voxel-size 0.25 --range=-0.001,-0.001,-0.001,10.101,10.101,0.601 --fields= {tiles}"));
        assert_eq!(
            (number(&report["voxels"]), number(&report["outside_points"]), &*warnings),
            (121.0, 0.0, "")
        );
    }
}

#[test]
fn points_past_the_cap_on_voxels_are_tiled_or_blamed_on_the_cap() {
    let capped = |graph: &mut Value| graph["voxelization"]["max_voxels"] = json!(100);
    let (report, warnings) = Folder::with_model(capped).warned(RUN);
    assert!(
        number(&report["voxels"]) > 1000.0 && report["capped_points"] == 0 && warnings.is_empty(),
        "{report}"
    );

    let folder = Folder::with_model(|graph| {
        capped(graph);
        graph["voxelization"]["sensor_frame"] = json!(true);
    });
    let (report, warnings) = folder.warned(RUN);
    assert!(
        report["voxels"] == 100 && report["outside_points"] == 0 && number(&report["capped_points"]) > 2000.0
    );
    assert!(warnings.contains("at most 100 voxels") && !warnings.contains("outside"), "{warnings}");
}

#[test]
fn a_network_that_cannot_be_tiled_says_why_and_labelling_nothing_is_an_error() {
    fn append(graph: &mut Value, operation: Value) {
        let last = graph["outputs"][0]["value"].as_u64().unwrap();
        let layer = json!({"name": "last", "inputs": [last], "operation": operation});
        graph["layers"].as_array_mut().unwrap().push(layer);
        graph["outputs"][0]["value"] = json!(last + 1);
    }
    let cases: [(fn(&mut Value), _); 4] = [
        (|graph| graph["voxelization"]["sensor_frame"] = json!(true), "sensor's frame"),
        (|graph| append(graph, json!({"global_pool": {"pooling": "average"}})), "no finite reach"),
        (|graph| append(graph, json!({"group_norm": {"groups": 2, "epsilon": 1e-5}})), "no finite reach"),
        (|graph| append(graph, json!({"coords": {"dtype": "f32"}})), "reads the coords"),
    ];
    for (change, why) in cases {
        let folder = Folder::with_model(change);
        let (report, warnings) = folder.warned(&format!("{RUN} --origin 15,0,0 --tile-voxels 100"));
        assert!(report["tiles"] == 1 && report["untiled"].as_str().unwrap().contains(why));
        assert!(
            warnings.contains("outside the range 15,0,0,51,36,36") && warnings.contains(why),
            "{warnings}"
        );
        assert_fails(&mut folder.command(&format!("{RUN} --origin 99,0,0")), "no point lies within");
    }
    let folder = Folder::with_model(|_| ());
    assert_fails(
        &mut folder.command(&format!("{RUN} --range 50,50,0,90,90,36 --tile-voxels 9 -o a.ply")),
        "no point lies",
    );
    assert!(!folder.path("a.ply").exists());
}

#[test]
fn a_guessed_origin_or_an_unfamiliar_height_asks_for_the_sensors_position() {
    let folder = Folder::with_model(|_| ());
    for (corner, cause) in
        [([500_000.0, 5_600_000.0, 200.0], "taken as the origin"), ([0.0, 0.0, 400.0], "doubtful")]
    {
        folder.save_floor(&mut Rng::with_seed(2), corner, 30.0);
        let warnings = folder.warned(RUN).1;
        assert!(warnings.contains(cause) && warnings.contains("--origin X,Y,Z"), "{warnings}");
        let [x, y, z] = corner;
        assert_eq!(folder.warned(&format!("{RUN} --origin {x},{y},{z}")).1, "");
    }
}

#[test]
fn feet_are_converted_and_degrees_refused() {
    let folder = Folder::with_model(|_| ());
    let labels = |keys: &[[u16; 2]], scale: f64, options: &str| {
        folder.save_las(keys, scale);
        folder.text(&format!("run a.las --model m.safetensors --out b.laz {options}"));
        assert_eq!(folder.cloud("b.laz").positions(), folder.cloud("a.las").positions());
        folder.cloud("b.laz").attribute("label").unwrap().clone()
    };
    let in_metres = labels(&[[3072, 32610]], 0.001, "");
    assert_eq!(labels(&[[3072, 2994]], 0.001 / 0.3048, ""), in_metres);
    assert_ne!(labels(&[[3072, 2994]], 0.001 / 0.3048, "--units m"), in_metres);

    let report = folder.json("inspect a.las");
    assert_eq!((&report["crs"]["epsg"], &report["units"]), (&json!(2994), &json!(["ft", "ft", null])));
    assert_eq!(report["classes"], json!([{"code": 2, "name": "ground", "points": 400}]));
    assert_eq!((number(&report["scale"][0]), number(&report["withheld_points"])), (0.001 / 0.3048, 1.0));

    folder.save_las(&[[1024, 2], [2048, 4326]], 1e-7);
    assert_fails(&mut folder.command("run a.las --model m.safetensors"), "in degrees");
    assert!(folder.text("inspect a.las").contains("EPSG:4326"));
}

#[test]
fn labels_become_classes_by_a_table_and_withheld_points_get_none() {
    let folder = Folder::with_model(|graph| graph["classes"] = json!(["Road", "Tree", "Roof", "Car"]));
    folder.save_las(&[], 0.001);
    let table = "--classification road=11,Tree=high-vegetation,2=building";
    let (report, warnings) =
        folder.warned(&format!("run a.las --model m.safetensors -o b.las -o b.csv {table}"));
    assert!(report["points"] == 399 && report["withheld_points"] == 1 && warnings.contains("withheld"));
    assert!(fs::read_to_string(folder.path("b.csv")).unwrap().lines().nth(1).unwrap().ends_with(",-1"));
    let cloud = folder.cloud("b.las");
    let [labels, classes] = ["label", "classification"].map(|name| cloud.attribute(name).unwrap().values());
    let expected = [(0, 11), (1, 5), (2, 6), (3, 2)].map(|(label, class)| (Signed(label), Unsigned(class)));
    let pairs = Vec::from_iter(labels.zip(classes));
    assert!(
        pairs.iter().all(|pair| expected.contains(pair)) && pairs.iter().any(|pair| pair.1 != Unsigned(2))
    );
    assert_fails(
        &mut folder.command("run a.las --model m.safetensors -o b.las --classification car=64"),
        "up to 31",
    );
}

#[test]
fn ply_and_npy_keep_everything_only_on_request() {
    let folder = Folder::with_model(|graph| graph["classes"] = json!(["a", "b", "c", "d"]));
    fs::write(folder.path("a.csv"), "t,x,y,z,intensity\n300000001.125,1,2,3,4\n5,nan,2,3,4\n").unwrap();
    let contents = |options: &str| {
        assert!(folder.warned(&format!("{RUN} -o b.ply -o b.npy {options}")).1.contains("not finite"));
        ["b.ply", "b.npy"]
            .map(|name| folder.cloud(name))
            .map(|cloud| format!("{} {}", cloud.fields().join(" "), cloud.dropped()))
    };
    assert_eq!(contents(""), ["red green blue label 0", "column4 0"]);
    assert_eq!(contents("--keep-all"), ["t intensity label red green blue 1", "t intensity label 1"]);
}

#[test]
fn a_doubt_about_the_axes_names_the_option_that_settles_it() {
    let folder = Folder::new();
    fs::write(
        folder.path("a.csv"),
        "101,5428000.25,456001.125,114.5,kerb\n9001,5428001.5,456002.5,115.5,kerb\n",
    )
    .unwrap();
    assert_fails(&mut folder.command("inspect a.csv"), "--xyz");
    assert_eq!(folder.json("inspect a.csv --xyz 3,2,4")["min"], json!([456001.125, 5428000.25, 114.5]));
}
