//! The forward pass and the input gradient with `mma.sync`.

use sparsefold_core::{Channels, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};

use super::{
    Mma, has_full_floats,
    implicit_gemm::{Weights, splits, tiling, waves},
    tile_width, with_float_parts,
};

const SOURCE: Source = super::source("implicit_gemm_mma");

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
            ..=32 => [(128, [32, columns]), (64, [16, columns]), (64, [32, columns])],
            64 if has_full_floats(problem) => [(64, [32, 32]), (128, [32, 32]), (128, [32, 64])],
            64 => [(128, [32, 64]), (64, [32, 32]), (64, [32, 64])],
            // Full floats take two sums for each result.
            _ if has_full_floats(problem) => {
                [(64, [32, columns / 2]), (128, [32, columns / 2]), (64, [16, columns])]
            }
            _ => [(128, [64, columns / 2]), (64, [32, columns / 2]), (128, [32, columns / 2])],
        };
        if waves(target, problem, [128, columns]) < 2.0 {
            shapes.sort_by_key(|&(rows, _)| rows);
        }
        let shaped =
            |(rows, register)| [2, 3].map(|stages| tiling(problem, [rows, columns], register, stages));
        // On Hopper only full floats rely on this kernel for small layers.
        let splits_tiles = self.0 == Mma::Hopper && has_full_floats(problem);
        let clustered = splits(target, problem, shaped(shapes[0])[0]).filter(|_| splits_tiles);
        Weights::Dense.fitting(target, problem, clustered.chain(shapes.into_iter().flat_map(shaped)))
    }

    /// wgmma's rows come in 64s and must all be read from shared memory, which gains nothing on so few columns.
    fn leads(&self, target: &Target, problem: &Problem) -> bool {
        let Channels { groups, input, output } = problem.channels;
        let is_narrow = groups == 1 && input <= 32 && output <= 32 && (9..=32).contains(&problem.offsets);
        is_narrow && problem.dtype.size() == 2 && waves(target, problem, [128, 32]) >= 6.0
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        with_float_parts(Weights::Dense.kernel(SOURCE, problem, tiling, 32), problem)
    }
}
