//! The scratch memory that a pass allocates, counted without running it.

use sparsefold_core::{Channels, DType, Pass, Plan, Problem, Result, Rulebook};

use super::{
    masks::Slices,
    plans::{Solver, packed_solver},
    weight_gradient::{most_shares, padded_inputs},
    words::{Side, words},
};
use crate::{kernels::masked::Mask, pairs::BLOCK_ROWS};

pub fn workspace(problem: &Problem, plan: Plan, rulebook: &Rulebook) -> Result<usize> {
    let Problem { pass, dtype, channels: channels @ Channels { groups, input, output }, offsets, .. } =
        *problem;
    if let Some((kernel, packing)) = packed_solver(problem, plan) {
        let features = rulebook.input().rows() * words(input, packing, Side::Features);
        let runs = offsets * (output + output.next_multiple_of(kernel.columns));
        return Ok(groups * (features + runs * words(input, packing, Side::Weight)) * size_of::<i32>());
    }
    let solver = Solver::of(problem, plan)?;
    let floats = if pass == Pass::WeightGradient {
        let matrix_len = groups * output * padded_inputs(solver, channels);
        let blocks = rulebook.output().rows().div_ceil(BLOCK_ROWS).max(1);
        most_shares(offsets, matrix_len).min(blocks) * offsets * matrix_len
    } else {
        let rows = if pass == Pass::Forward { rulebook.input() } else { rulebook.output() }.rows();
        let widened = if dtype == DType::F32 { 0 } else { rows + offsets * output };
        let panels = |columns| offsets * input * output.next_multiple_of(columns);
        let own = match solver {
            Solver::Gemm(set, kernel) => {
                let masked = set.masked().and_then(|set| set.kernel(channels));
                let masks = rows * Slices::masked(input).count() * size_of::<Mask>() / size_of::<f32>();
                panels(kernel.columns).max(masked.map_or(0, |kernel| panels(kernel.columns) + masks))
            }
            Solver::Depthwise(_) => offsets,
        };
        (widened * input + own) * groups
    };
    Ok(floats * size_of::<f32>())
}
