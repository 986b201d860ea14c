//! Writing a matrix a few rows at a time, so that they stay in the nearest cache from one step to the next.

use sparsefold_core::{Result, Tensor};

use crate::{
    chain::{BATCH_VALUES, Rows},
    floats::{CHUNK, store},
    memory::{filled, prefer_huge_pages, view_mut},
    threads::Team,
};

/// Some whole rows that follow each other.
#[derive(Clone, Copy)]
pub struct Batch {
    /// The number of the first element.
    pub first: usize,
    pub channels: usize,
}

impl Batch {
    pub fn rows(self) -> Rows<impl Fn(usize) -> usize> {
        Rows {
            pitch: self.channels,
            channels: 0..self.channels,
            start: move |row| self.first + row * self.channels,
        }
    }
}

/// Fills `output` with what `compute` leaves in each batch's values. It also gets `spares` times as much scratch space.
pub fn write_batches(
    team: &Team,
    channels: usize,
    spares: usize,
    output: &mut Tensor,
    compute: impl Fn(Batch, &mut [f32], &mut [f32]) -> Result<()> + Sync,
) -> Result<()> {
    let (dtype, batch) = (output.dtype(), BATCH_VALUES.next_multiple_of(channels));
    let share = CHUNK.next_multiple_of(batch);
    prefer_huge_pages(output);
    let tasks = view_mut::<u8>(output).chunks_mut(share * dtype.size()).enumerate();
    let scratch = || filled(0.0, (1 + spares) * batch);
    team.try_for_each(tasks, scratch, |scratch, (task, bytes)| {
        for (first, bytes) in (task * share..).step_by(batch).zip(bytes.chunks_mut(batch * dtype.size())) {
            let (values, scratch) = scratch.split_at_mut(bytes.len() / dtype.size());
            compute(Batch { first, channels }, values, scratch)?;
            store(values, dtype, bytes);
        }
        Ok(())
    })
}
