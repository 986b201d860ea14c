//! What the implicit GEMMs share on the host, as `implicit_gemm.cuh` does on the device.

use sparsefold_core::{Problem, Tiling, two_of_four};
use sparsefold_gpu::{Source, Target, TiledKernel};

/// A step takes this much of each row.
const STEP_BYTES: u32 = 128;

/// What one copy takes of a row.
pub(super) const CHUNK_BYTES: usize = 16;

pub(super) fn tiling(problem: &Problem, block: [u32; 2], register: [u32; 2], stages: u32) -> Tiling {
    Tiling::new(block, register, STEP_BYTES / problem.dtype.size() as u32, stages)
}

/// The steps of a tile that uses every offset.
pub(super) fn steps(problem: &Problem) -> usize {
    problem.offsets * problem.channels.input * problem.dtype.size() / STEP_BYTES as usize
}

/// How many work-groups of a tiling each compute unit would get.
pub(super) fn waves(target: &Target, problem: &Problem, [rows, columns]: [u32; 2]) -> f32 {
    let column_tiles = problem.channels.groups * problem.channels.output.div_ceil(columns as usize);
    (problem.rows.div_ceil(rows as usize) * column_tiles) as f32 / target.compute_units as f32
}

/// The tiling in which a cluster of so many work-groups shares a tile. Its depth is that of all their steps.
pub(super) fn split(whole: Tiling, splits: u32) -> Tiling {
    Tiling::new(whole.block, whole.register, splits * whole.depth, whole.stages)
}

/// The splits of a tiling that leave each work-group some offsets, and the device a few waves. The finest is first.
pub(super) fn splits(target: &Target, problem: &Problem, whole: Tiling) -> impl Iterator<Item = Tiling> {
    let (offsets, waves) = (problem.offsets, waves(target, problem, whole.block));
    let is_useful = move |&splits: &u32| offsets >= 3 * splits as usize && waves * splits as f32 <= 4.0;
    [8, 4, 3, 2].into_iter().filter(is_useful).map(move |splits| split(whole, splits))
}

/// The form in which a kernel reads the weight.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Weights {
    Dense,
    /// Dense, and split into two parts in shared memory.
    InParts,
    TwoOfFour,
}

impl Weights {
    fn shared_bytes(self, problem: &Problem, tiling: &Tiling) -> u32 {
        let [rows, columns] = tiling.block;
        let (weight_rows, padding) = match self {
            Self::Dense => (columns, 8),
            Self::InParts => (2 * columns, 8),
            Self::TwoOfFour => (two_of_four::lines(columns as usize) as u32, 4),
        };
        let (stages, results) =
            (tiling.stages * (rows + weight_rows) * STEP_BYTES, 4 * rows * (columns + padding));
        stages.max(results) + 4 * (rows + 32 + problem.offsets.min(32) as u32 * rows)
    }

    /// Keeps the first sight of each tiling that fits the target.
    pub(super) fn fitting(
        self,
        target: &Target,
        problem: &Problem,
        tilings: impl Iterator<Item = Tiling>,
    ) -> Vec<Tiling> {
        let mut kept = Vec::new();
        for tiling in tilings.filter(|tiling| self.shared_bytes(problem, tiling) <= target.shared_bytes) {
            if !kept.contains(&tiling) {
                kept.push(tiling);
            }
        }
        kept
    }

    /// `threads` hold one register tile.
    pub(super) fn kernel(
        self,
        source: Source,
        problem: &Problem,
        tiling: Tiling,
        threads: u32,
    ) -> TiledKernel {
        let reads_compressed = self == Self::TwoOfFour;
        let slice_bytes = match self {
            Self::TwoOfFour => two_of_four::SLICE_BYTES,
            Self::InParts => STEP_BYTES as usize,
            Self::Dense => CHUNK_BYTES,
        };
        let (multiple, threads) = (slice_bytes / problem.dtype.size(), threads * tiling.register_tiles());
        let step = self::tiling(problem, tiling.block, tiling.register, tiling.stages);
        let (splits, kernel) =
            (tiling.depth / step.depth, TiledKernel::new(source, problem, step, multiple, threads));
        let program = kernel.program.define("TWO_OF_FOUR", reads_compressed).define("SPLITS", splits);
        TiledKernel {
            program: program.define("WEIGHT_PARTS", 1 + u32::from(self == Self::InParts)),
            channel_tiles: kernel.channel_tiles * splits as usize,
            reads_compressed,
            ..kernel
        }
        .with_shared_bytes(self.shared_bytes(problem, &tiling))
    }
}
