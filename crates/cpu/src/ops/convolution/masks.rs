//! Where the features are not zero.

use std::ops::Range;

use sparsefold_core::{DType, ExecutionContext, Result, Role, Tensor};

use crate::{
    floats::CHUNK,
    kernels::masked::{MASK_BITS, Mask, MaskedSet},
    memory::{LINE_FLOATS, collect, view, view_mut},
    threads::Team,
};

/// How a group's read channels are cut into *slices*, each of which is summed in registers on its own.
#[derive(Clone, Copy)]
pub struct Slices {
    pub depth: usize,
    len: usize,
}

impl Slices {
    pub fn whole(depth: usize) -> Self {
        Self { depth, len: depth }
    }

    /// The fewest that have one mask each, as equal as whole cache lines allow.
    pub fn masked(depth: usize) -> Self {
        Self { depth, len: depth.div_ceil(depth.div_ceil(MASK_BITS)).next_multiple_of(LINE_FLOATS) }
    }

    pub fn count(self) -> usize {
        self.depth.div_ceil(self.len)
    }

    pub fn get(self, number: usize) -> Range<usize> {
        number * self.len..self.depth.min((number + 1) * self.len)
    }

    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count()).map(move |number| self.get(number))
    }
}

/// The share of the values that are not zero, judged by some runs of them.
pub fn density(values: &[f32]) -> f32 {
    const RUNS: usize = 64;
    const RUN: usize = 128;
    let runs = values.chunks(values.len().div_ceil(RUNS).max(1)).map(|part| &part[..part.len().min(RUN)]);
    let (nonzeros, all) = runs.fold((0, 0), |(nonzeros, all), run| {
        (nonzeros + run.iter().filter(|&&value| value != 0.0).count(), all + run.len())
    });
    nonzeros as f32 / all.max(1) as f32
}

/// A mask for each slice of each group, and each row.
pub struct Masks {
    tensor: Tensor,
    rows: usize,
}

impl Masks {
    /// Marks rows of `groups` groups, with a set that the processor supports.
    pub fn new(
        context: &ExecutionContext,
        team: &Team,
        set: &MaskedSet,
        values: &[f32],
        groups: usize,
        slices: Slices,
    ) -> Result<Self> {
        let columns = groups * slices.depth;
        let (rows, share) = (values.len() / columns, CHUNK.div_ceil(columns));
        let shape = [groups * slices.count(), rows, size_of::<Mask>()];
        let mut tensor = context.allocate(Role::Workspace, DType::I8, &shape)?;
        // A task takes all the slices of some rows, so that it reads the values in order.
        let of_slices = view_mut::<Mask>(&mut tensor).chunks_exact_mut(rows.max(1));
        let mut shares = collect(of_slices.map(|masks| masks.chunks_mut(share)))?;
        let tasks = values.chunks(share * columns).map(|values| {
            (values, collect(shares.iter_mut().map(|shares| shares.next().unwrap_or_default())))
        });
        let mark = |(): &mut (), (values, masks): (&[f32], Result<Vec<&mut [Mask]>>)| {
            let mut masks = masks?;
            for (row, values) in values.chunks_exact(columns).enumerate() {
                let parts = values.chunks_exact(slices.depth).flat_map(|group| group.chunks(slices.len));
                for (masks, part) in masks.iter_mut().zip(parts) {
                    // SAFETY: the set is supported.
                    masks[row] = unsafe { (set.mark)(part) };
                }
            }
            Ok(())
        };
        team.try_for_each(tasks, || Ok(()), mark)?;
        Ok(Self { tensor, rows })
    }

    /// Each row's mask for the slice that has this number in a row.
    pub fn of(&self, slice: usize) -> &[Mask] {
        &view(&self.tensor)[slice * self.rows..][..self.rows]
    }
}
