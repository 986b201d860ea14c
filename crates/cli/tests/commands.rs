//! The `sparsefold` binary, as a user runs it.

#[path = "commands/bundles.rs"]
mod bundles;
#[path = "commands/files.rs"]
mod files;
#[path = "commands/surveys.rs"]
mod surveys;
#[path = "commands/tiles.rs"]
mod tiles;
#[path = "commands/tuning.rs"]
mod tuning;

use std::{fs, io, path::PathBuf, process::Command};

use approx::assert_abs_diff_eq;
use serde_json::Value;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_sparsefold");
const GIVEN_RATES: &str = "--peak-tflops 0.001 --bandwidth 1";

/// A folder with `scan.bin`, `cut.bin` and `line.npy`, in which commands run.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // A wall of 20 by 20 points, each in its own voxel of any network, and a point that is not finite.
        let wall =
            (0..400).map(|n| [10.01, (n % 20) as f32 * 0.08 + 0.01, (n / 20) as f32 * 0.2 - 2.95, 0.5]);
        let scan: Vec<_> = wall.chain([[f32::NAN; 4]]).flatten().flat_map(f32::to_le_bytes).collect();
        fs::write(folder.path().join("scan.bin"), &scan).unwrap();
        fs::write(folder.path().join("cut.bin"), &scan[..1001]).unwrap();
        // Ten voxels in a row.
        let header = b"\x93NUMPY\x01\x00\x3b\x00{'descr': '|i1', 'fortran_order': False, 'shape': (10, 4)}\n";
        let line: Vec<_> = header.iter().copied().chain((0..10).flat_map(|x| [0, 1, 1, x])).collect();
        fs::write(folder.path().join("line.npy"), line).unwrap();
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.0)
            .env("SPARSEFOLD_DEVICE", "cpu")
            .env("SPARSEFOLD_CACHE_DIR", self.path("cache"));
        command
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments.split_whitespace());
        command
    }

    fn text(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json"))).unwrap()
    }
}

/// Checks for a status of failure, and one message that names the cause.
#[track_caller]
fn assert_fails(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stderr);
    let message =
        String::from_iter(printed.split_inclusive('\n').skip_while(|line| line.contains(": warning: ")));
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?}: {}: {message}", output.status);
    assert!(message.starts_with("error: ") && message.matches("error: ").count() == 1, "{message}");
    assert!(message.contains(cause), "{command:?}: {message}");
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn devices_accounts_for_every_backend() {
    let folder = Folder::new();
    let report = folder.json("devices");
    let [devices, unavailable] = ["devices", "unavailable"].map(|list| report[list].as_array().unwrap());
    let cpu = devices.iter().find(|device| device["selector"] == "cpu").unwrap();
    assert_eq!((&cpu["default"], cpu["id"].as_str().unwrap().len()), (&true.into(), 16));
    assert!(unavailable.iter().all(|backend| backend["reason"].as_str().unwrap().len() > 10));
    for backend in ["cuda", "hip", "opencl"] {
        let is_listed =
            |entry: &Value| entry["backend"] == backend || entry["aliases"].to_string().contains(backend);
        assert!(devices.iter().chain(unavailable).any(is_listed), "{backend}");
    }
    assert!(folder.text("devices").contains("(default)"));
}

/// Builds a library in a folder from C.
#[cfg(all(target_os = "linux", feature = "cuda"))]
fn mock(folder: &Folder, name: &str, source: &str) {
    fs::write(folder.path("mock.c"), source).unwrap();
    assert!(
        folder.program("cc").args(["-shared", "-fPIC", "mock.c", "-o", name]).status().unwrap().success()
    );
}

#[cfg(all(target_os = "linux", feature = "cuda"))]
fn cuda_reason(folder: &Folder) -> String {
    let output = folder
        .command("devices --json --timeout 5")
        .env("LD_LIBRARY_PATH", folder.path(""))
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["devices"].to_string().contains("cpu"));
    let missing = report["unavailable"].as_array().unwrap().iter().find(|entry| entry["backend"] == "cuda");
    missing.unwrap()["reason"].to_string()
}

#[test]
#[cfg(all(target_os = "linux", feature = "cuda"))]
fn devices_survives_a_runtime_that_crashes_or_hangs() {
    let folder = Folder::new();
    let crashing = "#include <stdio.h>\n#include <stdlib.h>\nint cuInit(unsigned f) { fputs(\"LLVM ERROR\", stderr); abort(); }";
    mock(&folder, "libcuda.so.1", crashing);
    let reason = cuda_reason(&folder);
    assert!(reason.contains("ended the process") && reason.contains("LLVM ERROR"), "{reason}");
    mock(&folder, "libcuda.so.1", "#include <unistd.h>\nint cuInit(unsigned f) { for (;;) pause(); }");
    assert!(cuda_reason(&folder).contains("did not answer in 5 s"));
}

