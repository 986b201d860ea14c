//! The forward pass and the input gradient on Hopper.

use sparsefold_core::{DType, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};

use super::{
    implicit_gemm::{Weights, split, splits, tiling, waves},
    tile_width,
};

static SOURCE: Source = source!(implicit_gemm, "implicit_gemm_wgmma", WGMMA, IMPLICIT_GEMM_WGMMA);

/// The widths that `wgmma.cuh` spells out.
const WIDTHS: [u32; 7] = [16, 32, 64, 96, 128, 192, 256];

#[derive(Debug)]
pub(super) struct ImplicitGemmWgmma;

impl Solver for ImplicitGemmWgmma {
    fn name(&self) -> &'static str {
        SOURCE.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        if problem.pass == Pass::WeightGradient || problem.dtype == DType::F32 {
            return Vec::new();
        }
        let widths = [7, 5, 3].map(|count| tile_width(problem.channels.output, &WIDTHS[..count]));
        let shape =
            |rows, own_rows, columns, stages| tiling(problem, [rows, columns], [own_rows, columns], stages);
        let is_short = problem.offsets <= 8;
        let small = shape(64, 64, widths[1], 4);
        let (small_waves, steps) = (
            waves(target, problem, small.block),
            problem.offsets * problem.channels.input / small.depth as usize,
        );
        let default = match widths[0] {
            // A cluster shortens a long reduction, as long as two work-groups on each compute unit cover the layer.
            _ if small_waves <= 0.25 && steps >= 24 && !is_short => split(shape(64, 64, widths[2], 4), 4),
            _ if small_waves <= 2.0
                && steps >= 24
                && !is_short
                && (small_waves <= 1.0 || widths[1] <= 96) =>
            {
                split(small, if small_waves <= 0.5 { 4 } else { 2 })
            }
            // Few work-groups each have a compute unit to themselves, and only a deep pipeline hides their waits.
            _ if small_waves < 1.0 => shape(64, 64, widths[2], 5),
            _ if is_short && small_waves <= if widths[1] <= 64 { 4.0 } else { 2.0 } => {
                shape(64, 64, widths[1], if problem.offsets == 1 { 3 } else { 4 })
            }
            ..=192 if is_short => shape(64, 64, widths[1], 2),
            _ if is_short => shape(128, 64, widths[1], 3),
            columns if waves(target, problem, [128, columns]) < 1.5 => small,
            columns @ ..=64 => shape(64, 64, columns, if small_waves <= 4.0 && columns > 32 { 4 } else { 3 }),
            columns @ ..=128 => shape(128, 64, columns, 3),
            columns => shape(128, 64, columns, 4),
        };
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
        Weights::Dense.fitting(target, problem, [default].into_iter().chain(others).chain(clustered))
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        Weights::Dense.kernel(&SOURCE, problem, tiling, 128)
    }
}
