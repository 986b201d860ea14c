//! The forward pass of 2:4 weights, on sparse tensor cores.

use sparsefold_core::{
    DType, Pass, Problem, Tiling,
    two_of_four::{OUTPUT_MULTIPLE, SLICE_BYTES},
};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};

use super::implicit_gemm::{Weights, tiling};

const MMA: Source = super::source("two_of_four_mma");

const WGMMA: Source = super::source("two_of_four_wgmma");

/// One family of sparse instructions.
#[derive(Debug)]
pub(super) struct TwoOfFour {
    source: Source,
    /// The threads that hold one register tile.
    threads: u32,
    /// Blocks and their register tiles, best first. The gathering needs a row for every two threads.
    shapes: &'static [([u32; 2], [u32; 2])],
    stages: &'static [u32],
}

pub(super) static WITH_MMA: TwoOfFour = TwoOfFour {
    source: MMA,
    threads: 32,
    shapes: &[
        ([128, 128], [64, 64]),
        ([128, 128], [64, 32]),
        ([64, 128], [64, 32]),
        ([128, 64], [64, 32]),
        ([64, 64], [32, 32]),
    ],
    stages: &[3, 2],
};

pub(super) static WITH_WGMMA: TwoOfFour = TwoOfFour {
    source: WGMMA,
    threads: 128,
    shapes: &[
        ([128, 128], [128, 64]),
        ([128, 256], [128, 128]),
        ([128, 128], [128, 128]),
        ([256, 128], [256, 64]),
        ([64, 128], [64, 128]),
        ([128, 64], [128, 64]),
        ([64, 64], [64, 64]),
    ],
    stages: &[3, 4, 5],
};

impl Solver for TwoOfFour {
    fn name(&self) -> &'static str {
        self.source.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        let Problem { pass, dtype, two_of_four, channels, .. } = *problem;
        // Narrower rows would be mostly padding.
        let is_wide = 2 * channels.input * dtype.size() > SLICE_BYTES;
        if !(two_of_four && pass == Pass::Forward && dtype != DType::F32 && channels.groups == 1 && is_wide) {
            return Vec::new();
        }
        // An instruction's positions must be valid, so no tile may reach past the packed weight.
        let outputs = channels.output.next_multiple_of(OUTPUT_MULTIPLE);
        let shapes = self.shapes.iter().filter(|([_, columns], _)| outputs.is_multiple_of(*columns as usize));
        let tilings = shapes.flat_map(|&(block, register)| {
            self.stages.iter().map(move |&stages| tiling(problem, block, register, stages))
        });
        Weights::TwoOfFour.fitting(target, problem, tilings)
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        Weights::TwoOfFour.kernel(self.source, problem, tiling, self.threads)
    }
}
