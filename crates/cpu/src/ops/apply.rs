//! A chain on its own, and its gradient.

use sparsefold_core::{
    Call, Result,
    ops::{
        Tensors,
        apply::{Apply, ApplyGradient},
    },
};

use super::Compute;
use crate::{
    batches::write_batches,
    chain::{BATCH_VALUES, Chain, Derivative},
    floats::load,
    threads::Team,
};

/// The length of a row. Unless a step tells channels apart, any will do, and the last row may be short.
fn row_length(has_channels: bool, shape: &[usize]) -> usize {
    if has_channels { shape.last().copied().unwrap_or(1) } else { BATCH_VALUES }
}

impl Compute for Apply {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input], chain) = (call.inputs.required(), Chain::new(call.inputs.chain)?);
        write_batches(
            team,
            row_length(chain.has_channels(), input.shape()),
            1,
            outputs.result(),
            |batch, values, scratch| {
                load(input, batch.first, values);
                chain.apply(&batch.rows(), values, scratch)
            },
        )
    }
}

impl Compute for ApplyGradient {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input, upstream], chain) = (call.inputs.required(), Derivative::new(call.inputs.chain)?);
        write_batches(
            team,
            row_length(chain.has_channels(), input.shape()),
            3,
            outputs.result(),
            |batch, gradients, scratch| {
                let (values, scratch) = scratch.split_at_mut(gradients.len());
                load(input, batch.first, values);
                load(upstream, batch.first, gradients);
                chain.pass_back(&batch.rows(), values, gradients, scratch)
            },
        )
    }
}
