//! The forward pass and the input gradient in `f32` arithmetic, with operands broadcast from registers.

use sparsefold_core::{DType, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};
use sparsefold_kernels_cl::FILES;

const SOURCE: Source = Source::new("implicit_gemm_sub_group", FILES);

#[derive(Debug)]
pub(super) struct ImplicitGemm<const LANES: u32>;

impl<const LANES: u32> Solver for ImplicitGemm<LANES> {
    fn name(&self) -> &'static str {
        SOURCE.name
    }

    fn tilings(&self, _: &Target, problem: &Problem) -> Vec<Tiling> {
        let outputs = problem.channels.output;
        let columns = if outputs <= LANES as usize { LANES } else { 2 * LANES };
        let tiling = Tiling::new([32, super::block_extent(outputs, columns)], [32, columns], 4, 1);
        Vec::from_iter((problem.pass != Pass::WeightGradient && problem.dtype != DType::I8).then_some(tiling))
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        super::kernel(SOURCE, problem, tiling, tiling.depth, LANES)
    }
}
