//! Picking rows by their numbers.

use sparsefold_core::{
    ALIGNMENT, Call, Result, Tensor,
    ops::{
        Tensors,
        gather::{Broadcast, Gather},
    },
};

use super::Enqueue;
use crate::{Backend, Program, Source, queue::Queue};

fn program(unit_bytes: usize) -> Program {
    Program::new(Source::shared("gather")).define_size("UNIT_BYTES", unit_bytes)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok([2, ALIGNMENT].map(program).into())
}

impl Enqueue for Gather {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let [input, rows] = call.inputs.required();
        queue.gather(input, rows, outputs.result())
    }
}

impl Enqueue for Broadcast {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let [pooled] = call.inputs.required();
        queue.gather(pooled, call.inputs.sites[0].coords(), outputs.result())
    }
}

impl<B: Backend> Queue<'_, B> {
    /// Each row of `rows` starts with the number of the row to pick.
    pub(super) fn gather(&self, input: &Tensor, rows: &Tensor, output: &Tensor) -> Result<()> {
        let size = output.dtype().size();
        let row_bytes = output.columns() * size;
        let is_wide = B::is_aligned(input.buffer().address()) && row_bytes.is_multiple_of(ALIGNMENT);
        let unit = if is_wide { ALIGNMENT } else { size };
        let (columns, count) = ((row_bytes / unit) as u64, output.bytes() / unit);
        self.for_each(
            &program(unit),
            "gather",
            count,
            &[input, &input.rows(), &columns, rows, &rows.columns(), &(count as u64), output],
        )
    }
}
