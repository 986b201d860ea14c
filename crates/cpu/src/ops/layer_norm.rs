//! Layer norm and its gradient.

use sparsefold_core::{
    Call, Result, Tensor,
    ops::{
        Tensors,
        layer_norm::{LayerNorm, LayerNormGradient},
    },
};

use super::Compute;
use crate::{
    batches::{Batch, write_batches},
    chain::{Chain, Derivative},
    floats::{CHUNK, load, store, sum_of, widened, write_rows},
    memory::{filled, view_mut},
    threads::Team,
};

/// The weight and the bias, with ones and zeros for what is absent.
pub(super) struct Affine(pub(super) [Vec<f32>; 2]);

impl Affine {
    pub(super) fn new(weight: Option<&Tensor>, bias: Option<&Tensor>, channels: usize) -> Result<Self> {
        let values =
            |tensor: Option<&Tensor>, otherwise| tensor.map_or_else(|| filled(otherwise, channels), widened);
        Ok(Self([values(weight, 1.0)?, values(bias, 0.0)?]))
    }

    pub(super) fn apply(&self, row: &mut [f32]) {
        let Self([weights, biases]) = self;
        row.iter_mut()
            .zip(weights.iter().zip(biases))
            .for_each(|(x, (weight, bias))| *x = *x * weight + bias);
    }
}

/// Standardises a row, and returns its inverse deviation.
fn standardize(norm: &LayerNorm, row: &mut [f32]) -> f32 {
    let channels = row.len() as f32;
    if norm.centred {
        let mean = sum_of(row, row, |x, _| x) / channels;
        row.iter_mut().for_each(|x| *x -= mean);
    }
    let inverse = (sum_of(row, row, |x, _| x * x) / channels + norm.epsilon).sqrt().recip();
    row.iter_mut().for_each(|x| *x *= inverse);
    inverse
}

impl Compute for LayerNorm {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input], chain) = (call.inputs.required(), Chain::new(call.inputs.chain)?);
        let affine = Affine::new(call.inputs.optional(1), call.inputs.optional(2), input.columns())?;
        write_batches(team, input.columns(), 1, outputs.result(), |batch, values, scratch| {
            load(input, batch.first, values);
            for row in values.chunks_exact_mut(batch.channels) {
                standardize(self, row);
                affine.apply(row);
            }
            chain.apply(&batch.rows(), values, scratch)
        })
    }
}

impl Compute for LayerNormGradient {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        /// Each task keeps its own sums for the parameters, which this many rows are sure to outweigh.
        const LEAST_ROWS: usize = 64;
        let ([input, upstream], chain) = (call.inputs.required(), Derivative::new(call.inputs.chain)?);
        let (channels, dtype, Self(norm)) = (input.columns(), input.dtype(), self);
        let affine = Affine::new(call.inputs.optional(2), call.inputs.optional(3), channels)?;
        let (rows, row_bytes) = (CHUNK.div_ceil(channels).max(LEAST_ROWS), channels * dtype.size());
        let mut partials = filled([0.0f64; 2], input.rows().div_ceil(rows) * channels)?;

        let tasks =
            view_mut::<u8>(outputs.result()).chunks_mut(rows * row_bytes).zip(partials.chunks_mut(channels));
        team.try_for_each(
            tasks.enumerate(),
            || filled(0.0, 5 * channels),
            |scratch, (task, (bytes, sums))| {
                let (values, scratch) = scratch.split_at_mut(channels);
                let (gradients, scratch) = scratch.split_at_mut(channels);
                let (results, scratch) = scratch.split_at_mut(channels);
                for (row, bytes) in (task * rows..).zip(bytes.chunks_mut(row_bytes)) {
                    let batch = Batch { first: row * channels, channels };
                    load(input, batch.first, values);
                    load(upstream, batch.first, gradients);
                    let inverse = standardize(norm, values);
                    results.copy_from_slice(values);
                    affine.apply(results);
                    chain.pass_back(&batch.rows(), results, gradients, scratch)?;
                    for (((gradient, &x), weight), sums) in
                        gradients.iter_mut().zip(&*values).zip(&affine.0[0]).zip(&mut *sums)
                    {
                        *sums = [sums[0] + f64::from(*gradient * x), sums[1] + f64::from(*gradient)];
                        *gradient *= weight;
                    }
                    let level = if norm.centred {
                        sum_of(gradients, values, |g, _| g) / channels as f32
                    } else {
                        0.0
                    };
                    let slope = sum_of(gradients, values, |g, x| g * x) / channels as f32;
                    gradients
                        .iter_mut()
                        .zip(&*values)
                        .for_each(|(g, x)| *g = (*g - level - x * slope) * inverse);
                    store(gradients, dtype, bytes);
                }
                Ok(())
            },
        )?;

        let [_, of_affine @ ..] = outputs.slots::<3>();
        for (which, output) in of_affine.into_iter().enumerate() {
            let total =
                |channel: usize| partials.chunks(channels).map(|sums| sums[channel][which]).sum::<f64>();
            output.map_or(Ok(()), |output| {
                write_rows(team, 1, output, |channel, sum| sum[0] = total(channel) as f32)
            })?;
        }
        Ok(())
    }
}
