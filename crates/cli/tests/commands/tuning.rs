//! Searching, the database and the tables.

use std::{process::Stdio, thread, time::Duration};

use serde_json::json;
use sparsefold_net::{DType, HostTensor, Model};

use super::*;

const DATABASE: &str = "cache/tuning.sqlite";

impl Folder {
    fn records(&self) -> Vec<Value> {
        self.text("db export").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn import(&self, record: &Value) {
        fs::write(self.path("records"), record.to_string()).unwrap();
        self.text("db import records");
    }

    /// The layers of a run with some environment variables, and its warnings.
    fn run_with(&self, variables: &[(&str, &str)]) -> (Vec<Value>, String) {
        let output = self.command("run scan.bin --json").envs(variables.iter().copied()).output().unwrap();
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{warnings}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        // The scan's own warning is about its point that is not finite.
        let warnings = warnings.split_inclusive('\n').filter(|line| !line.contains("not finite")).collect();
        (report["layers"].as_array().unwrap().clone(), warnings)
    }

    /// Where the first layer's plan comes from.
    fn origin(&self, variables: &[(&str, &str)]) -> Value {
        self.run_with(variables).0[0]["origin"].clone()
    }
}

#[test]
fn a_search_is_kept_for_later_runs() {
    let folder = Folder::new();
    assert!(folder.text("run scan.bin --explain").contains("heuristic"));
    assert!(!folder.path("cache").exists());

    let report = folder.json("tune scan.bin --gradients");
    let problems = report["problems"].as_array().unwrap();
    assert_eq!(problems.iter().map(|problem| number(&problem["layers"])).sum::<f64>(), 36.0);
    assert!(problems.iter().all(|problem| number(&problem["plans"]) > 1.0));
    assert_eq!(folder.records().len(), problems.len());
    for layer in folder.run_with(&[]).0 {
        let problem = problems.iter().find(|problem| problem["problem"] == layer["problem"]).unwrap();
        let [solver, tiling] = ["solver", "tiling"].map(|field| layer[field].as_str().unwrap());
        assert_eq!(
            (&problem["plan"], &layer["origin"]),
            (&format!("{solver}/{tiling}").into(), &"database".into())
        );
    }
    folder.text("run scan.bin --verify");
    assert_eq!(folder.origin(&[("SPARSEFOLD_SEARCH", "miss")]), "database");
    assert_eq!(folder.origin(&[("SPARSEFOLD_SEARCH", "always"), ("SPARSEFOLD_BUDGET", "0")]), "search");
}

#[test]
fn a_search_need_not_be_saved() {
    let folder = Folder::new();
    for switch in ["SPARSEFOLD_SAVE", "SPARSEFOLD_DATABASE"] {
        let variables = [("SPARSEFOLD_SEARCH", "miss"), ("SPARSEFOLD_BUDGET", "0"), (switch, "off")];
        assert_eq!(folder.origin(&variables), "search");
        assert!(!folder.path("cache").exists());
    }
}

#[test]
fn single_layers_are_tuned_at_each_size() {
    let folder = Folder::new();
    let report = folder.json("tune line.npy --layers 3x5/k1,8x4/k3/down,4x8/k2/up --rows 7,64");
    let problems = report["problems"].as_array().unwrap();
    let keys =
        problems.iter().map(|problem| problem["problem"].as_str().unwrap().replace("forward/f32/g1/", ""));
    let expected = "c3x5/k1/r8 c3x5/k1/r64 c8x4/k27/r4 c8x4/k27/r32 c4x8/k8/r8 c4x8/k8/r64";
    assert_eq!(Vec::from_iter(keys).join(" "), expected);
    assert!(problems.iter().all(|problem| problem["standings"][0]["plan"] == problem["plan"]));
    assert!(folder.records().iter().all(|record| number(&record["workspace"]) > 0.0));
    assert_fails(&mut folder.command("tune --layers 64x0/k3"), "64x128/k3");
}

#[test]
fn a_grouped_layer_is_tuned_in_every_pass() {
    let folder = Folder::new();
    let layer = json!({"convolution": {"geometry": "linear", "groups": 2, "weight": "w"}});
    let graph = json!({
        "input": {"axes": 3, "channels": 4, "dtype": "f32"},
        "layers": [{"name": "only", "inputs": [0], "operation": layer}],
        "outputs": [{"name": "output", "value": 1}],
    });
    let weight = HostTensor::new(DType::F32, &[4, 1, 2], 1f32.to_le_bytes().repeat(8)).unwrap();
    let model = Model::from_parts(&graph.to_string(), [("w".into(), weight)].into()).unwrap();
    model.save(folder.path("m.safetensors")).unwrap();
    folder.text("tune scan.bin --model m.safetensors --voxel-size 0.1 --gradients --budget 0");
    let problems = Vec::from_iter(folder.records().iter().map(|record| record["problem"].to_string()));
    assert!(problems.len() == 3 && problems.iter().all(|key| key.contains("/g2/c2x2/")), "{problems:?}");
}

#[test]
fn imported_text_is_stored_as_it_is_and_never_run() {
    let folder = Folder::new();
    let hostile = "'); DROP TABLE records; --";
    let record = json!({
        "backend": "cpu", "architecture": hostile, "compute_units": 1, "compiler": hostile, "revision": hostile,
        "problem": "forward/f32/g1/c4x16/k27/r512", "plan": "direct_'\";#error/library", "workspace": 0,
        "microseconds": 1.5,
    });
    // As PowerShell redirects it.
    let wide = Vec::from_iter(format!("\u{feff}{record}\r\n").encode_utf16().flat_map(u16::to_le_bytes));
    fs::write(folder.path("records"), wide).unwrap();
    folder.text("db import records");
    assert_eq!(folder.records(), [record]);
}

#[test]
fn a_stored_plan_counts_only_while_it_fits() {
    let folder = Folder::new();
    let report = folder.json("tune scan.bin --budget 0");
    assert_eq!(report["problems"][0]["plans"], 1);
    let record = folder.records().remove(0);
    fs::write(folder.path("site.txt"), folder.text("db export --table")).unwrap();
    let site = ("SPARSEFOLD_TABLE", "site.txt");
    assert_eq!(folder.origin(&[site]), "database");
    assert_eq!(folder.origin(&[site, ("SPARSEFOLD_DATABASE", "off")]), "site-table");

    for field in ["revision", "compiler", "architecture", "plan"] {
        folder.text("db clear");
        let mut stale = record.clone();
        stale[field] = "pair_gemm_other/1x1x1-r1x1-s1".into();
        folder.import(&stale);
        assert_eq!(folder.origin(&[]), "heuristic", "{field}");
    }
    folder.import(&record);
    assert_eq!(folder.records(), std::slice::from_ref(&record));
    assert!(folder.text("db list").contains(record["plan"].as_str().unwrap()));
}

#[test]
fn an_imported_record_is_matched_whatever_its_case_or_refused() {
    let folder = Folder::new();
    folder.text("tune scan.bin --budget 0");
    let record = folder.records().remove(0);
    let mut loud = record.clone();
    for field in ["backend", "architecture", "problem", "plan"] {
        loud[field] = record[field].as_str().unwrap().to_uppercase().into();
    }
    folder.text("db clear");
    folder.import(&loud);
    assert_eq!(folder.origin(&[]), "database");

    let mut custom = record.clone();
    (custom["backend"], custom["plan"]) = ("Custom".into(), "Mine/64x64x16-r8x4-s2".into());
    folder.import(&custom);
    assert_eq!(folder.records().last().unwrap()["backend"], "custom");

    let faults = [
        ("backend", "abacus", "must be cpu, cuda"),
        ("plan", "nonsense/64x64x16-r8x4-s2", "names no solver"),
        ("plan", "pair_gemm_portable/wide", "SOLVER/TILING"),
    ];
    for (field, value, cause) in faults {
        let mut faulty = record.clone();
        faulty[field] = value.into();
        fs::write(folder.path("records"), faulty.to_string()).unwrap();
        assert_fails(&mut folder.command("db import records"), cause);
    }
}

#[test]
fn a_locked_database_gives_one_warning_and_the_run_goes_on() {
    let folder = Folder::new();
    folder.text("tune scan.bin --budget 0");
    let holder = rusqlite::Connection::open(folder.path(DATABASE)).unwrap();
    holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let (layers, warnings) = folder.run_with(&[]);
    assert_eq!(layers[0]["origin"], "heuristic");
    assert!(warnings.lines().count() == 1 && warnings.contains("locked; end the process"), "{warnings}");
}

#[test]
fn the_default_of_a_benchmark_is_the_stored_plan() {
    let folder = Folder::new();
    let bench = |options| {
        folder.json(&format!("bench line.npy --channels 8 {GIVEN_RATES} {options}"))["results"][0].take()
    };
    let tuned = bench("--tune --all-plans");
    let mut record = folder.records().remove(0);
    assert_eq!(tuned["plan"], record["plan"]);
    let other = tuned["plans"].as_array().unwrap().iter().rfind(|trial| trial["default"] == false).unwrap();
    record["plan"] = other["plan"].clone();
    folder.import(&record);
    assert_eq!(bench("")["plan"], other["plan"]);
}

#[test]
fn a_damaged_database_gives_one_warning_and_stays() {
    let folder = Folder::new();
    fs::create_dir(folder.path("cache")).unwrap();
    fs::write(folder.path(DATABASE), "not a database").unwrap();
    let (layers, warnings) = folder.run_with(&[("SPARSEFOLD_SEARCH", "miss"), ("SPARSEFOLD_BUDGET", "0")]);
    assert_eq!(layers[0]["origin"], "search");
    assert!(warnings.lines().count() == 1 && warnings.contains("tuning.sqlite"), "{warnings}");
    assert_fails(&mut folder.command("db clear"), "tuning.sqlite");
    assert_eq!(fs::read(folder.path(DATABASE)).unwrap(), b"not a database");
}

#[test]
fn a_file_of_constraints_steers_a_run() {
    let folder = Folder::new();
    let variable = ("SPARSEFOLD_CONSTRAINTS", "limits.toml");
    fs::write(folder.path("limits.toml"), "[forward]\nregister.rows.max = 5").unwrap();
    let (layers, _) = folder.run_with(&[variable]);
    assert!(layers.iter().all(|layer| layer["solver"] == "pair_gemm_portable"));
    fs::write(folder.path("limits.toml"), "[forward]\nthreads.min = 2").unwrap();
    assert_fails(folder.command("run scan.bin").envs([variable]), "threads.min = 2");
}

#[test]
fn a_failure_is_saved_and_can_be_replayed() {
    let folder = Folder::new();
    // A submanifold layer and a strided one.
    for channels in ["c4x16", "c16x32"] {
        fs::write(folder.path("limits.toml"), format!("['*/*/*/{channels}']\nthreads.min = 2")).unwrap();
        let variables = [("SPARSEFOLD_CONSTRAINTS", "limits.toml"), ("SPARSEFOLD_FAILURE_DIR", channels)];
        assert!(
            !folder.command("run scan.bin --dtype f16").envs(variables).output().unwrap().status.success()
        );
        let path = fs::read_dir(folder.path(channels)).unwrap().next().unwrap().unwrap().path();
        let saved = fs::read_to_string(path).unwrap();
        assert!(saved.contains("threads.min = 2") && saved.contains(channels));
        assert_eq!(saved.contains(r#""output":null"#), channels == "c4x16");
        for pass in ["forward", "input-gradient", "weight-gradient"] {
            fs::write(folder.path("failure.json"), saved.replace("forward", pass)).unwrap();
            let error = number(&folder.json("replay failure.json")["error"]);
            assert!(error > 0.0 && error < 1e-2, "{pass}: {error}");
        }
        for (dtype, bound) in [("i8", 0.0), ("i8-2of4", 0.0), ("f16-2of4", 1e-2)] {
            fs::write(folder.path("failure.json"), saved.replace("/f16/", &format!("/{dtype}/"))).unwrap();
            assert!(number(&folder.json("replay failure.json")["error"]) <= bound, "{dtype}");
        }
    }
    assert_fails(&mut folder.command("replay scan.bin"), "scan.bin");
}

#[test]
fn bad_settings_and_records_are_named() {
    let folder = Folder::new();
    let names = "SEARCH BUDGET SAVE DATABASE TABLE TF32 SORT_ROWS SOLVERS COMPILE CONSTRAINTS DIRECT_TABLE \
                 SPLIT_K WORKSPACE_LIMIT CACHE_LIMIT LOAD_FACTOR LINE_INFO ARCHITECTURE COMPUTE_UNITS GROUP_SIZE";
    for name in names.split(' ').map(|name| format!("SPARSEFOLD_{name}")) {
        assert_fails(folder.command("run scan.bin").env(&name, "-1"), &name);
    }
    fs::write(folder.path("records"), "\n{}").unwrap();
    assert_fails(&mut folder.command("db import records"), "line 2");
    assert_fails(&mut folder.command("tune --budget nan"), "--budget");
}

#[test]
fn eight_processes_tune_at_once_and_some_are_killed() {
    let folder = Folder::new();
    let start = |_| {
        let mut command = folder.command("tune scan.bin --gradients --budget 0 --threads 1");
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let mut survivors: Vec<_> = (0..8).map(start).collect();
    for mut victim in survivors.split_off(4) {
        // A journal exists only during a write.
        while !folder.path("cache/tuning.sqlite-journal").exists() && victim.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_micros(200));
        }
        victim.kill().unwrap();
        victim.wait().unwrap();
        thread::sleep(Duration::from_millis(30));
    }
    for survivor in survivors {
        let output = survivor.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    let saved = folder.records().len();
    let report = folder.json("tune scan.bin --gradients --budget 0");
    let problems = report["problems"].as_array().unwrap();
    assert_eq!(problems.len(), saved);
    assert!(problems.iter().all(|problem| problem["before_origin"] == "database"));
    // Every write checks the whole file first.
    assert!(folder.text("db clear").starts_with(&format!("Deleted {saved} ")));
}
