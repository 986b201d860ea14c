//! The forward pass and the input gradient of narrow layers, gathered straight into registers.

use sparsefold_core::{Channels, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel, common};
use sparsefold_kernels_cuda as text;

use super::{Mma, tile_width};

static SOURCE: Source = Source {
    name: "register_gemm_mma",
    parts: &[
        common::ELEMENT_H,
        common::LINKS_H,
        common::CHAIN_H,
        common::CONVOLUTION_H,
        text::PTX,
        text::REGISTER_GEMM_MMA,
    ],
};

#[derive(Debug)]
pub(super) struct RegisterGemmMma(pub(super) Mma);

/// The bytes of the weight that a work-group keeps.
fn shared_bytes(problem: &Problem, tiling: &Tiling) -> usize {
    2 * problem.offsets * (tiling.depth * tiling.block[1]) as usize
}

impl Solver for RegisterGemmMma {
    fn name(&self) -> &'static str {
        SOURCE.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        let Channels { input, output, .. } = problem.channels;
        let is_narrow = input <= 32 && output <= 32 && problem.dtype.size() == 2;
        if problem.pass == Pass::WeightGradient || !is_narrow || !self.0.takes(problem) {
            return Vec::new();
        }
        let (depth, columns) = (tile_width(input, &[16, 32]), tile_width(output, &[16, 32]));
        let stages = if depth == 16 { [4, 3, 2] } else { [2, 1, 3] };
        let tilings = stages.map(|stages| Tiling::new([256, columns], [32, columns], depth, stages));
        tilings
            .into_iter()
            .filter(|tiling| shared_bytes(problem, tiling) <= target.shared_bytes as usize)
            .collect()
    }

    fn kernel(&self, target: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        let kernel = TiledKernel::new(&SOURCE, problem, tiling, 16, 32 * tiling.register_tiles());
        let shared_bytes = shared_bytes(problem, &tiling) as u32;
        let registers = 36 + tiling.block[1] + tiling.stages * (tiling.depth + 8) / 2;
        let resident_groups = (256 / registers).min(target.shared_bytes / (shared_bytes + 1024)).max(1);
        let program = kernel.program.define("RESIDENT", resident_groups);
        TiledKernel { program, shared_bytes, resident_groups, is_persistent: true, ..kernel }
    }
}