#[test]
#[cfg(all(target_os = "linux", feature = "cuda"))]
fn a_toolkits_stub_does_not_hide_the_driver() {
    let folder = Folder::new();
    mock(&folder, "libcuda.so", "int cuInit(unsigned f) { return 34; }");
    let driver = "int cuInit(unsigned f) { return 0; }\nint cuDriverGetVersion(int* version) { *version = 11040; return 0; }";
    mock(&folder, "libcuda.so.1", driver);
    assert!(cuda_reason(&folder).contains("the driver is for CUDA 11.4"));
}

#[test]
fn a_missing_device_never_falls_back() {
    let folder = Folder::new();
    let unavailable = &folder.json("devices")["unavailable"];
    for backend in ["cuda", "hip", "opencl"] {
        let missing = unavailable.as_array().unwrap().iter().find(|entry| entry["backend"] == backend);
        let cause = missing.map_or("there is no device", |entry| entry["reason"].as_str().unwrap());
        assert_fails(&mut folder.command(&format!("run --device {backend}:99")), cause);
    }
}

#[test]
fn run_needs_no_file() {
    let text = Folder::new().text("run");
    assert!(text.contains("second in f32 on cpu") && text.contains("128 channels"), "{text}");
    assert_eq!(text.matches("pair_gemm_").count(), 12, "{text}");
}

#[test]
fn every_network_agrees_with_f32_in_a_narrower_type() {
    let folder = Folder::new();
    for (network, dtype, channels) in
        [("second", "bf16", 128), ("centerpoint", "f16", 128), ("unet", "f16", 20)]
    {
        let report = folder.json(&format!("run scan.bin --network {network} --dtype {dtype} --verify"));
        assert_eq!(report["device"], "cpu");
        let counts = ["points", "dropped_points", "voxels", "channels"].map(|field| number(&report[field]));
        assert_eq!(counts, [400.0, 1.0, 400.0, channels.into()]);
        assert_eq!(report["rows"], report["layers"].as_array().unwrap().last().unwrap()["rows"]);
        assert!(number(&report["norm"]) > 1.0 && number(&report["milliseconds"]) > 0.0);
        assert!(number(&report["verification"]["error"]) > 0.0, "rounding must show");
        assert_eq!(report["verification"]["passed"], true);
    }
}

#[test]
fn the_voxel_options_change_the_grid() {
    let folder = Folder::new();
    assert_eq!(folder.json("run scan.bin")["grid"].to_string(), "[41,1600,1408]");
    let coarse = folder.json("run scan.bin --voxel-size 1,1,0.1 --range -20,-20,-3,20,20,1 --repeat 2");
    assert_eq!((coarse["grid"].to_string(), number(&coarse["voxels"])), ("[41,40,40]".into(), 40.0));
    assert_fails(
        &mut folder.command("run scan.bin --range 50,50,0,60,60,4"),
        "no point lies within the range",
    );
}

#[test]
fn bench_counts_pairs_and_sets_the_floor_by_them() {
    let report = Folder::new().json(&format!("bench line.npy --channels 8,10 --pass all {GIVEN_RATES}"));
    assert_eq!([number(&report["voxels"]), number(&report["pairs"])], [10.0, 28.0]);
    assert_eq!(report["peak_tflops"]["source"], "given");
    let results = report["results"].as_array().unwrap();
    assert_eq!(results.len(), 6);
    assert!(results[3]["pass"] == "forward" && results[3]["map_milliseconds"].is_number());
    assert_abs_diff_eq!(number(&results[3]["floor_milliseconds"]), 2.0 * 28.0 * 100.0 / 1e6, epsilon = 1e-12);
}

#[test]
fn bench_takes_strided_and_inverse_layers_with_unequal_channels() {
    let layers = "--layers 4x8/k3,4x8/k2/down,8x2/k2/up --pass all --all-plans";
    let report = Folder::new().json(&format!("bench line.npy {layers} {GIVEN_RATES}"));
    let expected = [("4x8/k3", 10, 28, 32), ("4x8/k2/down", 5, 10, 32), ("8x2/k2/up", 10, 10, 16)];
    let results = report["results"].as_array().unwrap();
    assert_eq!(results.len(), 9);
    for (result, (layer, rows, pairs, weights)) in results.iter().step_by(3).zip(expected) {
        assert!(result["layer"] == layer && result["rows"] == rows && result["pairs"] == pairs, "{result}");
        let flops = f64::from(2 * pairs * weights);
        assert_abs_diff_eq!(number(&result["floor_milliseconds"]), flops / 1e6, epsilon = 1e-12);
    }
}

