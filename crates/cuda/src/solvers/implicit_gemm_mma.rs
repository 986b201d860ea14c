//! The forward pass and the input gradient with `mma.sync`.

use sparsefold_core::{Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel, common};
use sparsefold_kernels_cuda as text;

use super::{
    Mma, has_full_floats,
    implicit_gemm::{Weights, tiling, waves},
    tile_width, with_float_parts,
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
        let [wide, narrow] =
            [5, 3].map(|count| tile_width(problem.channels.output, &[16, 32, 64, 96, 128][..count]));
        // Full floats are bound by the matrix units, so more and smaller tiles are worth their loads.
        let is_small = waves(target, problem, [64, wide]) < if has_full_floats(problem) { 4.0 } else { 1.0 };
        let widths = if is_small { vec![narrow, wide] } else { vec![wide] };
        let shapes = widths.into_iter().flat_map(|columns| {
            // Each is a block's rows and a warp's tile.
            let mut shapes = match columns {
                ..=32 => [(64, [16, columns]), (128, [32, columns]), (64, [32, columns])],
                64 => [(128, [32, 64]), (64, [32, 32]), (64, [32, 64])],
                // The parts of full floats leave no room for the sums of a larger tile.
                _ if has_full_floats(problem) => {
                    [(64, [32, columns / 2]), (128, [32, columns / 2]), (64, [16, columns])]
                }
                _ => [(128, [64, columns / 2]), (64, [32, columns / 2]), (128, [32, columns / 2])],
            };
            if is_small || waves(target, problem, [128, columns]) < 2.0 {
                shapes.sort_by_key(|&(rows, _)| rows);
            } else if has_full_floats(problem) && columns <= 32 {
                shapes.swap(0, 1);
            }
            shapes.map(|(rows, register)| ([rows, columns], register))
        });
        let shaped = |(block, register)| [2, 3].map(|stages| tiling(problem, block, register, stages));
        Weights::Dense.fitting(target, problem, shapes.flat_map(shaped))
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        with_float_parts(Weights::Dense.kernel(&SOURCE, problem, tiling, 32), problem)
    }
}
