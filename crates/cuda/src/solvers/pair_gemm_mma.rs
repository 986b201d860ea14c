//! The weight gradient with `mma.sync`.

use sparsefold_core::{Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};

use super::{Mma, has_full_floats, tile_width, with_float_parts};

const SOURCE: Source = super::source("pair_gemm_mma");

#[derive(Debug)]
pub(super) struct PairGemmMma(pub(super) Mma);

fn shared_bytes(problem: &Problem, tiling: &Tiling) -> u32 {
    let line = (tiling.block[0] + tiling.block[1]) * problem.dtype.size() as u32;
    tiling.stages * tiling.depth * line + 4
}

impl Solver for PairGemmMma {
    fn name(&self) -> &'static str {
        SOURCE.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        if problem.pass != Pass::WeightGradient || !self.0.takes(problem) {
            return Vec::new();
        }
        let block = [problem.channels.output, problem.channels.input]
            .map(|channels| tile_width(channels, &[16, 32, 64, 96, 128]));
        let halved = block.map(|width| (width / 2).max(16));
        let mut registers = vec![halved];
        registers.extend((block == [128, 128]).then_some([64, 32]));
        // Full floats take two sums for each result.
        if has_full_floats(problem) && halved[0] * halved[1] > 48 * 48 {
            registers = vec![if halved[0] == 64 { [32, halved[1]] } else { [halved[0], 32] }];
        }
        registers.extend((block[0] * block[1] <= 64 * 32 && halved != block).then_some(block));
        let mut pipelines = [(64, 3), (32, 4), (64, 2), (32, 3), (32, 2)];
        // Short turns leave room for a second work-group, whose products fill the gaps in the first's.
        if has_full_floats(problem) {
            pipelines.swap(0, 3);
        }
        let tilings = registers.into_iter().flat_map(|register| {
            pipelines.map(|(depth, stages)| Tiling::new(block, register, depth, stages))
        });
        tilings.filter(|tiling| shared_bytes(problem, tiling) <= target.shared_bytes).collect()
    }

    fn kernel(&self, target: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        with_float_parts(kernel(SOURCE, target, problem, tiling, 32, shared_bytes(problem, &tiling)), problem)
    }
}

/// `own_threads` hold one register tile.
pub(super) fn kernel(
    source: Source,
    target: &Target,
    problem: &Problem,
    tiling: Tiling,
    own_threads: u32,
    shared_bytes: u32,
) -> TiledKernel {
    let threads = own_threads * tiling.register_tiles();
    let sums =
        tiling.register[0] * tiling.register[1] / own_threads * (1 + u32::from(has_full_floats(problem)));
    let registers = sums + if own_threads == 32 { 80 } else { 48 };
    let resident_groups =
        (target.shared_bytes / (shared_bytes + 1024)).min(65536 / (threads * registers)).max(1);
    let chunk = 16 / problem.dtype.size();
    TiledKernel { resident_groups, ..TiledKernel::new(source, problem, tiling, chunk, threads) }
        .with_shared_bytes(shared_bytes)
}
