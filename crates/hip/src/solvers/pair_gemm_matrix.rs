//! The weight gradient with MFMA or WMMA.

use sparsefold_core::{Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};
use sparsefold_kernels_hip::FILES;

use super::{Family, WIDEST, shared_bytes, tile_width};

const SOURCE: Source = Source::new("pair_gemm_matrix", FILES);

#[derive(Debug)]
pub(super) struct PairGemm(pub(super) Family);

impl Solver for PairGemm {
    fn name(&self) -> &'static str {
        if self.0.is_cdna() { "pair_gemm_mfma" } else { "pair_gemm_wmma" }
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        if problem.pass != Pass::WeightGradient || !self.0.takes(problem) {
            return Vec::new();
        }
        self.0.tilings(
            target,
            problem,
            [problem.channels.output, problem.channels.input].map(|channels| tile_width(channels, WIDEST)),
        )
    }

    fn kernel(&self, target: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        const CHUNK_BYTES: usize = 16;
        let resident_groups = (target.shared_bytes / shared_bytes(problem, &tiling)).min(8);
        TiledKernel { resident_groups, ..self.0.kernel(SOURCE, problem, tiling, CHUNK_BYTES) }
    }
}
