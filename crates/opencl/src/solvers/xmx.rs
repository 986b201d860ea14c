//! All three passes in `f16` and `bf16`, and the forward pass in `i8`, on the matrix units.

use std::iter;

use sparsefold_core::{Channels, DType, Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};
use sparsefold_kernels_cl::FILES;

use super::block_extent;

const IMPLICIT_GEMM: Source = Source::new("implicit_gemm_xmx", FILES);

const PAIR_GEMM: Source = Source::new("pair_gemm_xmx", FILES);

/// The channels that a sub-group covers with left operands, which are 8 high: at most four of them.
fn left_extent(channels: usize) -> u32 {
    channels.next_multiple_of(8).min(32) as u32
}

/// The forward pass and the input gradient.
#[derive(Debug)]
pub(super) struct ImplicitGemm<const LANES: u32> {
    /// Whether the device has 2-D block loads.
    pub(super) has_block_loads: bool,
}

/// Whether the weight, as a matrix with a row for each output, is within the limits of a 2-D block load.
fn is_surface(problem: &Problem, depth: u32) -> bool {
    let Channels { groups, input, output } = problem.channels;
    let row_bytes = problem.offsets * input.next_multiple_of(depth as usize) * problem.dtype.size();
    (64..=1 << 24).contains(&row_bytes) && groups * output <= 1 << 24
}

impl<const LANES: u32> Solver for ImplicitGemm<LANES> {
    fn name(&self) -> &'static str {
        IMPLICIT_GEMM.name
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        const MOST_SUB_GROUPS: u32 = 32;
        if problem.dtype == DType::F32 || problem.pass == Pass::WeightGradient {
            return Vec::new();
        }
        let (inputs, outputs) = (problem.channels.input, problem.channels.output);
        let slice = 32 / problem.dtype.size();
        let depth = (if inputs.div_ceil(slice).is_multiple_of(2) { 2 * slice } else { slice }) as u32;
        // The second shape gathers each row half as often, and reads twice the weights for it.
        let mut registers = vec![[2 * LANES, left_extent(outputs)]];
        registers.extend(outputs.is_multiple_of(64).then_some([LANES, 64]));
        let heights =
            if problem.rows < 1024 * target.compute_units as usize { [64, 128, 32] } else { [128, 64, 256] };
        let routes: &[u32] = if self.has_block_loads && is_surface(problem, depth) { &[1, 2] } else { &[2] };
        let mut tilings = Vec::new();
        for (&stages, &register) in routes.iter().flat_map(|stages| iter::repeat(stages).zip(&registers)) {
            let columns = block_extent(outputs, register[1]);
            tilings.extend(heights.map(|rows| Tiling::new([rows, columns], register, depth, stages)));
        }
        // A lane holds its share of the next stage, and has registers for two chunks.
        let fits = |tiling: &Tiling| {
            let chunks = tiling.block[1] * tiling.depth * problem.dtype.size() as u32 / 16;
            tiling.register_tiles() <= MOST_SUB_GROUPS
                && (tiling.stages == 1 || chunks <= 2 * LANES * tiling.register_tiles())
        };
        tilings.retain(fits);
        tilings
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        super::kernel(IMPLICIT_GEMM, problem, tiling, tiling.depth, LANES)
    }
}

/// The weight gradient.
#[derive(Debug)]
pub(super) struct PairGemm<const LANES: u32>;

impl<const LANES: u32> Solver for PairGemm<LANES> {
    fn name(&self) -> &'static str {
        PAIR_GEMM.name
    }

    fn tilings(&self, _: &Target, problem: &Problem) -> Vec<Tiling> {
        if !matches!(problem.dtype, DType::F16 | DType::BF16) || problem.pass != Pass::WeightGradient {
            return Vec::new();
        }
        let (inputs, outputs) = (problem.channels.input, problem.channels.output);
        let register = [left_extent(outputs), if inputs <= LANES as usize { LANES } else { 2 * LANES }];
        let block = [block_extent(outputs, register[0]), block_extent(inputs, register[1])];
        // Longer turns have fewer barriers, and shorter ones waste less on an offset with few pairs.
        [32, 64, 16].map(|depth| Tiling::new(block, register, depth, 2)).into()
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        super::kernel(PAIR_GEMM, problem, tiling, 8, LANES)
    }
}
