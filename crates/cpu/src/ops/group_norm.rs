//! Group norm. Its sums are kept in `f64`, and added in the order of their rows.

use sparsefold_core::{
    Call, Result,
    ops::{Tensors, group_norm::GroupNorm},
};

use super::{
    Compute,
    global_pool::{counts, samples},
    layer_norm::Affine,
};
use crate::{
    batches::write_batches,
    chain::Chain,
    floats::load,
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

impl Compute for GroupNorm {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input], sites, chain) =
            (call.inputs.required(), call.inputs.sites[0], Chain::new(call.inputs.chain)?);
        let (channels, counts) = (input.columns(), counts(sites)?);
        let size = channels / self.groups;
        let (mut moments, mut values) =
            (filled(Moments::default(), counts.len() * self.groups)?, filled(0.0, channels)?);
        for (row, sample) in samples(sites).enumerate() {
            let Some(sample) = sample else { continue };
            load(input, row * channels, &mut values);
            for (Moments { origin, sum, squares }, group) in
                moments[sample * self.groups..].iter_mut().zip(values.chunks(size))
            {
                let origin = f64::from(*origin.get_or_insert(group[0]));
                for gap in group.iter().map(|&x| f64::from(x) - origin) {
                    (*sum, *squares) = (*sum + gap, *squares + gap * gap);
                }
            }
        }
        let statistics =
            collect(moments.iter().enumerate().map(|(number, Moments { origin, sum, squares })| {
                let count = f64::from(counts[number / self.groups]) * size as f64;
                let (shift, spread) = (sum / count, squares / count - (sum / count).powi(2));
                let variance = if spread < 0.0 { 0.0 } else { spread };
                [
                    f64::from(origin.unwrap_or(0.0)) + shift,
                    (variance + f64::from(self.epsilon)).sqrt().recip(),
                ]
                .map(|value| value as f32)
            }))?;

        let (affine, coords) =
            (Affine::new(call.inputs.optional(1), call.inputs.optional(2), channels)?, sites.coords());
        write_batches(team, channels, 1, outputs.result(), |batch, values, scratch| {
            load(input, batch.first, values);
            for (row, values) in (batch.first / channels..).zip(values.chunks_exact_mut(channels)) {
                let sample = view::<u32>(coords)[row * coords.columns()] as usize;
                match statistics.chunks(self.groups).nth(sample) {
                    Some(statistics) => {
                        for (group, [mean, inverse]) in values.chunks_mut(size).zip(statistics) {
                            group.iter_mut().for_each(|x| *x = (*x - mean) * inverse);
                        }
                    }
                    None => values.fill(0.0),
                }
                affine.apply(values);
            }
            chain.apply(&batch.rows(), values, scratch)
        })
    }
}
