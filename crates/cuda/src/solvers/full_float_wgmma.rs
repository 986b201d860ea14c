//! The forward pass and the input gradient of `f32` at full accuracy on Hopper.

use sparsefold_core::{Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};

use super::{
    has_full_floats,
    implicit_gemm::{Weights, split, splits, tiling, waves},
    tile_width,
};

const SOURCE: Source = super::source("full_float_wgmma");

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
        // Small work-groups do best: one's products fill the time in which another splits and adds.
        let outputs = problem.channels.output;
        let mut widths = [3, 2, 4].map(|count| tile_width(outputs, &[32, 64, 96, 128][..count]));
        widths[..2].sort_by_key(|&width| outputs.next_multiple_of(width as usize));
        let shape = |rows, columns, stages| tiling(problem, [rows, columns], [64, columns], stages);
        let small = shape(64, widths[0], 2);
        let wanted = match waves(target, problem, small.block) {
            ..=0.5 => 8,
            ..=1.0 => 4,
            ..=2.0 => 2,
            ..=4.0 if inputs > 32 => 2,
            _ => 1,
        };
        let default = split(small, 1 << wanted.min(problem.offsets / 3).max(1).ilog2());
        let whole = widths.into_iter().flat_map(|columns| {
            [(64, 2), (128, 2), (128, 3)].map(|(rows, stages)| shape(rows, columns, stages))
        });
        let tilings = [default].into_iter().chain(whole).chain(splits(target, problem, small));
        Weights::InParts.fitting(target, problem, tilings)
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        Weights::InParts.kernel(SOURCE, problem, tiling, 128)
    }
}
