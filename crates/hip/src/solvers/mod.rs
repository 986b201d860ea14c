//! The solvers for AMD's matrix cores, and what they share, as `matrix_tile.h` does on the device.

mod implicit_gemm_matrix;
mod pair_gemm_matrix;

use implicit_gemm_matrix::ImplicitGemm;
use pair_gemm_matrix::PairGemm;
use sparsefold_core::{DType, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel, constants};

/// The architectures that share a matrix instruction and its lane layout. The values are those of `lanes.h`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u32)]
pub(crate) enum Family {
    Mfma = constants::MFMA,
    Wmma11 = constants::WMMA_11,
    Wmma12 = constants::WMMA_12,
}

impl Family {
    pub(crate) fn of(architecture: &str) -> Option<Self> {
        // The last character tells the chips of one generation apart.
        match (architecture, architecture.get(..architecture.len().checked_sub(1)?)?) {
            ("gfx90a" | "gfx942" | "gfx950", _) => Some(Self::Mfma),
            (_, "gfx110" | "gfx115") => Some(Self::Wmma11),
            (_, "gfx120") => Some(Self::Wmma12),
            _ => None,
        }
    }

    pub(crate) fn solvers(self) -> Vec<&'static dyn Solver> {
        match self {
            Self::Mfma => vec![&ImplicitGemm(Self::Mfma), &PairGemm(Self::Mfma)],
            Self::Wmma11 => vec![&ImplicitGemm(Self::Wmma11), &PairGemm(Self::Wmma11)],
            Self::Wmma12 => vec![&ImplicitGemm(Self::Wmma12), &PairGemm(Self::Wmma12)],
        }
    }

    pub(crate) fn instruction(self) -> &'static str {
        if self == Self::Mfma { "mfma" } else { "wmma" }
    }

    fn wave_size(self) -> u32 {
        if self == Self::Mfma { 64 } else { 32 }
    }

    fn threads(self, tiling: &Tiling) -> u32 {
        self.wave_size() * tiling.register_tiles()
    }

    /// A block's tilings that fit the target. Deep steps lead if they leave room for a second work-group.
    fn tilings(self, target: &Target, block @ [rows, columns]: [u32; 2]) -> Vec<Tiling> {
        // More of either spills registers on gfx11, whose fragments are the largest.
        const MOST_SUMS_PER_LANE: u32 = 64;
        const MOST_FETCHED_BYTES_PER_LANE: u32 = 128;
        let waves = if rows * columns > 4 * self.wave_size() * MOST_SUMS_PER_LANE { 8 } else { 4 };
        // Halving the longer side keeps a wave's tile square, so that it reads the fewest fragments.
        let mut register = block;
        for _ in 0..u32::ilog2(waves) {
            let sides = register.iter_mut().filter(|side| side.is_multiple_of(32));
            sides.rev().max_by_key(|side| **side).into_iter().for_each(|side| *side /= 2);
        }
        let mut tilings = Vec::from([64, 32].map(|depth| Tiling::new(block, register, depth, 2)));
        tilings.retain(|tiling| {
            let fetched = shared_bytes(tiling) / tiling.stages / self.threads(tiling);
            fetched <= MOST_FETCHED_BYTES_PER_LANE && shared_bytes(tiling) <= target.shared_bytes
        });
        tilings.sort_by_key(|tiling| 2 * shared_bytes(tiling) > target.shared_bytes);
        tilings
    }

    /// A kernel that reads channels in whole `multiple`s.
    fn kernel(self, source: Source, problem: &Problem, tiling: Tiling, multiple: usize) -> TiledKernel {
        let kernel = TiledKernel::new(source, problem, tiling, multiple, self.threads(&tiling));
        TiledKernel {
            program: kernel.program.define("FAMILY", self as u32).define("LDS_BYTES", shared_bytes(&tiling)),
            ..kernel
        }
    }
}

fn has_16_bits(problem: &Problem) -> bool {
    matches!(problem.dtype, DType::F16 | DType::BF16)
}

fn shared_bytes(tiling: &Tiling) -> u32 {
    tiling.stages * (tiling.block[0] + tiling.block[1]) * tiling.depth * 2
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

    #[test]
    fn fewer_rows_get_smaller_tiles() {
        let block = |rows: usize| {
            let problem = format!("forward/f16/g1/c256x256/k27/r{rows}").parse().unwrap();
            ImplicitGemm(Family::Mfma).tilings(&target(304), &problem)[0].block
        };
        assert_eq!([1 << 16, 1 << 14, 1 << 11].map(block), [[128, 128], [64, 128], [64, 64]]);
    }

    #[test]
    fn every_block_has_a_tiling() {
        let target = target(1);
        let widths = [16, 32, 64, 96, 128];
        for family in [Family::Mfma, Family::Wmma11, Family::Wmma12] {
            for block in widths.into_iter().flat_map(|rows| widths.map(|columns| [rows, columns])) {
                assert!(!family.tilings(&target, block).is_empty(), "{family:?} {block:?}");
            }
        }
    }

    #[test]
    fn only_architectures_with_a_known_lane_layout_have_a_family() {
        for (names, family) in [
            ("gfx90a gfx942 gfx950", Some(Family::Mfma)),
            ("gfx1100 gfx1103 gfx1151", Some(Family::Wmma11)),
            ("gfx1200 gfx1201", Some(Family::Wmma12)),
            ("gfx906 gfx908 gfx90c gfx1030 gfx1250 gfx110 ", None),
        ] {
            names.split(' ').for_each(|name| assert_eq!(Family::of(name), family, "{name}"));
        }
    }
}
