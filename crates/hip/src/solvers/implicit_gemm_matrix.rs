//! The forward pass and the input gradient with MFMA or WMMA.

use sparsefold_core::{Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel, common};
use sparsefold_kernels_hip as text;

use super::{Family, has_16_bits, tile_width};

static SOURCE: Source = Source {
    name: "implicit_gemm_matrix",
    parts: &[
        common::ELEMENT_H,
        common::LINKS_H,
        common::CHAIN_H,
        common::CONVOLUTION_H,
        text::LANES,
        text::MATRIX_TILE,
        text::IMPLICIT_GEMM_MATRIX,
    ],
};

#[derive(Debug)]
pub(super) struct ImplicitGemm(pub(super) Family);

impl Solver for ImplicitGemm {
    fn name(&self) -> &'static str {
        if self.0 == Family::Mfma { "implicit_gemm_mfma" } else { "implicit_gemm_wmma" }
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        if problem.pass == Pass::WeightGradient || !has_16_bits(problem) {
            return Vec::new();
        }
        let columns = tile_width(problem.channels.output);
        let column_tiles = problem.channels.groups * problem.channels.output.div_ceil(columns as usize);
        let fills_device = problem.rows.div_ceil(128) * column_tiles >= 2 * target.compute_units as usize;
        let heights = if fills_device { [128, 64] } else { [64, 128] };
        heights.into_iter().flat_map(|rows| self.0.tilings(target, [rows, columns])).collect()
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        const INSTRUCTION_DEPTH: usize = 16;
        self.0.kernel(&SOURCE, problem, tiling, INSTRUCTION_DEPTH)
    }
}
