//! A rulebook written out.

use sparsefold_core::{
    Call, Result,
    ops::{Tensors, table::Table},
};

use super::Enqueue;
use crate::{Backend, queue::Queue};

impl Enqueue for Table {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        queue.table(call.inputs.rulebook().forward(), outputs.result())
    }
}
