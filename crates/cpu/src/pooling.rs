//! Pooling over a window, and its gradient.

use sparsefold_core::{Epilogue, ExecutionContext, Pooling, Result, Rulebook, Tensor};

use crate::{
    blocks::{Strips, write_blocks},
    floats::{Widened, add_to},
    memory::filled,
    pairs::{BLOCK_ROWS, Pairs},
    threads::Team,
};

/// The larger value, or NaN if either is.
pub fn larger(a: f32, b: f32) -> f32 {
    if b > a || b.is_nan() { b } else { a }
}

pub fn pool(
    context: &ExecutionContext,
    team: &Team,
    pooling: Pooling,
    rulebook: &Rulebook,
    input: &Tensor,
    output: &mut Tensor,
) -> Result<()> {
    let (pairs, input) = (Pairs::of(team, rulebook.forward())?, Widened::new(context, team, input)?);
    let (input, strips) = (input.values(), Strips::plain(output.columns()));
    write_blocks(team, &pairs, strips, Epilogue::default(), output, |block, strip, results| {
        let mut counts = [0u32; BLOCK_ROWS];
        for pair in block.lists().flat_map(|(_, pairs)| pairs) {
            let values = &input[pair.source as usize * strips.columns..][strip.columns.clone()];
            let results = &mut results[pair.slot as usize * strips.width..][..values.len()];
            match pooling {
                Pooling::Average => add_to(results, values),
                Pooling::Max if counts[pair.slot as usize] == 0 => results.copy_from_slice(values),
                _ => results.iter_mut().zip(values).for_each(|(most, &value)| *most = larger(*most, value)),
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

/// A pooling layer's tensors, from which its gradient follows.
#[derive(Clone, Copy)]
pub struct Pooled<'a> {
    pub pooling: Pooling,
    pub input: &'a Tensor,
    pub pooled: &'a Tensor,
    pub upstream: &'a Tensor,
}

pub fn pool_gradient(
    context: &ExecutionContext,
    team: &Team,
    rulebook: &Rulebook,
    layer: Pooled<'_>,
    output: &mut Tensor,
) -> Result<()> {
    let ((pairs, _), strips) = (Pairs::transposed(team, rulebook)?, Strips::plain(output.columns()));
    let widened = |tensor| Widened::new(context, team, tensor);
    let (input, pooled, upstream) = (widened(layer.input)?, widened(layer.pooled)?, widened(layer.upstream)?);
    let mut counts = Vec::new();
    if layer.pooling == Pooling::Average {
        counts = filled(0u32, rulebook.output().rows())?;
        pairs.for_each(|_, _, pooled_row| counts[pooled_row as usize] += 1);
    }
    write_blocks(team, &pairs, strips, Epilogue::default(), output, |block, strip, sums| {
        let columns = |row: u32| {
            let start = row as usize * strips.columns;
            start + strip.columns.start..start + strip.columns.end
        };
        for pair in block.lists().flat_map(|(_, pairs)| pairs) {
            let sums = &mut sums[pair.slot as usize * strips.width..];
            let terms = sums.iter_mut().zip(&upstream.values()[columns(pair.source)]);
            if layer.pooling == Pooling::Average {
                let count = counts[pair.source as usize] as f32;
                terms.for_each(|(sum, gradient)| *sum += gradient / count);
            } else {
                let values = &input.values()[columns(block.rows[pair.slot as usize])];
                let maxima = &pooled.values()[columns(pair.source)];
                for ((sum, &gradient), (value, most)) in terms.zip(values.iter().zip(maxima)) {
                    *sum += if value == most { gradient } else { 0.0 };
                }
            }
        }
    })
}
