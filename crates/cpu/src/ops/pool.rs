//! Pooling over a window, and its gradient.

use sparsefold_core::{
    Call, Pooling, Result,
    ops::{
        Tensors,
        pool::{Pool, PoolGradient},
    },
};

use super::Compute;
use crate::{
    blocks::{Strip, Strips, write_blocks},
    chain::Chain,
    floats::{Widened, add_to},
    memory::filled,
    pairs::{BLOCK_ROWS, Pairs},
    threads::Team,
};

/// The larger value, or NaN if either is.
pub fn larger(a: f32, b: f32) -> f32 {
    if b > a || b.is_nan() { b } else { a }
}

impl Compute for Pool {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input], rulebook, output) = (call.inputs.required(), call.inputs.rulebook(), outputs.result());
        let (context, pooling) = (call.context, self.pooling);
        let (pairs, input) = (Pairs::of(team, rulebook.forward())?, Widened::new(context, team, input)?);
        let (input, strips) = (input.values(), Strips::plain(output.columns()));
        write_blocks(team, &pairs, strips, &Chain::default(), output, |block, strip, results| {
            let mut counts = [0u32; BLOCK_ROWS];
            for pair in block.pairs() {
                let values = &input[pair.source as usize * strips.columns..][strip.columns.clone()];
                let results = &mut results[pair.slot as usize * strips.width..][..values.len()];
                match pooling {
                    Pooling::Average | Pooling::Sum => add_to(results, values),
                    Pooling::Max if counts[pair.slot as usize] == 0 => results.copy_from_slice(values),
                    _ => {
                        results.iter_mut().zip(values).for_each(|(most, &value)| *most = larger(*most, value))
                    }
                }
                counts[pair.slot as usize] += 1;
            }
            if pooling == Pooling::Average {
                for (sums, count) in results.chunks_exact_mut(strips.width).zip(counts) {
                    sums.iter_mut().for_each(|sum| *sum /= count.max(1) as f32);
                }
            }
        })
    }
}

impl Compute for PoolGradient {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input, pooled, upstream], rulebook) = (call.inputs.required(), call.inputs.rulebook());
        let (context, output) = (call.context, outputs.result());
        let ((pairs, _), strips) = (Pairs::transposed(team, rulebook)?, Strips::plain(output.columns()));
        let upstream = Widened::new(context, team, upstream)?;
        let upstream = upstream.values();
        let columns = |row: u32, strip: &Strip| {
            let start = row as usize * strips.columns;
            start + strip.columns.start..start + strip.columns.end
        };
        if !self.0.pooling.takes_maximum() {
            let mut counts = filled(0u32, rulebook.output().rows())?;
            pairs.for_each(|_, _, pooled_row| counts[pooled_row as usize] += 1);
            return write_blocks(team, &pairs, strips, &Chain::default(), output, |block, strip, sums| {
                for pair in block.pairs() {
                    let sums = sums[pair.slot as usize * strips.width..].iter_mut();
                    let count = if self.0.pooling == Pooling::Sum {
                        1.0
                    } else {
                        counts[pair.source as usize] as f32
                    };
                    sums.zip(&upstream[columns(pair.source, strip)])
                        .for_each(|(sum, gradient)| *sum += gradient / count);
                }
            });
        }
        let (input, pooled) = (Widened::new(context, team, input)?, Widened::new(context, team, pooled)?);
        let (input, pooled) = (input.values(), pooled.values());
        write_blocks(team, &pairs, strips, &Chain::default(), output, |block, strip, sums| {
            for pair in block.pairs() {
                let (own, window) =
                    (columns(block.rows[pair.slot as usize], strip), columns(pair.source, strip));
                let terms =
                    sums[pair.slot as usize * strips.width..].iter_mut().zip(&upstream[window.clone()]);
                for ((sum, &gradient), (value, most)) in terms.zip(input[own].iter().zip(&pooled[window])) {
                    *sum += if value == most { gradient } else { 0.0 };
                }
            }
        })
    }
}
