//! Loads the real ROCm, and builds every kernel with its hipRTC. No GPU is needed.
//!
//! Without ROCm the trials are ignored, unless `SPARSEFOLD_ROCM` names one. So are those of an architecture
//! that is newer than the ROCm.

use std::collections::HashSet;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use sparsefold_core::{Channels, DType, Error, Pass, Problem};
use sparsefold_gpu::{Compiler, Discover, Entry, Program, catalog};
use sparsefold_hip::{Hip, HipCompiler, Resources};

/// Each target, with its wave size and matrix instruction.
const TARGETS: [(&str, u32, Option<&str>); 7] = [
    ("gfx906", 64, None),
    ("gfx90a:sramecc+:xnack-", 64, Some("mfma")),
    ("gfx942", 64, Some("mfma")),
    ("gfx950", 64, Some("mfma")),
    ("gfx1030", 32, None),
    ("gfx1100", 32, Some("wmma")),
    ("gfx1201", 32, Some("wmma")),
];

/// These share their source with one of the above, so each builds only one kernel of each solver.
const RELATIVES: [(&str, u32, Option<&str>); 7] = [
    ("gfx908", 64, Some("mfma")),
    ("gfx1101", 32, Some("wmma")),
    ("gfx1102", 32, Some("wmma")),
    ("gfx1103", 32, Some("wmma")),
    ("gfx1150", 32, Some("wmma")),
    ("gfx1151", 32, Some("wmma")),
    ("gfx1200", 32, Some("wmma")),
];

/// Compiles a program, which must give no warning and keep all its values in registers.
fn build(compiler: &HipCompiler, program: &Program) -> Result<Vec<Resources>, Failed> {
    let binary = program.compile(compiler)?;
    let kernels = compiler.resources(&binary)?;
    assert!(!kernels.is_empty() && !binary.log.contains("warning"), "{program}:\n{}", binary.log);
    // A scalar spill goes to a lane of a vector register, which only a matrix kernel cannot spare.
    let spills = |kernel: &&Resources| {
        kernel.vector_spills + kernel.scratch_bytes > 0
            || (kernel.matrix_instructions > 0 && kernel.scalar_spills > 0)
    };
    match kernels.iter().find(spills) {
        Some(kernel) => Err(format!("{program} spills: {kernel:?}").into()),
        None => Ok(kernels),
    }
}

/// Builds the catalog's entries that are `chosen`, and reports every program that fails.
fn build_catalog(
    compiler: &HipCompiler,
    wave_size: u32,
    instruction: Option<&str>,
    mut chosen: impl FnMut(&Entry) -> bool,
) -> Result<(), Failed> {
    let entries = catalog(compiler.target())?;
    let uses =
        |solver: &str| entries.iter().any(|entry| entry.plan.is_some_and(|plan| plan.solver == solver));
    for suffix in instruction.into_iter().chain(["fma"]) {
        assert!(uses(&format!("implicit_gemm_{suffix}")) && uses(&format!("pair_gemm_{suffix}")));
    }
    let check = |entry: &Entry| {
        let is_matrix = entry.plan.zip(instruction).is_some_and(|(plan, name)| plan.solver.ends_with(name));
        for kernel in build(compiler, &entry.program)? {
            let found = (kernel.wave_size, kernel.matrix_instructions > 0);
            assert_eq!(found, (wave_size, is_matrix), "{}: {kernel:?}", entry.program);
        }
        Ok::<_, Failed>(())
    };
    let failures = entries.iter().filter(|entry| chosen(entry)).filter_map(|entry| check(entry).err());
    let failures = Vec::from_iter(failures.map(|failure| failure.message().unwrap_or_default().to_owned()));
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}

/// The tilings that need the most registers, which the catalog lacks since they are not defaults.
fn build_widest_tilings(compiler: &HipCompiler) -> Result<(), Failed> {
    let target = compiler.target();
    for (pass, solver) in [Pass::Forward, Pass::WeightGradient].into_iter().zip(&target.solvers) {
        let channels = Channels { groups: 1, input: 128, output: 128 };
        let problem = Problem {
            pass,
            dtype: DType::BF16,
            tf32: false,
            two_of_four: false,
            channels,
            offsets: 125,
            rows: 1 << 18,
        };
        for tiling in solver.tilings(target, &problem) {
            let kernel = &build(compiler, &solver.kernel(target, &problem, tiling).program)?[0];
            assert!(kernel.matrix_instructions > 0, "{tiling}");
        }
    }
    Ok(())
}

