//! The solvers for AMD's matrix cores, and what they share, as `matrix_tile.h` does on the device.

mod implicit_gemm_matrix;
mod pair_gemm_matrix;

use implicit_gemm_matrix::ImplicitGemm;
use pair_gemm_matrix::PairGemm;
use sparsefold_core::{DType, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel, constants};

/// The bytes of each line that a step takes, deepest first. A tiling that is deeper still has splits.
const STEP_BYTES: [u32; 2] = [128, 64];

/// The architectures that share their matrix instructions. The values are those of `lanes.h`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub(crate) enum Family {
    Cdna1 = constants::CDNA1,
    Cdna2 = constants::CDNA2,
    Cdna3 = constants::CDNA3,
    Cdna4 = constants::CDNA4,
    Rdna3 = constants::RDNA3,
    Rdna4 = constants::RDNA4,
}

impl Family {
    pub(crate) fn of(architecture: &str) -> Option<Self> {
        // The last character tells the chips of one generation apart.
        match (architecture, architecture.get(..architecture.len().checked_sub(1)?)?) {
            ("gfx908", _) => Some(Self::Cdna1),
            ("gfx90a", _) => Some(Self::Cdna2),
            ("gfx942", _) => Some(Self::Cdna3),
            ("gfx950", _) => Some(Self::Cdna4),
            (_, "gfx110" | "gfx115") => Some(Self::Rdna3),
            (_, "gfx120") => Some(Self::Rdna4),
            _ => None,
        }
    }

    pub(crate) fn solvers(self) -> Vec<&'static dyn Solver> {
        match self {
            Self::Cdna1 => vec![&ImplicitGemm(Self::Cdna1), &PairGemm(Self::Cdna1)],
            Self::Cdna2 => vec![&ImplicitGemm(Self::Cdna2), &PairGemm(Self::Cdna2)],
            Self::Cdna3 => vec![&ImplicitGemm(Self::Cdna3), &PairGemm(Self::Cdna3)],
            Self::Cdna4 => vec![&ImplicitGemm(Self::Cdna4), &PairGemm(Self::Cdna4)],
            Self::Rdna3 => vec![&ImplicitGemm(Self::Rdna3), &PairGemm(Self::Rdna3)],
            Self::Rdna4 => vec![&ImplicitGemm(Self::Rdna4), &PairGemm(Self::Rdna4)],
        }
    }

    fn is_cdna(self) -> bool {
        !matches!(self, Self::Rdna3 | Self::Rdna4)
    }

    pub(crate) fn instruction(self) -> &'static str {
        if self.is_cdna() { "mfma" } else { "wmma" }
    }

    /// Whether its matrix instructions take subnormal 16-bit factors for zero.
    pub(crate) fn flushes_subnormals(self) -> bool {
        self == Self::Cdna2
    }

    fn takes(self, problem: &Problem) -> bool {
        // Padding a few channels of `f32` to a matrix instruction would cost more than it gains.
        problem.dtype != DType::F32 || (self.is_cdna() && problem.channels.input >= 8)
    }

    fn wave_size(self) -> u32 {
        if self.is_cdna() { 64 } else { 32 }
    }

    /// The tiling that gives a block to at most so many waves, with as many steps in flight as their registers hold.
    fn tiling(self, problem: &Problem, block: [u32; 2], waves: u32, step_bytes: u32) -> Option<Tiling> {
        // More spills registers on RDNA3, whose fragments are the largest.
        const MOST_FETCHED_BYTES_PER_LANE: u32 = 128;
        // Halving the longer side keeps a wave's tile square, so that it reads the fewest fragments.
        let mut register = block;
        for _ in 0..waves.ilog2() {
            let sides = register.iter_mut().filter(|side| side.is_multiple_of(32));
            sides.rev().max_by_key(|side| **side).into_iter().for_each(|side| *side /= 2);
        }
        let lanes = self.wave_size() * (block[0] / register[0]) * (block[1] / register[1]);
        let fetched = ((block[0] + block[1]) * step_bytes).div_ceil(lanes);
        let in_flight = (MOST_FETCHED_BYTES_PER_LANE / fetched).min(2);
        let depth = step_bytes / problem.dtype.size() as u32;
        (in_flight > 0).then(|| Tiling::new(block, register, depth, 1 + in_flight))
    }

    /// A block's tilings that fit the target. Deep steps lead if they leave room for a second work-group.
    fn tilings(self, target: &Target, problem: &Problem, block: [u32; 2]) -> Vec<Tiling> {
        const MOST_SUMS_PER_LANE: u32 = 64;
        let waves = if block[0] * block[1] > 4 * self.wave_size() * MOST_SUMS_PER_LANE { 8 } else { 4 };
        let tilings = STEP_BYTES.into_iter().filter_map(|bytes| self.tiling(problem, block, waves, bytes));
        let mut tilings = Vec::from_iter(tilings.filter(|tiling| fills_simds(target, problem, tiling)));
        tilings.sort_by_key(|tiling| 2 * shared_bytes(problem, tiling) > target.shared_bytes);
        tilings
    }

    /// A kernel that reads channels in whole multiples of so many bytes.
    fn kernel(self, source: Source, problem: &Problem, tiling: Tiling, multiple_bytes: usize) -> TiledKernel {
        let (size, bytes) = (problem.dtype.size(), shared_bytes(problem, &tiling));
        let splits = splits(problem, &tiling);
        let step = Tiling::new(tiling.block, tiling.register, tiling.depth / splits, tiling.stages);
        let threads = splits * self.wave_size() * tiling.register_tiles();
        let kernel = TiledKernel::new(source, problem, step, multiple_bytes / size, threads);
        // Integer sums are exact, so an instruction may span two offsets. The weight gradient has only one.
        let is_narrow = self.is_cdna()
            && problem.dtype != DType::I8
            && problem.pass != Pass::WeightGradient
            && !(kernel.channels.input * size).is_multiple_of(64);
        let program = kernel.program.define("FAMILY", self as u32).define("NARROW", is_narrow);
        TiledKernel {
            program: program.define("WAVE_SPLITS", splits).define("LDS_BYTES", bytes),
            declared_bytes: Some(bytes),
            ..kernel
        }
    }
}

