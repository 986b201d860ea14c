//! Reading scans and models, and writing results.

use std::fs;

use serde_json::json;
use sparsefold_io::{PointCloud, read_points};
use sparsefold_net::{Architecture, Model};

use super::{BINARY, Folder, assert_fails, number};

impl Folder {
    pub fn cloud(&self, name: &str) -> PointCloud {
        read_points(self.path(name)).unwrap()
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

#[test]
fn inspect_counts_and_bounds_the_finite_points() {
    let folder = Folder::new();
    fs::write(folder.path("a.csv"), "Class;Z;Y;X\n2;3;5600000,001;1\n2;nan;0;0\n6;-3;5600000,002;4\n")
        .unwrap();
    let expected = json!({
        "points": 3, "finite_points": 2, "fields": ["x", "y", "z", "class"],
        "min": [1.0, 5600000.001, -3.0], "max": [4.0, 5600000.002, 3.0],
    });
    assert_eq!(folder.json("inspect a.csv"), expected);
    assert!(folder.text("inspect scan.bin").starts_with("401 points, of which 400 are finite"));
    assert_eq!(folder.json("inspect scan.bin --columns 8 --value-type i16")["points"], 401);
}

#[test]
fn survey_coordinates_keep_their_precision_through_voxelising() {
    let folder = Folder::new();
    // As `f32`, these hundred points a centimetre apart would fall on three.
    let line: String = (0..100).map(|n| format!("500000.005 5600000.{n:02}5 200.005\n")).collect();
    fs::write(folder.path("a.xyz"), line).unwrap();
    let range = "--range 500000,5600000,200,500001,5600001,201";
    let report = folder.json(&format!("run a.xyz --network unet --voxel-size 0.01 {range} --out a.ply"));
    assert_eq!((number(&report["voxels"]), &report["origin"]), (100.0, &json!([500000.0, 5600001.0, 200.0])));
    assert_eq!(folder.cloud("a.ply").positions(), folder.cloud("a.xyz").positions());
}

#[test]
fn a_backbones_rows_are_written_at_their_cells() {
    let folder = Folder::new();
    let report = folder.json("run scan.bin --out a.npy --out {}.png");
    assert_eq!(report["files"], json!(["a.npy", "scan.png"]));
    let cells = folder.cloud("a.npy");
    assert_eq!((cells.len() as f64, cells.fields().len()), (number(&report["rows"]), 1 + 128));
    assert!(cells.positions().iter().all(|&[x, y, _]| (x - 10.01).abs() < 0.7 && (-0.4..2.3).contains(&y)));
    for values in cells.values().chunks(129) {
        assert!(values[1..].iter().all(|&value| value <= values[1 + values[0] as usize]));
    }
}

#[test]
fn a_saved_model_runs_as_its_network_does() {
    let folder = Folder::new();
    Model::seeded(Architecture::Second, 4).unwrap().save(folder.path("m.safetensors")).unwrap();
    let voxels = "scan.bin --voxel-size 0.1 --range 0,0,-3,12,4,1";
    let built_in = folder.json(&format!("run {voxels}"));
    let saved = folder.json(&format!("run {voxels}.1 --model m.safetensors --verify"));
    assert_eq!((&saved["norm"], &saved["network"]), (&built_in["norm"], &json!("m.safetensors")));
    assert_fails(&mut folder.command("run scan.bin --model m.safetensors"), "give --voxel-size");
    fs::write(folder.path("a.csv"), "x,y,z,time\n1,2,3,4").unwrap();
    assert_fails(
        &mut folder.command("run a.csv --model m.safetensors"),
        "the scan has time; name them with --fields",
    );
}

#[test]
fn a_bad_scan_does_not_cost_the_others_their_results() {
    let folder = Folder::new();
    fs::create_dir(folder.path("out")).unwrap();
    fs::write(folder.path("empty.pcd"), "FIELDS x y z\nPOINTS 0\nDATA ascii\n").unwrap();
    assert_fails(
        &mut folder.command("run scan.bin cut.bin empty.pcd --out out"),
        "1 of 3 scans failed:\n  cut.bin",
    );
    assert_eq!(folder.names_in("out"), ["empty.ply", "scan.ply"]);
    let summary = folder.json("run empty.pcd scan.bin");
    assert_eq!([0, 1].map(|scan| number(&summary["scans"][scan]["voxels"])), [0.0, 400.0]);
}

#[test]
fn each_mistake_with_a_file_gets_one_message() {
    let folder = Folder::new();
    fs::write(folder.path("a.txt"), "1,250 2,500 3").unwrap();
    let mistakes = [
        ("inspect cut.bin", "--columns and --value-type"),
        ("inspect a.txt", "--decimal"),
        ("inspect scan.bin --value-type real", "use f16"),
        ("run scan.bin --out a.obj", ".ply, .npy or .png"),
        ("run scan.bin --out absent/a.ply", "no folder absent"),
        ("run scan.bin --out absent/", "no folder absent"),
        ("run .", "it is a folder"),
        ("inspect a.txt --decimal comma", "use --decimal ."),
        ("run scan.bin cut.bin --out a.ply", "put {} in --out"),
        ("run line.npy --out {}.npy", "would overwrite"),
        ("run scan.bin --fields ring", "the scan has intensity"),
        ("inspect a.txt --xyz 1,2", "three columns"),
        ("inspect a.txt --units parsec", "not a unit"),
        ("run scan.bin --out a.ply --classification 0=2", "needs an --out of .las"),
        ("run scan.bin --out a.las --classification tree=2", "classes are 0 to 127"),
        ("run scan.bin --out a.las --classification 0=300", "up to 255"),
        ("run scan.bin --origin 1,2", "X,Y,Z"),
        ("run --model scan.bin", "scan.bin"),
        ("tune scan.bin scan.bin", "unexpected argument"),
    ];
    for (arguments, cause) in mistakes {
        assert_fails(&mut folder.command(arguments), cause);
    }
}

#[test]
#[cfg_attr(not(unix), ignore = "it needs ulimit")]
fn a_write_that_runs_out_of_room_leaves_the_old_file() {
    let folder = Folder::new();
    fs::create_dir(folder.path("out")).unwrap();
    fs::write(folder.path("out/a.ply"), "old").unwrap();
    let script = "ulimit -f 4 && exec \"$0\" run scan.bin --out out/a.ply";
    assert_fails(folder.program("sh").args(["-c", script, BINARY]), "could not write out/a.ply");
    assert_eq!(
        (folder.names_in("out"), fs::read(folder.path("out/a.ply")).unwrap()),
        (vec!["a.ply".into()], b"old".into())
    );
}

#[test]
#[cfg(unix)]
fn an_interrupt_during_a_write_leaves_only_whole_files() {
    use std::{os::unix::process::ExitStatusExt, process::Stdio, thread, time::Duration};

    let folder = Folder::new();
    fs::create_dir(folder.path("out")).unwrap();
    let outs: String = (0..1000).map(|number| format!(" --out out/{number}.ply")).collect();
    let mut child = folder.command(&format!("run scan.bin{outs}")).stdout(Stdio::null()).spawn().unwrap();
    while folder.names_in("out").is_empty() && child.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(1));
    }
    folder.program("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(2));
    for name in folder.names_in("out") {
        assert!(name.ends_with(".ply") && !folder.cloud(&format!("out/{name}")).is_empty(), "{name}");
    }
}

#[test]
fn every_command_has_examples_and_completions() {
    let folder = Folder::new();
    let (help, script) = (folder.text("--help"), folder.text("completions fish"));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> =
        listed.map_while(|line| line.split_whitespace().next()).filter(|&name| name != "help").collect();
    assert!(commands.contains(&"inspect"), "{help}");
    for command in commands {
        assert!(folder.text(&format!("{command} --help")).contains("Examples:"), "{command}");
        assert!(script.contains(&format!("\"{command}\"")), "{command}");
    }
}

#[test]
fn the_shipped_model_labels_the_simulated_street() {
    let folder = Folder::new();
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/street/street.safetensors");
    fs::copy(model, folder.path("street.safetensors")).unwrap();
    let report = folder.json("run --model street.safetensors --out a.ply");
    let cloud = folder.cloud("a.ply");
    assert_eq!(cloud.fields(), ["red", "green", "blue", "label"]);
    let labels = |is_in: &dyn Fn([f64; 3]) -> bool| -> Vec<f32> {
        let points = cloud.positions().iter().zip(cloud.values().chunks(4));
        points.filter(|&(&position, _)| is_in(position)).map(|(_, values)| values[3]).collect()
    };
    let count = |labels: &[f32], label: f32| labels.iter().filter(|&&own| own == label).count();

    // The road, the row of parked cars, the buildings and the trees.
    let regions = [
        labels(&|[_, _, z]| z < -1.7),
        labels(&|[_, y, z]| y.abs() < 7.5 && (-1.4..-0.5).contains(&z)),
        labels(&|[_, y, z]| y.abs() > 15.0 && z > -1.4),
        labels(&|[_, y, z]| (9.5..11.0).contains(&y.abs()) && z > 0.0),
    ];
    let all = labels(&|_| true);
    for (label, region) in regions.iter().enumerate() {
        assert!(count(region, label as f32) * 4 > region.len() * 3, "label {label}");
        assert_eq!(report["classes"][label]["points"], count(&all, label as f32));
    }
    assert_eq!(report["outside_points"], count(&all, -1.0));

    let cropped = folder.json("run scan.bin --model street.safetensors --range 10,0,-3,11,1,0");
    assert_eq!((&cropped["grid"], &cropped["outside_points"]), (&json!([64, 64, 64]), &json!(400 - 13 * 15)));
}
