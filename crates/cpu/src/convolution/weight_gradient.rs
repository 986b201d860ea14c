//! The weight's gradient: each task sums one offset over one share of the blocks.
//!
//! The shares depend only on the problem's sizes, and are added in their order.

use sparsefold_core::{Channels, DType, ExecutionContext, Result, Role, Tensor, WeightGradient};

use super::plans::Solver;
use crate::{
    floats::{Widened, add_to, write_rows},
    kernels::OuterProduct,
    memory::{filled, view, view_mut},
    pairs::Pairs,
    threads::Team,
};

/// Enough tasks to keep a large machine busy.
const TASKS: usize = 256;
/// The most partial sums that are kept for the sake of more tasks.
const MOST_SUMS: usize = 1 << 22;

pub fn weight_gradient(
    context: &ExecutionContext,
    team: &Team,
    pass: &WeightGradient<'_>,
    output: &mut Tensor,
) -> Result<()> {
    let (Channels { groups, input: reads, output: writes }, offsets) =
        (pass.problem.channels, pass.problem.offsets);
    let (solver, pairs) = (Solver::of(&pass.problem, pass.plan)?, Pairs::of(team, pass.rulebook.forward())?);
    // A tile may read past a group's channels. Those sums land in the padding, and are dropped.
    let padded = match solver {
        Solver::Gemm(kernel) => reads.next_multiple_of(kernel.columns),
        Solver::Depthwise(_) => reads,
    };
    let input = Widened::with_slack(context, team, pass.input, padded - reads)?;
    let upstream = Widened::new(context, team, pass.upstream)?;
    let (input, upstream) = (input.values(), upstream.values());

    let matrix_len = groups * writes * padded;
    let shares = TASKS.div_ceil(offsets).min(MOST_SUMS / (offsets * matrix_len)).min(pairs.len()).max(1);
    let mut partial = context.allocate(Role::Workspace, DType::F32, &[shares, offsets, matrix_len])?;
    let tasks = view_mut::<f32>(&mut partial).chunks_exact_mut(matrix_len).enumerate();
    team.try_for_each(
        tasks,
        || filled(0.0, groups),
        |block_sums, (task, sums)| {
            let (share, offset) = (task / offsets, task % offsets);
            sums.fill(0.0);
            for number in share * pairs.len() / shares..(share + 1) * pairs.len() / shares {
                let (rows, pairs) = (pairs.block(number).rows, pairs.block(number).list(offset));
                match solver {
                    _ if pairs.is_empty() => {}
                    Solver::Gemm(kernel) => {
                        for (group, sums) in sums.chunks_exact_mut(writes * padded).enumerate() {
                            for column in (0..padded).step_by(kernel.columns) {
                                let product = OuterProduct {
                                    pairs,
                                    rows,
                                    upstream: upstream[group * writes..].as_ptr(),
                                    upstream_stride: groups * writes,
                                    channels: writes,
                                    features: input[group * reads + column..].as_ptr(),
                                    feature_stride: groups * reads,
                                    sums: sums[column..].as_mut_ptr(),
                                    sum_stride: padded,
                                };
                                // SAFETY: the solver is supported, the pairs join rows of the two tensors, and
                                // both the input and the sums are padded to whole tiles.
                                unsafe { (kernel.outer_product)(product) };
                            }
                        }
                    }
                    Solver::Depthwise(set) => {
                        block_sums.fill(0.0);
                        for pair in pairs {
                            let (target, source) = (rows[pair.slot as usize] as usize, pair.source as usize);
                            let (upstream, input) = (&upstream[target * groups..], &input[source * groups..]);
                            // SAFETY: the solver is supported.
                            unsafe { (set.add_products)(block_sums, upstream, input) };
                        }
                        add_to(sums, block_sums);
                    }
                }
            }
            Ok(())
        },
    )?;

    write_rows(team, reads, output, |row, sums| {
        let (channel, offset) = (row / offsets, row % offsets);
        sums.fill(0.0);
        for share in view::<f32>(&partial).chunks_exact(offsets * matrix_len) {
            add_to(sums, &share[offset * matrix_len + channel * padded..]);
        }
    })
}
