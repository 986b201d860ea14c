//! The forward pass and the input gradient with MFMA or WMMA.

use sparsefold_core::{Channels, DType, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};
use sparsefold_kernels_hip::FILES;

use super::{Family, STEP_BYTES, WIDEST, fills_simds, tile_width};

const SOURCE: Source = Source::new("implicit_gemm_matrix", FILES);

#[derive(Debug)]
pub(super) struct ImplicitGemm(pub(super) Family);

impl ImplicitGemm {
    /// The finest tiling in which the waves of a work-group split a block's offsets, and each split has a few. Its depth
    /// is that of all their steps.
    fn split(&self, target: &Target, problem: &Problem, block: [u32; 2]) -> Option<Tiling> {
        const WAVES: u32 = 8;
        [4, 2].into_iter().filter(|&splits| problem.offsets >= 3 * splits as usize).find_map(|splits| {
            let step = self.0.tiling(problem, block, WAVES / splits, STEP_BYTES[0])?;
            let tiling = Tiling::new(block, step.register, splits * step.depth, step.stages);
            fills_simds(target, problem, &tiling).then_some(tiling)
        })
    }
}

impl Solver for ImplicitGemm {
    fn name(&self) -> &'static str {
        if self.0.is_cdna() { "implicit_gemm_mfma" } else { "implicit_gemm_wmma" }
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        if problem.pass == Pass::WeightGradient || !self.0.takes(problem) {
            return Vec::new();
        }
        let Channels { groups, output, .. } = problem.channels;
        let tiles = |[rows, columns]: [u32; 2]| {
            problem.rows.div_ceil(rows as usize) * groups * output.div_ceil(columns as usize)
        };
        let units = target.compute_units as usize;
        let waves = |block| tiles(block) / units;
        let [wide, narrow] = [WIDEST, WIDEST / 2].map(|widest| tile_width(output, widest));
        let blocks = match [[128, wide], [64, wide], [64, narrow]] {
            [tall, short, _] if waves(tall) >= 2 => vec![tall, short],
            // Where compute units would stand idle, more work-groups read the same rows.
            [tall, short, small] if waves(short) == 0 && narrow < wide => vec![small, short, tall],
            [tall, short, _] => vec![short, tall],
        };
        let mut tilings =
            Vec::from_iter(blocks.into_iter().flat_map(|block| self.0.tilings(target, problem, block)));
        // Splits shorten a tile's chain of steps. They fill the LDS, so they lead only if each tile has a compute unit.
        let smallest = [32, narrow];
        if let Some(split) = self.split(target, problem, smallest).filter(|_| waves(smallest) < 4) {
            tilings.insert(if tiles(smallest) <= units { 0 } else { tilings.len() }, split);
        }
        tilings
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        self.0.kernel(SOURCE, problem, tiling, if problem.dtype == DType::I8 { 16 } else { 32 })
    }
}
