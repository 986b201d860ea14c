//! The solvers that run on every GPU, and their place among a vendor's.

mod depthwise;
mod direct;
mod fma;
mod solver;

use sparsefold_core::{DType, Footprint, Pass, Plan, Problem, Result, Solvers, Splits, invalid};

pub use self::solver::{Solver, TiledKernel};
use crate::{Target, geometry::map::is_sortable};

/// All of a target's solvers, best first. Two lead because they apply only where tiles are no use.
pub(crate) fn of(target: &Target) -> impl Iterator<Item = &'static dyn Solver> {
    let first: [&dyn Solver; 2] = [&depthwise::Depthwise, &direct::Direct];
    let last: [&dyn Solver; 2] = [&fma::ImplicitGemm, &fma::PairGemm];
    let (before, after) =
        target.solvers.split_at(if target.prefers_portable { 0 } else { target.solvers.len() });
    first.into_iter().chain(before.iter().copied()).chain(last).chain(after.iter().copied())
}

pub(crate) fn plans(target: &Target, problem: &Problem) -> Vec<Plan> {
    let plans_of = |solver: &'static dyn Solver| {
        solver.tilings(target, problem).into_iter().map(|tiling| Plan::new(solver.name(), tiling))
    };
    let leads = |solver: &&dyn Solver| !target.prefers_portable && solver.leads(target, problem);
    let (leaders, others): (Vec<_>, Vec<_>) = of(target).partition(leads);
    leaders.into_iter().chain(others).flat_map(plans_of).collect()
}

pub(crate) fn variants(problem: &Problem, plan: Plan) -> Vec<Plan> {
    let variant = |split_k, sort_rows| {
        let mut variant = plan;
        (variant.split_k, variant.sort_rows) = (split_k, sort_rows);
        variant
    };
    match problem.pass {
        _ if plan.is_blas() => Vec::new(),
        Pass::WeightGradient => (1..=Splits::MOST).map(|parts| variant(Some(parts), None)).collect(),
        _ if is_sortable(problem) => [false, true].map(|sorted| variant(None, Some(sorted))).into(),
        _ => Vec::new(),
    }
}

pub(crate) fn kernel(target: &Target, problem: &Problem, plan: &Plan) -> Result<TiledKernel> {
    let solver = of(target).find(|solver| solver.name() == plan.solver);
    let solver =
        solver.ok_or_else(|| invalid!("{} has no solver named {}", target.architecture, plan.solver))?;
    Ok(solver.kernel(target, problem, plan.tiling))
}

pub(crate) fn footprint(target: &Target, problem: &Problem, plan: &Plan) -> Result<Footprint> {
    let TiledKernel { channels, channel_tiles, threads, shared_bytes, declared_bytes, .. } =
        kernel(target, problem, plan)?;
    let portable = target.solvers.iter().all(|solver| solver.name() != plan.solver);
    let (tiling, [rows, columns]) = (plan.tiling, plan.tiling.block);
    let tiles = if problem.pass == Pass::WeightGradient {
        problem.offsets
    } else {
        problem.rows.div_ceil(rows as usize)
    };
    // A kernel that declares its shared memory itself is otherwise taken to buffer its operands and no more.
    let widens = portable && problem.dtype != DType::I8;
    let element = if widens { size_of::<f32>() } else { problem.dtype.size() } as u32;
    let bytes = if shared_bytes > 0 {
        shared_bytes
    } else {
        declared_bytes.unwrap_or(tiling.stages * tiling.depth * (rows + columns) * element)
    };
    let shared_percent = (100 * bytes).div_ceil(target.shared_bytes.max(1));
    let family = if portable { Solvers::PORTABLE } else { Solvers::MATRIX_UNIT };
    Ok(Footprint { family, threads, blocks: tiles.saturating_mul(channel_tiles), shared_percent, channels })
}

#[cfg(test)]
mod tests {
    use sparsefold_core::Tiling;

    use super::*;

    #[derive(Debug)]
    struct Vendor;

    impl Solver for Vendor {
        fn name(&self) -> &'static str {
            "vendor"
        }

        fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
            fma::ImplicitGemm.tilings(target, problem)
        }

        fn leads(&self, _: &Target, _: &Problem) -> bool {
            true
        }

        fn kernel(&self, target: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
            fma::ImplicitGemm.kernel(target, problem, tiling)
        }
    }

    #[test]
    fn emulated_matrix_instructions_come_last_and_stay_on_offer() {
        let ends = |prefers_portable| {
            let target =
                Target { prefers_portable, ..Target::new("", 20, 64 << 10).with_solvers(vec![&Vendor]) };
            let plans = plans(&target, &"forward/f16/g1/c32x32/k27/r65536".parse().unwrap());
            [plans[0].solver, plans[plans.len() - 1].solver]
        };
        assert_eq!(ends(false), ["vendor", "implicit_gemm_fma"]);
        assert_eq!(ends(true), ["implicit_gemm_fma", "vendor"]);
    }
}