#[test]
fn repeated_runs_give_their_spread_and_their_memory() {
    let folder = Folder::new();
    let report = folder.json("run scan.bin --repeat 5 --profile");
    for timed in [&report, &report["layers"][0]] {
        let [median, p99, max] =
            ["", "p99_", "max_"].map(|name| number(&timed[format!("{name}milliseconds")]));
        assert!(0.0 < median && median < p99 && p99 == max, "{timed}");
    }
    // The weights alone take 2.8 MB.
    assert!((2.8e6..2e7).contains(&number(&report["peak_bytes"])), "{}", report["peak_bytes"]);
    assert_eq!(report["peak_host_bytes"].as_f64() > report["peak_bytes"].as_f64(), cfg!(target_os = "linux"));
    assert!(folder.text("run scan.bin --repeat 2").contains("99th percentile"));
}

#[test]
fn inspect_describes_a_model() {
    let folder = Folder::new();
    folder.save_model(&mut fastrand::Rng::with_seed(1), |_| ());
    let (report, file) =
        (folder.json("inspect m.safetensors"), fs::read(folder.path("m.safetensors")).unwrap());
    assert_eq!(report["input"], serde_json::json!({"axes": 3, "channels": 4, "dtype": "f32"}));
    assert!(
        report["version"] == 2 && report["bytes"] == file.len() && report["voxelization"]["max_points"] == 2
    );
    // All that follows the header is weights.
    let header = u64::from_le_bytes(*file.first_chunk().unwrap()) as usize;
    assert_eq!(report["parameters"], (file.len() - 8 - header) / size_of::<f32>());
    let layers = report["layers"].as_array().unwrap();
    assert!(layers[0]["kind"] == "submanifold" && layers.last().unwrap()["kind"] == "add");
    assert_eq!(report["outputs"], serde_json::json!([{"name": "scores", "kind": "sparse", "channels": 4}]));
    let text = folder.text("inspect m.safetensors");
    assert!(
        text.contains("Caps: 100000 voxels") && text.contains("mean:2, offset:0, mean:3, count"),
        "{text}"
    );
}

#[test]
fn a_sensor_frame_needs_version_2_of_the_file() {
    for (sensor_frame, version) in [(false, 1), (true, 2)] {
        let graph = serde_json::json!({
            "input": {"axes": 1, "channels": 1, "dtype": "f32"},
            "layers": [{"name": "relu", "inputs": [0], "operation": "relu"}],
            "outputs": [{"name": "output", "value": 1}],
            "voxelization": {
                "size": [1], "low": [0], "high": [9], "max_voxels": 9, "max_points": 1, "margin": [0],
                "features": ["count"], "sensor_frame": sensor_frame,
            },
        });
        let (folder, model) =
            (Folder::new(), sparsefold_net::Model::from_parts(&graph.to_string(), [].into()));
        model.unwrap().save(folder.path("m.safetensors")).unwrap();
        assert_eq!(folder.json("inspect m.safetensors")["version"], version);
    }
}

#[test]
fn bench_takes_an_array_of_floats_as_points() {
    let folder = Folder::new();
    folder.text("run scan.bin --network unet -o points.npy");
    assert_eq!(folder.json(&format!("bench points.npy --channels 4 {GIVEN_RATES}"))["voxels"], 400);
}

#[test]
fn bench_measures_the_rates_that_it_is_not_given() {
    let text = Folder::new().text("bench scan.bin --channels 4 --peak-tflops 2");
    assert!(text.contains("2.000 TFLOP/s (as given)") && text.contains("TB/s (measured"), "{text}");
}

#[test]
fn bench_ranks_all_plans_and_can_force_each() {
    let folder = Folder::new();
    let bench =
        |options: &str| folder.json(&format!("bench line.npy {GIVEN_RATES} {options}"))["results"][0].take();
    let result = bench("--all-plans");
    let plans = result["plans"].as_array().unwrap();
    assert!(plans.len() > 1 && plans.is_sorted_by_key(|plan| number(&plan["milliseconds"])));
    assert_eq!(plans.iter().find(|plan| plan["default"] == true).unwrap()["plan"], result["plan"]);
    let other = plans.iter().find(|plan| plan["default"] == false).unwrap()["plan"].as_str().unwrap();
    assert_eq!(bench(&format!("--plan {other}"))["plan"], other);
    assert!(
        bench("--solver pair_gemm_portable")["plan"].as_str().unwrap().starts_with("pair_gemm_portable/")
    );
}

#[test]
fn conform_runs_one_case_by_its_name() {
    let folder = Folder::new();
    assert!(folder.text("conform --list").lines().any(|name| name == "pitfalls/duplicates"));
    let report = folder.json("conform pitfalls/duplicates");
    assert_eq!(["passed", "failed", "skipped"].map(|field| number(&report[field])), [1.0, 0.0, 0.0]);
}

