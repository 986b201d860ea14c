//! The forward pass and the input gradient with MFMA or WMMA.

use sparsefold_core::{Channels, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};
use sparsefold_kernels_hip::FILES;

use super::{Family, WIDEST, has_16_bits, tile_width};

const SOURCE: Source = Source::new("implicit_gemm_matrix", FILES);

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
        let Channels { groups, output, .. } = problem.channels;
        let waves = |[rows, columns]: [u32; 2]| {
            let tiles = problem.rows.div_ceil(rows as usize) * groups * output.div_ceil(columns as usize);
            tiles / target.compute_units as usize
        };
        let [wide, narrow] = [WIDEST, WIDEST / 2].map(|widest| tile_width(output, widest));
        let blocks = match [[128, wide], [64, wide], [64, narrow]] {
            [tall, short, _] if waves(tall) >= 2 => vec![tall, short],
            // Where compute units would stand idle, more work-groups read the same rows.
            [tall, short, small] if waves(short) == 0 && narrow < wide => vec![small, short, tall],
            [tall, short, _] => vec![short, tall],
        };
        blocks.into_iter().flat_map(|block| self.0.tilings(target, block)).collect()
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        const INSTRUCTION_DEPTH: usize = 16;
        self.0.kernel(SOURCE, problem, tiling, INSTRUCTION_DEPTH)
    }
}
