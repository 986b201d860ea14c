//! All three passes for groups too narrow to fill a tile.

use sparsefold_core::{Channels, Pass, Problem, Tiling};

use crate::{Solver, Source, Target, TiledKernel};

#[derive(Debug)]
pub(super) struct Direct;

impl Solver for Direct {
    fn name(&self) -> &'static str {
        "direct"
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        let Channels { groups, input, output } = problem.channels;
        match problem.pass {
            _ if groups == 1 || input * output > 16 => Vec::new(),
            Pass::WeightGradient => vec![Tiling::new([64, 1], [1, 1], 8, 1)],
            _ => vec![Tiling::new([32, 32], [32 * 32 / target.group_size, 1], 1, 1)],
        }
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        let Channels { groups, input, output } = problem.channels;
        let threads = tiling.register_tiles();
        let (source, channel_tiles) = match problem.pass {
            Pass::WeightGradient => {
                (Source::shared("direct_gradient"), (groups * output * input).div_ceil(threads as usize))
            }
            _ => (Source::shared("direct"), (groups * output).div_ceil(tiling.block[1] as usize)),
        };
        TiledKernel {
            channel_tiles,
            resident_groups: 16,
            ..TiledKernel::new(source, problem, tiling, 1, threads)
        }
    }
}
