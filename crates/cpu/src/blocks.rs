//! The loop that convolution and pooling share: sum one block of targets in the cache, then write it.

use std::{marker::PhantomData, ops::Range, slice};

use sparsefold_core::{DType, Result, Tensor};

use crate::{
    chain::{BATCH_VALUES, Chain, Rows},
    floats::store,
    memory::{Aligned, prefer_huge_pages, prefetch, view_mut},
    pairs::{BLOCK_ROWS, Block, Pairs},
    threads::Team,
};

/// How the output's columns are cut into *strips*, none of which crosses from one group to the next.
#[derive(Clone, Copy)]
pub struct Strips {
    pub groups: usize,
    /// The columns of one group.
    pub columns: usize,
    /// The columns of a whole strip, and the distance between two rows of its sums.
    pub width: usize,
}

/// Some consecutive columns of one group.
pub struct Strip {
    pub group: usize,
    pub columns: Range<usize>,
}

impl Strips {
    /// The most columns whose sums stay in the second-level cache beside their operands.
    pub const WIDEST: usize = 128;

    /// Strips of columns that are not grouped.
    pub fn plain(columns: usize) -> Self {
        Self { groups: 1, columns, width: columns.min(Self::WIDEST) }
    }

    fn per_group(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    fn get(&self, number: usize) -> Strip {
        let start = number % self.per_group() * self.width;
        Strip { group: number / self.per_group(), columns: start..self.columns.min(start + self.width) }
    }
}

/// Writes `output`, whose rows are the targets of `pairs`.
///
/// `sum` is called for each block and strip with zeroed sums: `strips.width` of them for each slot.
pub fn write_blocks(
    team: &Team,
    pairs: &Pairs,
    strips: Strips,
    chain: &Chain<'_>,
    output: &mut Tensor,
    sum: impl Fn(Block<'_>, &Strip, &mut [f32]) + Sync,
) -> Result<()> {
    let (columns, count) = (strips.groups * strips.columns, strips.groups * strips.per_group());
    prefer_huge_pages(output);
    let output = SharedOutput::new(output);
    let scratch = || Aligned::new((BLOCK_ROWS + 1) * strips.width);
    team.try_for_each(0..pairs.len() * count, scratch, |scratch, task| {
        let (block, strip) = (pairs.block(task / count), strips.get(task % count));
        let (sums, rest) = scratch.values().split_at_mut(block.rows.len() * strips.width);
        bytemuck::fill_zeroes(sums);
        sum(block, &strip, sums);

        let (first, len) = (strip.group * strips.columns + strip.columns.start, strip.columns.len());
        let start = |slot: usize| block.rows[slot] as usize * columns + first;
        // A few rows at a time stay in the nearest cache, while the next ones' places are fetched.
        let batch = BATCH_VALUES.div_ceil(strips.width);
        for (number, sums) in sums.chunks_mut(batch * strips.width).enumerate() {
            let slot = number * batch;
            (slot + batch..block.rows.len()).take(batch).map(start).for_each(|start| {
                output.prefetch(start, len);
                chain.prefetch(start, len);
            });
            let start = |row: usize| start(slot + row);
            chain.apply(&Rows { pitch: strips.width, channels: first..first + len, start }, sums, rest)?;
            for (row, sums) in sums.chunks_exact(strips.width).enumerate() {
                // SAFETY: no other task has both this row and these columns.
                unsafe { output.store(start(row), &sums[..len]) };
            }
        }
        Ok(())
    })
}

/// A tensor whose scattered rows several threads write.
struct SharedOutput<'a> {
    start: *mut u8,
    len: usize,
    dtype: DType,
    borrow: PhantomData<&'a mut Tensor>,
}

// SAFETY: the only access is through `store`, whose callers keep the threads apart.
unsafe impl Sync for SharedOutput<'_> {}

impl<'a> SharedOutput<'a> {
    fn new(tensor: &'a mut Tensor) -> Self {
        let (len, dtype) = (tensor.len(), tensor.dtype());
        Self { start: view_mut(tensor).as_mut_ptr(), len, dtype, borrow: PhantomData }
    }

    fn prefetch(&self, first: usize, len: usize) {
        prefetch(self.start.wrapping_add(first * self.dtype.size()), len * self.dtype.size());
    }

    /// # Safety
    ///
    /// No other thread may write the same elements.
    unsafe fn store(&self, first: usize, values: &[f32]) {
        assert!(first + values.len() <= self.len);
        let size = self.dtype.size();
        // SAFETY: the elements are within the borrowed tensor, and the caller has them to itself.
        let bytes = unsafe { slice::from_raw_parts_mut(self.start.add(first * size), values.len() * size) };
        store(values, self.dtype, bytes);
    }
}
