//! Builds every kernel for each architecture with NVRTC. No GPU is needed.
//!
//! Without NVRTC the trials are ignored, unless `SPARSEFOLD_NVRTC` names one.

use std::collections::HashSet;

use libtest_mimic::{Arguments, Failed, Trial};
use sparsefold_cuda::CudaCompiler;
use sparsefold_gpu::{Compiler, Entry, catalog};

const ARCHITECTURES: [&str; 7] = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"];

/// These share their source with one of the above, so each builds only one kernel of each solver.
const RELATIVES: [&str; 4] = ["sm_87", "sm_103", "sm_110", "sm_121"];

fn build(architecture: &str) -> Result<(), Failed> {
    let compiler = CudaCompiler::offline(architecture)?;
    let (mut entries, mut solvers) = (catalog(compiler.target())?, HashSet::new());
    if RELATIVES.contains(&architecture) {
        entries.retain(|entry| entry.plan.is_some_and(|plan| solvers.insert(plan.solver)));
    }
    let uses = |solver| entries.iter().any(|entry| entry.plan.is_some_and(|plan| plan.solver == solver));
    assert!(uses("implicit_gemm_mma") && uses("pair_gemm_mma") && uses("implicit_gemm_fma"));
    for solver in ["implicit_gemm_wgmma", "persistent_wgmma", "full_float_wgmma", "two_of_four_wgmma"] {
        assert_eq!(uses(solver), architecture == "sm_90", "{solver}");
    }
    assert_eq!(uses("two_of_four_mma"), architecture != "sm_75");
    for Entry { program, plan } in &entries {
        let binary = program.compile(&compiler)?;
        // ptxas reports a serialised wgmma as a loss of performance.
        let log = &binary.log;
        assert!(!log.contains("warning") && !log.contains("Performance Loss"), "{program}:\n{log}");
        let kernels = compiler.usage(&binary)?;
        assert!(!kernels.is_empty(), "{program}:\n{log}");
        for kernel in kernels {
            let on_matrix_units = plan.is_some_and(|plan| plan.solver.ends_with("mma"));
            assert!(kernel.registers > 0, "{program}: {kernel:?}");
            assert_eq!(kernel.matrix_instructions, on_matrix_units, "{program}");
            // Elsewhere ptxas chooses to spill a word or two where that fits another work-group.
            assert!(!on_matrix_units || kernel.spilled_bytes == 0, "{program}: {kernel:?}");
        }
    }
    Ok(())
}

fn main() {
    let absent = std::env::var_os("SPARSEFOLD_NVRTC").is_none() && CudaCompiler::offline("sm_80").is_err();
    let trial =
        |architecture| Trial::test(architecture, move || build(architecture)).with_ignored_flag(absent);
    libtest_mimic::run(
        &Arguments::from_args(),
        ARCHITECTURES.into_iter().chain(RELATIVES).map(trial).collect(),
    )
    .exit();
}
