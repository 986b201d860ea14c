//! Which kernels can compute a problem, and which is likely to be the fastest.

use sparsefold_core::{DType, Footprint, Pass, Plan, Problem, Result, Solvers, Tiling, invalid};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    blocks::Strips,
    kernels::{
        self, InstructionSet, Kernel,
        packed::{self, PackedKernel, Packing},
    },
    pairs::BLOCK_ROWS,
};

/// What runs a plan in `f32` arithmetic. It is always one that the processor supports.
#[derive(Clone, Copy)]
pub enum Solver {
    /// A small matrix product for each list of pairs.
    Gemm(&'static InstructionSet, &'static Kernel),
    /// One channel a group, with vectors across the groups.
    Depthwise(&'static InstructionSet),
}

impl Solver {
    pub fn of(problem: &Problem, plan: Plan) -> Result<Self> {
        let found = candidates(problem).into_iter().find(|candidate| candidate.0 == plan);
        Ok(found.ok_or_else(|| invalid!("the CPU has no plan {plan} for {problem:?}"))?.1)
    }
}

/// What runs the plan, if it multiplies packed factors. The processor supports it too.
pub fn packed_solver(problem: &Problem, plan: Plan) -> Option<(&'static PackedKernel, Packing)> {
    packed_candidates(problem).into_iter().find(|candidate| candidate.0 == plan).map(|(_, solver)| solver)
}

pub fn plans(problem: &Problem) -> Vec<Plan> {
    let (first, last): (Vec<_>, _) =
        packed_candidates(problem).into_iter().partition(|(_, (_, packing))| packing.beats_widening());
    let [first, last] = [first, last].map(|packed| packed.into_iter().map(|(plan, _)| plan));
    first.chain(candidates(problem).into_iter().map(|(plan, _)| plan)).chain(last).collect()
}

pub fn footprint(problem: &Problem, plan: Plan) -> Footprint {
    let blocks = if problem.pass == Pass::WeightGradient {
        problem.offsets
    } else {
        problem.rows.div_ceil(BLOCK_ROWS)
    };
    let family = if plan.solver.ends_with("_portable") { Solvers::PORTABLE } else { Solvers::MATRIX_UNIT };
    Footprint { family, threads: 1, blocks, shared_percent: 0, channels: problem.channels }
}

pub fn revision(plans: &[Plan]) -> u64 {
    let mut hash = Xxh3::new();
    hash.update(include_bytes!("../../kernels/tile.rs"));
    hash.update(include_bytes!("../../kernels/vector.rs"));
    hash.update(include_bytes!("../../kernels/masked/x86.rs"));
    hash.update(include_bytes!("../../kernels/packed.rs"));
    hash.update(include_bytes!("../../kernels/amx.rs"));
    plans.iter().for_each(|plan| hash.update(plan.to_string().as_bytes()));
    hash.digest()
}

fn plan(solver: &'static str, width: usize, [rows, columns]: [usize; 2]) -> Plan {
    Plan::new(solver, Tiling::new([BLOCK_ROWS as u32, width as u32], [rows as u32, columns as u32], 1, 1))
}

/// The plan that covers `columns` with register tiles in the fewest equal strips.
fn gemm_plan(solver: &'static str, columns: usize, tile: [usize; 2]) -> Plan {
    let tiles = columns.div_ceil(tile[1]);
    let strips = tiles.div_ceil(Strips::WIDEST / tile[1]);
    plan(solver, tiles.div_ceil(strips) * tile[1], tile)
}

fn candidates(problem: &Problem) -> Vec<(Plan, Solver)> {
    let channels = problem.channels;
    let mut candidates = Vec::new();
    if problem.dtype == DType::I8 {
        return candidates;
    }
    if channels.input == 1 && channels.output == 1 {
        let width = Strips::plain(channels.groups).width;
        let depthwise = |set: &'static InstructionSet| {
            (plan(set.depthwise_solver, width, [1, set.lanes]), Solver::Depthwise(set))
        };
        candidates.extend(kernels::supported().map(depthwise));
    }
    let columns = if problem.pass == Pass::WeightGradient { channels.input } else { channels.output }.max(1);
    for set in kernels::supported() {
        let mut kernels: Vec<_> = set.kernels.iter().collect();
        kernels.sort_by_key(|kernel| cost(kernel.columns, set.lanes, columns));
        candidates.extend(kernels.into_iter().map(|kernel| {
            (gemm_plan(set.gemm_solver, columns, [kernel.rows, kernel.columns]), Solver::Gemm(set, kernel))
        }));
    }
    candidates
}

fn packed_candidates(problem: &Problem) -> Vec<(Plan, (&'static PackedKernel, Packing))> {
    let (columns, mut candidates) = (problem.channels.output.max(1), Vec::new());
    // Only the forward pass reduces along the weight's last axis.
    if problem.pass != Pass::Forward {
        return candidates;
    }
    for set in packed::supported(problem.dtype, problem.channels) {
        let mut kernels: Vec<_> = set.kernels.iter().collect();
        kernels.sort_by_key(|kernel| cost(kernel.columns, set.lanes, columns));
        candidates.extend(kernels.into_iter().map(|kernel| {
            (gemm_plan(set.solver, columns, [kernel.rows, kernel.columns]), (kernel, set.packing))
        }));
    }
    candidates
}

/// The time for one row and step, in proportion. A tile of one vector waits for its loads.
fn cost(width: usize, lanes: usize, columns: usize) -> usize {
    columns.div_ceil(width).saturating_mul((2 * width / lanes).max(3))
}
