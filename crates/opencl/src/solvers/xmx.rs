//! All three passes in `f16` and `bf16`, on the matrix units.

use sparsefold_core::{DType, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};
use sparsefold_kernels_cl::FILES;

use super::block_extent;

const IMPLICIT_GEMM: Source = Source::new("implicit_gemm_xmx", FILES);

const PAIR_GEMM: Source = Source::new("pair_gemm_xmx", FILES);

/// The channels that a sub-group covers with left operands, which are 8 high: at most four of them.
fn left_extent(channels: usize) -> u32 {
    channels.next_multiple_of(8).min(32) as u32
}

/// The forward pass and the input gradient.
#[derive(Debug)]
pub(super) struct ImplicitGemm<const LANES: u32>;

impl<const LANES: u32> Solver for ImplicitGemm<LANES> {
    fn name(&self) -> &'static str {
        IMPLICIT_GEMM.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        if !matches!(problem.dtype, DType::F16 | DType::BF16) || problem.pass == Pass::WeightGradient {
            return Vec::new();
        }
        let (inputs, outputs) = (problem.channels.input, problem.channels.output);
        let depth = if inputs.next_multiple_of(16).is_multiple_of(32) { 32 } else { 16 };
        let register = [2 * LANES, left_extent(outputs)];
        let mut tilings =
            [128, 64].map(|rows| Tiling::new([rows, block_extent(outputs, register[1])], register, depth, 2));
        if problem.rows < 1024 * target.compute_units as usize {
            tilings.reverse();
        }
        tilings.into()
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        super::kernel(IMPLICIT_GEMM, problem, tiling, tiling.depth, LANES)
    }
}

/// The weight gradient.
#[derive(Debug)]
pub(super) struct PairGemm<const LANES: u32>;

impl<const LANES: u32> Solver for PairGemm<LANES> {
    fn name(&self) -> &'static str {
        PAIR_GEMM.name
    }

    fn tilings(&self, _: &Target, problem: &Problem) -> Vec<Tiling> {
        if !matches!(problem.dtype, DType::F16 | DType::BF16) || problem.pass != Pass::WeightGradient {
            return Vec::new();
        }
        let (inputs, outputs) = (problem.channels.input, problem.channels.output);
        let register = [left_extent(outputs), if inputs <= LANES as usize { LANES } else { 2 * LANES }];
        vec![Tiling::new(
            [block_extent(outputs, register[0]), block_extent(inputs, register[1])],
            register,
            32,
            2,
        )]
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        super::kernel(PAIR_GEMM, problem, tiling, 8, LANES)
    }
}
