//! Builds every kernel for each Intel family with `ocloc`. No GPU is needed.
//!
//! Without an `ocloc` that knows a family its trial is ignored. `--include-ignored` makes that a failure.

use libtest_mimic::{Arguments, Failed, Trial};
use sparsefold_gpu::{Compiler, Program, Target, Usage, catalog};
use sparsefold_opencl::Ocloc;

/// One program for each kind of XMX tiling, since the catalog has only the defaults.
fn other_tilings(target: &Target) -> Result<Vec<Program>, Failed> {
    let mut programs = Vec::new();
    for (pass, solver) in ["forward", "weight-gradient"].into_iter().zip(&target.solvers) {
        let problem = format!("{pass}/f16/g1/c128x128/k27/r4096").parse()?;
        let mut tilings = solver.tilings(target, &problem);
        tilings.dedup_by_key(|tiling| (tiling.register, tiling.depth, tiling.stages));
        programs.extend(tilings.into_iter().map(|tiling| solver.kernel(target, &problem, tiling).program));
    }
    Ok(programs)
}

fn build(family: &str) -> Result<(), Failed> {
    let compiler = Ocloc::offline(family)?;
    let entries = catalog(compiler.target())?;
    for solver in ["implicit_gemm_xmx", "pair_gemm_xmx", "implicit_gemm_sub_group"] {
        assert!(entries.iter().any(|entry| entry.program.name() == solver), "{solver} is not built");
    }
    let mut faults = Vec::new();
    let programs = entries.into_iter().map(|entry| entry.program).chain(other_tilings(compiler.target())?);
    for program in programs {
        let binary = program.compile(&compiler)?;
        let kernels = compiler.usage(&binary)?;
        let is_as_meant = |usage: &Usage| {
            usage.registers > 0
                && usage.spilled_bytes == 0
                && usage.matrix_instructions == program.name().ends_with("xmx")
        };
        if kernels.is_empty() || !kernels.iter().all(is_as_meant) {
            faults.push(format!("{program}: {kernels:?}\n{}", binary.log));
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n").into()) }
}

fn main() {
    let trial = |family| {
        Trial::test(family, move || build(family)).with_ignored_flag(Ocloc::offline(family).is_err())
    };
    libtest_mimic::run(&Arguments::from_args(), ["dg2", "pvc", "bmg"].map(trial).into()).exit();
}
