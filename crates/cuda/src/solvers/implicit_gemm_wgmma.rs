//! The forward pass and the input gradient on Hopper.

use sparsefold_core::{DType, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};

use super::{
    implicit_gemm::{Weights, split, splits, steps, tiling, waves},
    tile_width,
};

const SOURCE: Source = super::source("implicit_gemm_wgmma");

/// The widths that `wgmma.cuh` spells out.
const WIDTHS: [u32; 9] = [16, 32, 64, 96, 128, 160, 192, 224, 256];

#[derive(Debug)]
pub(super) struct ImplicitGemmWgmma;

/// The widths of tiles of at most 256, 128 and 64 columns.
fn widths(problem: &Problem) -> [u32; 3] {
    [9, 5, 3].map(|count| tile_width(problem.channels.output, &WIDTHS[..count]))
}

/// The bounds are fitted to an H100. They count a problem's rounded rows, so a layer has from half to all of its waves.
fn default(target: &Target, problem: &Problem) -> Tiling {
    let [wide, middle, narrow] = widths(problem);
    let shape = |rows, columns, stages| tiling(problem, [rows, columns], [64, columns], stages);
    let (waves, steps) = (waves(target, problem, [64, middle]), steps(problem));
    if problem.offsets <= 8 {
        return match wide {
            _ if waves < 1.0 => shape(64, narrow, 5),
            _ if waves <= if middle <= 64 { 4.0 } else { 2.0 } => {
                shape(64, middle, if problem.offsets == 1 { 3 } else { 4 })
            }
            ..=192 => shape(64, middle, 2),
            _ => shape(128, middle, 3),
        };
    }
    match (steps, middle) {
        // A cluster shortens a long reduction, as long as two work-groups on each compute unit cover the layer.
        (24.., _) if waves <= 0.5 => split(shape(64, middle, 4), 4),
        (32.., ..=64) if waves <= 1.0 => split(shape(64, middle, 4), 3),
        (32.., _) if waves <= 1.0 => split(shape(128, middle, 3), 3),
        (32.., 96) if waves <= 2.0 => split(shape(128, middle, 3), 2),
        // Few work-groups each have a compute unit to themselves, and only a deep pipeline hides their waits.
        _ if waves <= 0.5 => shape(64, narrow, 5),
        _ if waves <= 1.0 => shape(64, middle, 5),
        (_, ..=32 | 128) if waves <= 2.0 => shape(64, middle, 4),
        _ if waves <= 2.0 => shape(128, middle, 4),
        (_, ..=64) => shape(64, middle, 3),
        _ => shape(128, wide, if wide <= 128 { 3 } else { 4 }),
    }
}

impl Solver for ImplicitGemmWgmma {
    fn name(&self) -> &'static str {
        SOURCE.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        if problem.pass == Pass::WeightGradient || problem.dtype == DType::F32 {
            return Vec::new();
        }
        let widths = widths(problem);
        let shape =
            |rows, own_rows, columns, stages| tiling(problem, [rows, columns], [own_rows, columns], stages);
        let small = shape(64, 64, widths[1], 4);
        let others = widths.into_iter().flat_map(|columns| {
            let heights = [(64, 64), (128, 64), (128, 128), (256, 64), (256, 128)].into_iter();
            // A thread holds at most 128 sums, and a work-group three quarters of the registers in sums.
            let heights = heights.filter(move |(rows, own_rows)| {
                own_rows * columns <= 128 * 128 && rows * columns <= 256 * 128
            });
            heights.flat_map(move |(rows, own_rows)| {
                (2..=5).map(move |stages| shape(rows, own_rows, columns, stages))
            })
        });
        let clustered = [shape(64, 64, widths[2], 4), small, shape(128, 64, widths[1], 3)];
        let clustered = clustered.into_iter().flat_map(|whole| splits(target, problem, whole));
        let default = default(target, problem);
        Weights::Dense.fitting(target, problem, [default].into_iter().chain(others).chain(clustered))
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        Weights::Dense.kernel(SOURCE, problem, tiling, 128)
    }
}
