//! Converting, joining and cutting dense tensors.

use sparsefold_core::{
    Call, Result, Tensor,
    ops::{
        Tensors,
        copy::{Cast, Concatenate, Slice},
    },
};

use super::Compute;
use crate::{
    floats::{CHUNK, load, store},
    memory::{filled, view, view_mut},
    threads::Team,
};

impl Compute for Cast {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let [input] = call.inputs.required();
        paste(team, input, 0, outputs.result())
    }
}

impl Compute for Concatenate {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let mut column = 0;
        for part in call.inputs.tensors.iter().flatten().filter(|part| !part.is_empty()) {
            paste(team, part, column, outputs.result())?;
            column += part.columns();
        }
        Ok(())
    }
}

impl Compute for Slice {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([input], rows) = (call.inputs.required(), CHUNK.div_ceil(self.channels));
        let [start, len, pitch] =
            [self.start, self.channels, input.columns()].map(|count| count * input.dtype().size());
        let tasks =
            view_mut::<u8>(outputs.result()).chunks_mut(rows * len).zip(view(input).chunks(rows * pitch));
        team.for_each(tasks, |(to, from)| {
            to.chunks_mut(len)
                .zip(from.chunks(pitch))
                .for_each(|(to, from)| to.copy_from_slice(&from[start..][..len]));
        });
        Ok(())
    }
}

/// Copies `input` into the columns of `output` from `column` on.
fn paste(team: &Team, input: &Tensor, column: usize, output: &mut Tensor) -> Result<()> {
    let (dtype, size, width) = (output.dtype(), output.dtype().size(), output.columns());
    let block = view_mut::<u8>(output);
    // Whole rows are contiguous, so they are copied in long runs whatever their length.
    let (run, pitch) = if input.columns() == width { (CHUNK, CHUNK) } else { (input.columns(), width) };
    let share = CHUNK.div_ceil(run);
    let scratch = || filled(0.0, if input.dtype() == dtype { 0 } else { run.min(input.len()) });
    team.try_for_each(block.chunks_mut(share * pitch * size).enumerate(), scratch, |values, (task, runs)| {
        for (number, bytes) in (task * share..).zip(runs.chunks_mut(pitch * size)) {
            let (first, len) = (number * run, run.min(bytes.len() / size));
            let bytes = &mut bytes[column * size..][..len * size];
            if input.dtype() == dtype {
                bytes.copy_from_slice(&view(input)[first * size..][..len * size]);
            } else {
                load(input, first, &mut values[..len]);
                store(&values[..len], dtype, bytes);
            }
        }
        Ok(())
    })
}