fn every_symbol_resolves() -> Result<(), Failed> {
    match Hip::enumerate() {
        Ok(devices) => assert!(devices[0].architecture.starts_with("gfx")),
        Err(error) => assert!(error.to_string().contains("finds no GPU"), "{error}"),
    }
    Ok(())
}

fn unknown_targets_are_refused() -> Result<(), Failed> {
    let features = ["gfx1100:xnack+", "gfx942:xnack", "gfx942:xnack+:xnack-", "gfx942:", "gfx942:wide+"];
    for target in ["gfx9999", "", "sm_90", "gfx11-generic", "gfx942 -O0"].into_iter().chain(features) {
        let message = HipCompiler::offline(target).err().ok_or(target)?.to_string();
        assert!(message.contains(&format!("{target:?}")) && message.contains("gfx90a"), "{message}");
    }
    Ok(())
}

fn features_and_versions_reach_the_binary() -> Result<(), Failed> {
    let compile = |compiler: &HipCompiler| compiler.compile("probe", "__global__ void probe() {}");
    let (on, off) = (HipCompiler::offline("gfx90a:xnack+")?, HipCompiler::offline("gfx90a:xnack-")?);
    assert_ne!(on.fingerprint(), off.fingerprint());
    for (compiler, target) in [(&on, "gfx90a:xnack+"), (&off, "gfx90a:xnack-")] {
        let code = compile(compiler)?.code;
        assert!(String::from_utf8_lossy(&code).contains(target));
        // An ELF header's ABI version is two less than the code object's.
        assert!(compiler.fingerprint().contains(&format!("-mcode-object-version={}", code[8] + 2)));
    }
    Ok(())
}

fn faults_are_reported() -> Result<(), Failed> {
    let compiler = HipCompiler::offline("gfx90a")?;
    let compile = |text| compiler.compile("probe", text);
    assert!(matches!(compile("misspelt x;"), Err(Error::Compile { log, .. }) if log.contains("misspelt")));
    let mut spilling = compile(
        r#"extern "C" __global__ __launch_bounds__(1024) void probe(volatile float* data) {
            float kept[300];
            _Pragma("unroll") for (int i = 0; i < 300; i++) kept[i] = data[threadIdx.x];
            _Pragma("unroll") for (int i = 0; i < 300; i++) data[threadIdx.x] = kept[i];
        }"#,
    )?;
    let kernel = &compiler.resources(&spilling)?[0];
    assert!(kernel.vector_spills > 0 && kernel.scratch_bytes > 0, "{kernel:?}");
    spilling.code.truncate(100);
    assert!(compiler.resources(&spilling).is_err());
    Ok(())
}

fn on_target(
    name: &str,
    target: &'static str,
    test: impl FnOnce(&HipCompiler) -> Result<(), Failed> + Send + 'static,
) -> Trial {
    Trial::ignorable_test(format!("{name}/{target}"), move || match HipCompiler::offline(target) {
        Err(Error::Invalid(reason)) if reason.contains("newer ROCm") => {
            Ok(Completion::ignored_with("this ROCm is too old for it"))
        }
        compiler => test(&compiler?).map(|()| Completion::Completed),
    })
}

fn main() {
    let mut trials = vec![
        Trial::test("library/every-symbol-resolves", every_symbol_resolves),
        Trial::test("library/unknown-targets-are-refused", unknown_targets_are_refused),
        Trial::test("library/features-and-versions-reach-the-binary", features_and_versions_reach_the_binary),
        Trial::test("library/faults-are-reported", faults_are_reported),
    ];
    for (target, wave_size, instruction) in TARGETS {
        trials.extend([
            on_target("shared", target, move |compiler| {
                build_catalog(compiler, wave_size, instruction, |entry| entry.plan.is_none())
            }),
            on_target("solvers", target, move |compiler| {
                build_catalog(compiler, wave_size, instruction, |entry| entry.plan.is_some())
            }),
        ]);
        trials.extend(instruction.map(|_| on_target("tilings", target, build_widest_tilings)));
    }
    for (target, wave_size, instruction) in RELATIVES {
        trials.push(on_target("sample", target, move |compiler| {
            let mut solvers = HashSet::new();
            build_catalog(compiler, wave_size, instruction, |entry| {
                entry.plan.is_some_and(|plan| solvers.insert(plan.solver))
            })
        }));
    }
    let absent = std::env::var_os("SPARSEFOLD_ROCM").is_none() && HipCompiler::offline("gfx90a").is_err();
    let trials = trials.into_iter().map(|trial| trial.with_ignored_flag(absent));
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}
