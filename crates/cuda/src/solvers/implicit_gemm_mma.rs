//! The forward pass and the input gradient with `mma.sync`.

use sparsefold_core::{Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel, common};
use sparsefold_kernels_cuda as text;

use super::{
    Mma,
    implicit_gemm::{Weights, tiling, waves},
    tile_width,
};

static SOURCE: Source = Source {
    name: "implicit_gemm_mma",
    parts: &[
        common::ELEMENT_H,
        common::LINKS_H,
        common::CHAIN_H,
        common::CONVOLUTION_H,
        text::PTX,
        text::IMPLICIT_GEMM,
        text::IMPLICIT_GEMM_MMA,
    ],
};

#[derive(Debug)]
pub(super) struct ImplicitGemmMma(pub(super) Mma);

impl Solver for ImplicitGemmMma {
    fn name(&self) -> &'static str {
        SOURCE.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        if problem.pass == Pass::WeightGradient || !self.0.takes(problem) {
            return Vec::new();
        }
        let columns = tile_width(problem.channels.output, &[16, 32, 64, 96, 128]);
        // Each is a block's rows and a warp's tile.
        let mut shapes = match columns {
            ..=32 => vec![(64, [16, columns]), (128, [32, columns]), (64, [32, columns])],
            64 => vec![(128, [32, 64]), (64, [32, 32]), (64, [32, 64])],
            _ => vec![(128, [64, columns / 2]), (64, [32, columns / 2]), (128, [32, columns / 2])],
        };
        if waves(target, problem, [128, columns]) < 2.0 {
            shapes.sort_by_key(|&(rows, _)| rows);
        }
        let shaped =
            |(rows, register)| [2, 3].map(|stages| tiling(problem, [rows, columns], register, stages));
        Weights::Dense.fitting(target, problem, shapes.into_iter().flat_map(shaped))
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        Weights::Dense.kernel(&SOURCE, problem, tiling, 32)
    }
}
