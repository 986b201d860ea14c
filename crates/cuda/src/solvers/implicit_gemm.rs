//! What the two implicit GEMMs share on the host, as `implicit_gemm.cuh` does on the device.

use sparsefold_core::{Problem, Tiling};
use sparsefold_gpu::{Source, Target, TiledKernel};

/// A step takes this much of each row.
const STEP_BYTES: u32 = 128;

pub(super) fn tiling(problem: &Problem, block: [u32; 2], register: [u32; 2], stages: u32) -> Tiling {
    Tiling::new(block, register, STEP_BYTES / problem.dtype.size() as u32, stages)
}

fn shared_bytes(problem: &Problem, tiling: &Tiling) -> u32 {
    let [rows, columns] = tiling.block;
    let (stages, results) = (tiling.stages * (rows + columns) * STEP_BYTES, 4 * rows * (columns + 8));
    stages.max(results) + 4 * (rows + 32 + problem.offsets.min(32) as u32 * rows)
}

/// Keeps the first sight of each tiling that fits the target.
pub(super) fn fitting(
    target: &Target,
    problem: &Problem,
    tilings: impl Iterator<Item = Tiling>,
) -> Vec<Tiling> {
    let mut kept = Vec::new();
    for tiling in tilings.filter(|tiling| shared_bytes(problem, tiling) <= target.shared_bytes) {
        if !kept.contains(&tiling) {
            kept.push(tiling);
        }
    }
    kept
}

/// How many work-groups of a tiling each compute unit would get.
pub(super) fn waves(target: &Target, problem: &Problem, [rows, columns]: [u32; 2]) -> f32 {
    let column_tiles = problem.channels.groups * problem.channels.output.div_ceil(columns as usize);
    (problem.rows.div_ceil(rows as usize) * column_tiles) as f32 / target.compute_units as f32
}

/// `threads` hold one register tile.
pub(super) fn kernel(
    source: &'static Source,
    problem: &Problem,
    tiling: Tiling,
    threads: u32,
) -> TiledKernel {
    let instruction_depth = 32 / problem.dtype.size();
    let kernel =
        TiledKernel::new(source, problem, tiling, instruction_depth, threads * tiling.register_tiles());
    TiledKernel { shared_bytes: shared_bytes(problem, &tiling), ..kernel }
}
