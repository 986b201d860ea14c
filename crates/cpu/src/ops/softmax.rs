//! Softmax over the channels of each row.

use sparsefold_core::{
    Call, Result,
    ops::{Tensors, softmax::Softmax},
};

use super::{Compute, pool::larger};
use crate::{
    batches::write_batches,
    chain::Chain,
    floats::{load, sum_of},
    threads::Team,
};

impl Compute for Softmax {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input], chain) = (call.inputs.required(), Chain::new(call.inputs.chain)?);
        write_batches(team, input.columns(), 1, outputs.result(), |batch, values, scratch| {
            load(input, batch.first, values);
            for row in values.chunks_exact_mut(batch.channels) {
                let largest = row.iter().copied().fold(f32::NEG_INFINITY, larger);
                row.iter_mut().for_each(|x| *x = (*x - largest).exp());
                let sum = sum_of(row, row, |x, _| x);
                row.iter_mut().for_each(|x| *x /= sum);
            }
            chain.apply(&batch.rows(), values, scratch)
        })
    }
}
