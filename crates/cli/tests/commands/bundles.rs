//! A model's kernels, compiled ahead of time.

use std::{env, fs, path::Path};

use fastrand::Rng;
use serde_json::Value;

use super::{Folder, assert_fails};

#[test]
fn a_bundle_needs_a_file_a_gpus_architecture_and_its_own_format() {
    let folder = Folder::new();
    folder.save_model(&mut Rng::with_seed(1), |_| ());
    let mistakes = [
        ("compile --model m.safetensors --target sm_89", "--out"),
        ("compile --model m.safetensors --target bmg --out m.kernels", "its own compiler"),
        ("run scan.bin --model m.safetensors --kernels m.safetensors", "not a kernel bundle"),
        ("run scan.bin --model m.safetensors --kernels .", "not a kernel bundle"),
    ];
    mistakes.into_iter().for_each(|(arguments, cause)| assert_fails(&mut folder.command(arguments), cause));
}

#[test]
#[ignore = "it needs HIP's stand-in, as ci/hip has it"]
fn a_bundle_runs_any_scan_with_no_compiler_and_no_cache() {
    let folder = Folder::new();
    folder.save_model(&mut Rng::with_seed(3), |_| ());
    folder.save_floor(&mut Rng::with_seed(2), [0.0; 3], 9.0);
    // The card has other compute units.
    let report = folder.json("compile --model m.safetensors --target gfx942:sramecc+:xnack- --out m.kernels");
    assert_eq!(report["bytes"], fs::metadata(folder.path("m.kernels")).unwrap().len());
    assert!(!folder.path("cache").exists());

    fs::create_dir(folder.path("driver")).unwrap();
    let runtime = Path::new(&env::var_os("SPARSEFOLD_ROCM").unwrap()).join("libamdhip64.so");
    fs::copy(runtime, folder.path("driver/libamdhip64.so")).unwrap();
    let run = |arguments: &str| {
        let mut command = folder.command(&format!("run a.csv --json {arguments}"));
        command.env("SPARSEFOLD_ROCM", folder.path("driver")).env("SPARSEFOLD_CACHE_DIR", "/dev/null/cache");
        command
    };
    const BUNDLED: &str = "--model m.safetensors --kernels m.kernels";
    assert_fails(&mut run("--model m.safetensors --device hip:1"), "libhiprtc");
    for options in ["--repeat 2", "--tile-voxels 900", "--range 0,0,0,9,1,1"] {
        let output = run(&format!("{BUNDLED} --device hip:1 --verify {options}")).output().unwrap();
        let warnings = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && warnings.lines().all(|line| line.contains("outside the range")),
            "{warnings}"
        );
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(report["verification"]["passed"] == true && report["layers"][0]["origin"] == "bundle");
    }

    assert_fails(&mut run(&format!("{BUNDLED} --device hip:2")), "is for gfx942, and the device is gfx1100");
    assert_fails(&mut run(&format!("{BUNDLED} --device cpu")), "use a hip device");
    assert_fails(&mut run(&format!("{BUNDLED} --device hip:1 --dtype f16")), "in f32, and not in f16");
    folder.save_model(&mut Rng::with_seed(4), |_| ());
    assert_fails(&mut run(&format!("{BUNDLED} --device hip:1")), "another model, \"m.safetensors\"");
}
