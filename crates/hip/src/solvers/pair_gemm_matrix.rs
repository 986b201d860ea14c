//! The weight gradient with MFMA or WMMA.

use sparsefold_core::{Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel, common};
use sparsefold_kernels_hip as text;

use super::{Family, WIDEST, has_16_bits, shared_bytes, tile_width};

static SOURCE: Source = Source {
    name: "pair_gemm_matrix",
    parts: &[
        common::ELEMENT_H,
        common::WORKERS_H,
        common::WEIGHT_GRADIENT_H,
        text::LANES,
        text::MATRIX_TILE,
        text::PAIR_GEMM_MATRIX,
    ],
};

#[derive(Debug)]
pub(super) struct PairGemm(pub(super) Family);

impl Solver for PairGemm {
    fn name(&self) -> &'static str {
        if self.0 == Family::Mfma { "pair_gemm_mfma" } else { "pair_gemm_wmma" }
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        if problem.pass != Pass::WeightGradient || !has_16_bits(problem) {
            return Vec::new();
        }
        self.0.tilings(
            target,
            [problem.channels.output, problem.channels.input].map(|channels| tile_width(channels, WIDEST)),
        )
    }

    fn kernel(&self, target: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        const PIECE: usize = 8;
        let resident_groups = (target.shared_bytes / shared_bytes(&tiling)).min(8);
        TiledKernel { resident_groups, ..self.0.kernel(&SOURCE, problem, tiling, PIECE) }
    }
}
