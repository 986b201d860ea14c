//! The weight gradient on Hopper.

use sparsefold_core::{Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};

use super::{pair_gemm_mma::kernel, tile_width};

const SOURCE: Source = super::source("pair_gemm_wgmma");

/// The channels of a panel, which are also the rows of one instruction.
const PANEL: u32 = 64;

#[derive(Debug)]
pub(super) struct PairGemmWgmma;

fn shared_bytes(tiling: &Tiling) -> u32 {
    let panels = tiling.block.map(|width| width.div_ceil(PANEL));
    tiling.stages * tiling.depth * (panels[0] + panels[1]) * 128 + 4
}

impl Solver for PairGemmWgmma {
    fn name(&self) -> &'static str {
        SOURCE.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        // Narrower layers would leave most of an instruction's rows idle.
        if problem.pass != Pass::WeightGradient || problem.dtype.size() != 2 || problem.channels.output <= 32
        {
            return Vec::new();
        }
        let rows = tile_width(problem.channels.output, &[64, 128]);
        let columns = tile_width(problem.channels.input, &[16, 32, 64, 96, 128, 160, 192, 224, 256]);
        let mut registers = vec![[PANEL, columns]];
        registers.extend((rows > PANEL && columns <= 128).then_some([rows, columns]));
        // A second work-group on a compute unit is worth more than a deep pipeline, once there is work for it.
        let stages = match columns {
            _ if problem.rows <= 8192 || problem.offsets == 1 => [4, 3, 2],
            ..=128 => [3, 4, 2],
            ..=192 if problem.rows > 1 << 16 => [2, 4, 3],
            _ => [4, 3, 2],
        };
        let pipelines = [&stages.map(|stages| (64, stages))[..], &[(32, 4)]].concat();
        let tilings = registers.into_iter().flat_map(|register| {
            pipelines
                .iter()
                .map(move |&(depth, stages)| Tiling::new([rows, columns], register, depth, stages))
        });
        tilings.filter(|tiling| shared_bytes(tiling) <= target.shared_bytes).collect()
    }

    fn kernel(&self, target: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        kernel(SOURCE, target, problem, tiling, 128, shared_bytes(&tiling))
    }
}
