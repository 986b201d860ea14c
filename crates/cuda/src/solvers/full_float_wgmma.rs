//! The forward pass and the input gradient of `f32` at full accuracy on Hopper.

use sparsefold_core::{Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};

use super::{
    has_full_floats,
    implicit_gemm::{Weights, splits, tiling, waves},
    tile_width,
};

static SOURCE: Source = source!(implicit_gemm, "full_float_wgmma", WGMMA, FULL_FLOAT_WGMMA);

#[derive(Debug)]
pub(super) struct FullFloatWgmma;

impl Solver for FullFloatWgmma {
    fn name(&self) -> &'static str {
        SOURCE.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        // Rows are padded to whole steps, and past a third that costs more than this kernel gains.
        let inputs = problem.channels.input;
        let is_snug = 3 * inputs.next_multiple_of(32) <= 4 * inputs;
        if problem.pass == Pass::WeightGradient || !has_full_floats(problem) || !is_snug {
            return Vec::new();
        }
        let [wide, narrow] =
            [4, 2].map(|count| tile_width(problem.channels.output, &[32, 64, 96, 128][..count]));
        let mut blocks = [[64, wide], [128, narrow], [64, narrow], [128, wide]];
        if wide == 128 && waves(target, problem, [128, narrow]) >= 4.0 {
            blocks.swap(0, 1);
        }
        let shaped = |block: [u32; 2], stages| tiling(problem, block, [64, block[1]], stages);
        let clustered = [wide, narrow].map(|columns| splits(target, problem, shaped([64, columns], 2)));
        let [likely, others] = clustered;
        let whole = blocks.into_iter().flat_map(|block| [2, 3].map(|stages| shaped(block, stages)));
        Weights::InParts.fitting(target, problem, likely.chain(whole).chain(others))
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        Weights::InParts.kernel(&SOURCE, problem, tiling, 128)
    }
}
