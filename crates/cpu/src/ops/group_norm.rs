//! Group norm and its gradient. Their sums are kept in `f64`, and added in the order of their rows.

use sparsefold_core::{
    Call, Result, Sites, Tensor,
    ops::{
        Tensors,
        group_norm::{GroupNorm, GroupNormGradient},
    },
};

use super::{
    Compute,
    global_pool::{counts, samples},
    layer_norm::Affine,
};
use crate::{
    batches::write_batches,
    chain::Chain,
    floats::{load, write_rows},
    memory::{collect, filled, view},
    threads::Team,
};

/// The sums of a group's deviations from its first value, and of their squares. Measuring from there keeps a large mean
/// from drowning the variance.
#[derive(Clone, Default)]
struct Moments {
    origin: Option<f32>,
    sum: f64,
    squares: f64,
}

/// For each sample and group, its mean, its inverse deviation and the number of its values.
struct Statistics<'a> {
    each: Vec<[f32; 3]>,
    sites: &'a Sites,
    groups: usize,
}

impl<'a> Statistics<'a> {
    fn new(&GroupNorm { groups, epsilon }: &GroupNorm, input: &Tensor, sites: &'a Sites) -> Result<Self> {
        let (channels, counts) = (input.columns(), counts(sites)?);
        let size = channels / groups;
        let (mut moments, mut values) =
            (filled(Moments::default(), counts.len() * groups)?, filled(0.0, channels)?);
        for (row, sample) in samples(sites).enumerate() {
            let Some(sample) = sample else { continue };
            load(input, row * channels, &mut values);
            for (Moments { origin, sum, squares }, group) in
                moments[sample * groups..].iter_mut().zip(values.chunks(size))
            {
                let origin = f64::from(*origin.get_or_insert(group[0]));
                for gap in group.iter().map(|&x| f64::from(x) - origin) {
                    (*sum, *squares) = (*sum + gap, *squares + gap * gap);
                }
            }
        }
        let each = collect(moments.iter().enumerate().map(|(number, Moments { origin, sum, squares })| {
            let count = f64::from(counts[number / groups]) * size as f64;
            let (shift, spread) = (sum / count, squares / count - (sum / count).powi(2));
            let variance = if spread < 0.0 { 0.0 } else { spread };
            [f64::from(origin.unwrap_or(0.0)) + shift, (variance + f64::from(epsilon)).sqrt().recip(), count]
                .map(|value| value as f32)
        }))?;
        Ok(Self { each, sites, groups })
    }

    /// Standardises one row, and returns the number of its first group unless it lies outside the batch.
    fn standardize(&self, row: usize, values: &mut [f32]) -> Option<usize> {
        let (coords, size) = (self.sites.coords(), values.len() / self.groups);
        let sample = view::<u32>(coords)[row * coords.columns()] as usize;
        let Some(statistics) = self.each.chunks(self.groups).nth(sample) else {
            values.fill(0.0);
            return None;
        };
        for (group, [mean, inverse, _]) in values.chunks_mut(size).zip(statistics) {
            group.iter_mut().for_each(|x| *x = (*x - mean) * inverse);
        }
        Some(sample * self.groups)
    }
}

impl Compute for GroupNorm {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input], chain) = (call.inputs.required(), Chain::new(call.inputs.chain)?);
        let (channels, statistics) = (input.columns(), Statistics::new(self, input, call.inputs.sites[0])?);
        let affine = Affine::new(call.inputs.optional(1), call.inputs.optional(2), channels)?;
        write_batches(team, channels, 1, outputs.result(), |batch, values, scratch| {
            load(input, batch.first, values);
            for (row, values) in (batch.first / channels..).zip(values.chunks_exact_mut(channels)) {
                statistics.standardize(row, values);
                affine.apply(values);
            }
            chain.apply(&batch.rows(), values, scratch)
        })
    }
}

impl Compute for GroupNormGradient {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let [input, upstream] = call.inputs.required();
        let (channels, statistics) =
            (input.columns(), Statistics::new(&self.0, input, call.inputs.sites[0])?);
        let (Affine([weights, _]), size) =
            (Affine::new(call.inputs.optional(2), None, channels)?, channels / self.0.groups);
        // The sums of the gradients times the standardised values, and of the gradients alone.
        let (mut of_channels, mut of_groups) =
            (filled([0f64; 2], channels)?, filled([0f64; 2], statistics.each.len())?);
        let (mut values, mut gradients) = (filled(0.0, channels)?, filled(0.0, channels)?);
        for row in 0..input.rows() {
            load(input, row * channels, &mut values);
            load(upstream, row * channels, &mut gradients);
            let first = statistics.standardize(row, &mut values);
            for channel in 0..channels {
                for (which, term) in
                    [gradients[channel] * values[channel], gradients[channel]].into_iter().enumerate()
                {
                    of_channels[channel][which] += f64::from(term);
                    first.iter().for_each(|first| {
                        of_groups[first + channel / size][which] += f64::from(term * weights[channel])
                    });
                }
            }
        }

        let [_, of_weight, of_bias] = outputs.slots();
        for (which, output) in [of_weight, of_bias].into_iter().enumerate() {
            output.map_or(Ok(()), |output| {
                write_rows(team, 1, output, |channel, sum| sum[0] = of_channels[channel][which] as f32)
            })?;
        }
        write_batches(team, channels, 1, outputs.result(), |batch, gradients, values| {
            load(upstream, batch.first, gradients);
            for (row, gradients) in (batch.first / channels..).zip(gradients.chunks_exact_mut(channels)) {
                load(input, row * channels, &mut values[..channels]);
                let Some(first) = statistics.standardize(row, &mut values[..channels]) else {
                    gradients.fill(0.0);
                    continue;
                };
                for (channel, gradient) in gradients.iter_mut().enumerate() {
                    let ([stretch, shift], [_, inverse, count]) =
                        (of_groups[first + channel / size], statistics.each[first + channel / size]);
                    *gradient = (*gradient * weights[channel]
                        - (values[channel] * stretch as f32 + shift as f32) / count)
                        * inverse;
                }
            }
            Ok(())
        })
    }
}
