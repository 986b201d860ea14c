//! Pooling over a window, and its gradient.

use sparsefold_core::{
    Call, DType, Pooling, Result, Role, invalid,
    ops::{
        Tensors,
        pool::{Pool, PoolGradient},
    },
};

use super::Enqueue;
use crate::{
    Backend, Program, Source, constants,
    queue::{Queue, argument::elements},
};

/// A pooling's number in `constants.h`.
pub(super) fn mode(pooling: Pooling) -> Result<u32> {
    match pooling {
        Pooling::Max => Ok(constants::POOL_MAX),
        Pooling::MaxFromZero => Ok(constants::POOL_MAX_FROM_ZERO),
        Pooling::Average => Ok(constants::POOL_AVERAGE),
        Pooling::Sum => Ok(constants::POOL_SUM),
        _ => Err(invalid!("no GPU kernel computes {pooling:?} pooling")),
    }
}

fn program(dtype: DType) -> Program {
    Program::typed(Source::shared("pool"), dtype)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(DType::FLOATS.iter().copied().map(program).collect())
}

impl Enqueue for Pool {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input], rulebook, output) =
            (call.inputs.required(), call.inputs.rulebook(), &*outputs.result());
        let tiles = queue.tiles_in_row_order(rulebook.forward())?;
        #[rustfmt::skip]
        return queue.for_each(&program(input.dtype()), "pool", output.len(), &[
            &mode(self.pooling)?, input, &input.columns(), &tiles.sources, &rulebook.offsets(), &tiles.pitch, &elements(output), output,
        ]);
    }
}

impl Enqueue for PoolGradient {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input, pooled, upstream], rulebook) = (call.inputs.required(), call.inputs.rulebook());
        let (pooling, output) = (self.0.pooling, &*outputs.result());
        let (program, offsets) = (program(input.dtype()), rulebook.offsets());
        let count_sources = || {
            let (tiles, rows) = (queue.tiles_in_row_order(rulebook.forward())?, pooled.rows());
            let counts = queue.words(Role::Workspace, rows)?;
            queue.for_each(
                &program,
                "count_sources",
                rows,
                &[&tiles.sources, &offsets, &tiles.pitch, &rows, &counts],
            )?;
            Ok(counts)
        };
        let counts = (pooling == Pooling::Average).then(count_sources).transpose()?;
        // The order of the offsets plays no part, so a mirrored map serves as it is.
        let (map, _) = rulebook.backward();
        let readers = queue.tiles_in_row_order(map)?;
        #[rustfmt::skip]
        return queue.for_each(&program, "pool_gradient", output.len(), &[
            &mode(pooling)?, input, pooled, upstream, &counts.as_ref(), &input.columns(),
            &readers.sources, &offsets, &readers.pitch, &map.centre.unwrap_or(offsets),
            &queue.links(rulebook.input())?, &queue.links(rulebook.output())?, &elements(output), output,
        ]);
    }
}
