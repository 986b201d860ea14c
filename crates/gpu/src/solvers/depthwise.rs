//! All three passes of a depthwise layer of floats, four channels to a thread.

use sparsefold_core::{Channels, DType, Pass, Problem, Tiling};

use crate::{Solver, Source, Target, TiledKernel};

#[derive(Debug)]
pub(super) struct Depthwise;

impl Solver for Depthwise {
    fn name(&self) -> &'static str {
        "depthwise"
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        let Channels { groups, input, output } = problem.channels;
        if input * output > 1 || !groups.is_multiple_of(4) || problem.dtype == DType::I8 {
            return Vec::new();
        }
        let columns =
            if groups.is_multiple_of(64) { 64 } else { groups.next_power_of_two().clamp(16, 32) as u32 };
        // The rows of threads that make a work-group.
        let down = 4 * target.group_size / columns;
        match problem.pass {
            Pass::WeightGradient => {
                [4, 8].map(|pairs| Tiling::new([down, columns], [1, 4], pairs * down, 1)).into()
            }
            _ => [4, 8]
                .into_iter()
                .filter(|rows| rows * down >= 32)
                .map(|rows| Tiling::new([(rows * down).min(256), columns], [rows, 4], 1, 1))
                .collect(),
        }
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        let source = if problem.pass == Pass::WeightGradient {
            Source::shared("depthwise_gradient")
        } else {
            Source::shared("depthwise")
        };
        TiledKernel {
            channel_tiles: problem.channels.groups.div_ceil(tiling.block[1] as usize),
            resident_groups: 6,
            ..TiledKernel::new(source, problem, tiling, 1, tiling.register_tiles())
        }
    }
}