/// LDS holds two stages. Any others are in registers.
fn shared_bytes(problem: &Problem, tiling: &Tiling) -> u32 {
    2 * (tiling.block[0] + tiling.block[1]) * tiling.depth * problem.dtype.size() as u32
}

/// Whether the work-groups that fit the LDS give each of a compute unit's four SIMDs two waves.
fn fills_simds(target: &Target, problem: &Problem, tiling: &Tiling) -> bool {
    target.shared_bytes / shared_bytes(problem, tiling) * splits(problem, tiling) * tiling.register_tiles()
        >= 8
}

/// The sets of waves that share a block's offsets.
fn splits(problem: &Problem, tiling: &Tiling) -> u32 {
    (tiling.depth * problem.dtype.size() as u32).div_ceil(STEP_BYTES[0])
}

/// The most channels along a side of a tile.
const WIDEST: u32 = 128;

/// The narrowest tile that covers `channels` as few times as one of `widest` does.
fn tile_width(channels: usize, widest: u32) -> u32 {
    let covers = |width: &u32| channels.div_ceil(*width as usize) == channels.div_ceil(widest as usize);
    [16, 32, 64, 96].into_iter().find(covers).unwrap_or(widest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(compute_units: u32) -> Target {
        Target::new("", compute_units, 64 << 10)
    }

    fn problem(dtype: &str, rows: usize) -> Problem {
        format!("forward/{dtype}/g1/c256x256/k27/r{rows}").parse().unwrap()
    }

    #[test]
    fn fewer_rows_get_smaller_tiles_and_at_last_splits() {
        let first = |rows| {
            let tiling = ImplicitGemm(Family::Cdna3).tilings(&target(304), &problem("f16", rows))[0];
            (tiling.block, tiling.depth)
        };
        let expected = [([128, 128], 32), ([64, 128], 32), ([64, 64], 64), ([32, 64], 128)];
        assert_eq!([1 << 16, 1 << 14, 1 << 12, 1 << 11].map(first), expected);
    }

    #[test]
    fn every_block_has_a_tiling() {
        let widths = [16, 32, 64, 96, 128];
        for family in [Family::Cdna3, Family::Rdna3] {
            for block in widths.into_iter().flat_map(|rows| widths.map(|columns| [rows, columns])) {
                let tilings = family.tilings(&target(1), &problem("f16", 1), block);
                assert!(!tilings.is_empty(), "{family:?} {block:?}");
            }
        }
    }

    #[test]
    fn only_cdna_multiplies_f32() {
        let takes = |family| !ImplicitGemm(family).tilings(&target(1), &problem("f32", 64)).is_empty();
        assert_eq!([Family::Cdna1, Family::Rdna3, Family::Rdna4].map(takes), [true, false, false]);
    }

    #[test]
    fn only_architectures_with_a_known_lane_layout_have_a_family() {
        for (names, family) in [
            ("gfx908", Some(Family::Cdna1)),
            ("gfx90a", Some(Family::Cdna2)),
            ("gfx942", Some(Family::Cdna3)),
            ("gfx950", Some(Family::Cdna4)),
            ("gfx1100 gfx1103 gfx1151", Some(Family::Rdna3)),
            ("gfx1200 gfx1201", Some(Family::Rdna4)),
            ("gfx906 gfx90c gfx1030 gfx1250 gfx110 ", None),
        ] {
            names.split(' ').for_each(|name| assert_eq!(Family::of(name), family, "{name}"));
        }
    }
}