#[test]
fn compile_names_what_it_lacks() {
    let folder = Folder::new();
    assert_fails(&mut folder.command("compile --target z80"), "\"z80\" is not a target");
    let cause = if cfg!(feature = "cuda") { "SPARSEFOLD_NVRTC" } else { "feature cuda" };
    assert_fails(folder.command("compile --target sm_89").env("SPARSEFOLD_NVRTC", "scan.bin"), cause);
}

#[test]
#[ignore = "needs NVRTC"]
fn compile_writes_binaries_and_finds_their_matrix_instructions() {
    let folder = Folder::new();
    let report = folder.json("compile --target sm_75 --only pair_gemm --out built");
    let kernels = report["kernels"].as_array().unwrap();
    assert!(kernels.iter().any(|kernel| kernel["program"] == "pair_gemm_mma"));
    for kernel in kernels {
        assert_eq!(kernel["matrix_instructions"], kernel["program"] == "pair_gemm_mma");
        assert!(number(&kernel["registers"]) > 16.0 && kernel["spilled_bytes"] == 0);
        let binary = fs::read(folder.path(kernel["file"].as_str().unwrap())).unwrap();
        assert!(binary.starts_with(b"\x7fELF"));
    }
    let has_lines = |setting| {
        let mut command = folder.command("compile --target sm_75 --only pairs --out lines");
        assert!(command.env("SPARSEFOLD_LINE_INFO", setting).output().unwrap().status.success());
        let file = fs::read_dir(folder.path("lines")).unwrap().next().unwrap().unwrap().path();
        String::from_utf8_lossy(&fs::read(file).unwrap()).contains(".debug_line")
    };
    assert_eq!([has_lines("off"), has_lines("on")], [false, true]);
}

#[test]
fn each_mistake_gets_one_message() {
    let folder = Folder::new();
    let mistakes = [
        ("run --device gpu", "use cpu, cuda:N"),
        ("run --device cpu:1", "there is no device cpu:1"),
        ("run --network resnet", "use second, centerpoint or unet"),
        ("run --dtype f64", "use f32, f16, bf16"),
        ("run --threads 0", "--threads"),
        ("run absent.bin", "absent.bin"),
        ("run cut.bin", "truncated"),
        ("run scan.bin --voxel-size 0", "must be positive"),
        ("run scan.bin --voxel-size 1,2", "X,Y,Z"),
        ("run scan.bin --voxel-size 1", "cannot run on the grid [5, 80, 70]"),
        ("run scan.bin --range 0,0,0", "XMIN"),
        ("run scan.bin --range 9,9,9,0,0,0 --origin 5,5,5", "[9.0, 9.0, 9.0, 0.0, 0.0, 0.0]"),
        ("run scan.bin --range 0,0,0,nan,1,1", "NaN"),
        ("bench line.npy --channels 0", "--channels"),
        ("bench line.npy --channels 2000000", "1048576"),
        ("bench line.npy --kernel 33", "32768 offsets"),
        ("bench line.npy --kernel 0", "kernel size"),
        ("bench line.npy --voxel-size 1", "voxels already"),
        ("bench line.npy --bandwidth 0", "positive"),
        ("bench line.npy --solver fast --peak-tflops 1 --bandwidth 1", "pair_gemm_portable"),
        ("bench scan.bin --range 50,50,0,60,60,4", "no voxels"),
        ("conform nonesuch", "--list"),
        ("bench line.npy --device cpu,cpu", "only `run` takes several"),
    ];
    for (arguments, cause) in mistakes {
        assert_fails(&mut folder.command(arguments), cause);
    }
    assert_fails(folder.command("run").env("SPARSEFOLD_THREADS", "many"), "SPARSEFOLD_THREADS");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux enforces a limit on address space")]
fn exhausted_memory_is_an_error() {
    let folder = Folder::new();
    let limited = |arguments: &str| {
        let mut shell = folder.program("sh");
        shell.args(["-c", &format!("ulimit -v 120000 && exec \"$0\" {arguments} --threads 1"), BINARY]);
        shell
    };
    assert_fails(&mut limited("run --network unet"), "out of memory on cpu");
    assert_fails(
        &mut limited(&format!("bench line.npy --channels 4096 {GIVEN_RATES}")),
        "out of memory on cpu",
    );
}

#[test]
fn a_closed_pipe_ends_cleanly() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let output = Folder::new().command("run line.npy --network unet").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs /dev/full")]
fn a_full_disk_is_an_error() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    assert_fails(Folder::new().command("run scan.bin").stdout(full), "could not write");
}
