//! The scratch memory that a convolution's pass allocates, counted without running it.

use sparsefold_core::{Pass, Plan, Policy, Problem, Result, Rulebook};

use crate::{
    Target,
    ops::convolution::weight_gradient::{filling_workers, spare_workers},
    solvers,
};

pub(crate) fn bytes(
    target: &Target,
    policy: &Policy,
    problem: &Problem,
    plan: &Plan,
    rulebook: &Rulebook,
) -> Result<usize> {
    let kernel = solvers::kernel(target, problem, plan)?;
    let (Problem { channels, offsets, dtype, .. }, padded) = (*problem, kernel.channels);
    let (inputs, outputs) = (rulebook.input().rows(), rulebook.output().rows());
    let matrix = |rows: usize, width: usize| rows * channels.groups * width * dtype.size();
    let padded_copy = |rows, width, padded| if width == padded { 0 } else { matrix(rows, padded) };
    let weight_rows = if kernel.reads_compressed { 0 } else { channels.output * offsets };
    Ok(match problem.pass {
        Pass::WeightGradient => {
            let filling = filling_workers(&kernel, target.compute_units, problem, rulebook.forward());
            let workers = offsets + spare_workers(policy, plan, filling, offsets, padded)?;
            padded_copy(inputs, channels.input, padded.input)
                + padded_copy(outputs, channels.output, padded.output)
                + workers * padded.groups * padded.output * padded.input * size_of::<f32>()
        }
        Pass::InputGradient => {
            let is_distinct = rulebook.output().is_distinct() || outputs < 2;
            let merged = if is_distinct { 0 } else { matrix(outputs, channels.input) };
            matrix(weight_rows, padded.input) + merged + padded_copy(outputs, channels.input, padded.input)
        }
        _ => padded_copy(inputs + weight_rows, channels.input, padded.input),
    })
}
