//! Softmax over the channels of each row.

use sparsefold_core::{
    Call, DType, Result,
    ops::{Tensors, softmax::Softmax},
};

use super::{Enqueue, row_tile::RowTile};
use crate::{
    Backend, Program, Source,
    constants::THREADS,
    program::chain::Chain,
    queue::{Queue, argument::Rows},
};

fn program(tile: RowTile, dtype: DType, chain: &Chain<'_>) -> Program {
    chain.define(tile.program(Source::shared("softmax"), dtype))
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(vec![program(
        RowTile::for_one_matrix(20, THREADS as usize),
        DType::F16,
        &Chain::new(&[], DType::F16)?,
    )])
}

impl Enqueue for Softmax {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input], output) = (call.inputs.required(), &*outputs.result());
        let (input, chain) = (queue.aligned(input)?, queue.aligned_chain(call.inputs.chain, output.dtype())?);
        let (tile, live) = (
            RowTile::for_one_matrix(input.columns(), queue.threads()),
            Rows::of_matrix(&input, call.inputs.sites),
        );
        queue.launch(
            &program(tile, input.dtype(), &chain),
            "softmax",
            tile.batches(input.rows()),
            &[&*input, &live, &chain, output],
        )
    }
}
