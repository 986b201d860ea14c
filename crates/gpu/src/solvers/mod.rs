//! The solvers that run on every GPU, and their place among a vendor's.

mod direct;
mod fma;

use sparsefold_core::{Plan, Problem, Result, invalid};

use crate::{Solver, Target, TiledKernel};

/// All of a target's solvers, best first. `direct` leads because it applies only where tiles are no use.
pub(crate) fn of(target: &Target) -> impl Iterator<Item = &'static dyn Solver> {
    let first: [&dyn Solver; 1] = [&direct::Direct];
    let last: [&dyn Solver; 2] = [&fma::ImplicitGemm, &fma::PairGemm];
    first.into_iter().chain(target.solvers.iter().copied()).chain(last)
}

pub(crate) fn plans(target: &Target, problem: &Problem) -> Vec<Plan> {
    let plans_of = |solver: &'static dyn Solver| {
        solver.tilings(target, problem).into_iter().map(|tiling| Plan::new(solver.name(), tiling))
    };
    of(target).flat_map(plans_of).collect()
}

pub(crate) fn kernel(target: &Target, problem: &Problem, plan: &Plan) -> Result<TiledKernel> {
    let solver = of(target).find(|solver| solver.name() == plan.solver);
    let solver =
        solver.ok_or_else(|| invalid!("{} has no solver named {}", target.architecture, plan.solver))?;
    Ok(solver.kernel(target, problem, plan.tiling))
}
