//! Reductions over many rows: global pooling, its gradient, and the gradient of a bias.

use std::sync::Arc;

use sparsefold_core::{
    Call, DType, Result, Role, Sites, Tensor,
    ops::{
        Tensors,
        global_pool::{GlobalPool, GlobalPoolGradient, SumRows},
    },
};

use super::{Enqueue, pool::mode};
use crate::{
    Backend, Program, Source,
    constants::{POOL_SUM, STRIP},
    queue::{
        Queue,
        argument::{Rows, elements},
    },
};

fn program(dtype: DType) -> Program {
    Program::typed(Source::shared("global_pool"), dtype)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(DType::FLOATS.iter().copied().map(program).collect())
}

impl Enqueue for GlobalPool {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input], sites, pooling, output) =
            (call.inputs.required(), call.inputs.sites[0], self.pooling, outputs.result());
        let rows = (Rows::of(sites), sites.rows());
        queue.combine_samples(mode(pooling)?, input, rows, Some(&queue.sample_keys(sites)?.0), output)
    }
}

impl Enqueue for GlobalPoolGradient {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input, pooled, upstream], sites) = (call.inputs.required(), call.inputs.sites[0]);
        let (pooling, output) = (self.0.pooling, &*outputs.result());
        let (program, mode) = (program(input.dtype()), mode(pooling)?);
        let (coords, width, batch) = (sites.coords(), sites.coords().columns(), sites.grid().batch());
        let (columns, count) = (input.columns(), elements(input));
        let tallies = queue.zeros(Role::Workspace, pooled.len())?;
        queue.for_each(
            &program,
            "tally_rows",
            input.len(),
            &[&mode, coords, &width, &batch, input, pooled, &columns, &count, &tallies],
        )?;
        queue.for_each(
            &program,
            "global_pool_gradient",
            input.len(),
            &[&mode, coords, &width, &batch, upstream, &tallies, &columns, &count, output],
        )
    }
}

impl Enqueue for SumRows {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let [upstream] = call.inputs.required();
        queue.combine_samples(
            POOL_SUM,
            upstream,
            queue.summed_rows(upstream, call.inputs.sites)?,
            None,
            outputs.result(),
        )
    }
}

/// The `keys` of `samples.h`.
pub(super) struct SampleKeys(pub(super) Tensor);

/// The work-groups among which one sample's rows are shared.
pub(super) fn parts_of_each(rows: usize, samples: usize) -> usize {
    const ROWS_PER_PART: usize = 256;
    const MAX_PARTS: usize = 256;
    (rows / samples / ROWS_PER_PART).clamp(1, MAX_PARTS)
}

impl<B: Backend> Queue<'_, B> {
    pub(super) fn sample_keys(&self, sites: &Sites) -> Result<Arc<SampleKeys>> {
        let (coords, batch) = (sites.coords(), sites.grid().batch());
        let build = || {
            self.keys_by_number(
                Role::Rulebook,
                coords,
                coords.columns(),
                &Rows::of(sites),
                batch,
                sites.is_ordered(),
            )
        };
        sites.derived().get_or_build(|| self.aside(build).map(SampleKeys))
    }

    /// The `keys` of `samples.h` for any `numbers` that are `pitch` apart, of which those below `limit` count.
    pub(super) fn keys_by_number(
        &self,
        role: Role,
        numbers: &Tensor,
        pitch: usize,
        rows: &Rows<'_>,
        limit: u32,
        is_ordered: bool,
    ) -> Result<Tensor> {
        let keys = self.words(role, 2 * rows.0)?;
        self.for_each(
            &program(DType::F32),
            "write_sample_keys",
            rows.0,
            &[numbers, &pitch, rows, &limit, &keys],
        )?;
        if is_ordered { Ok(keys) } else { self.radix_sort(role, keys, 32..33 + limit.ilog2()) }
    }

    fn combine_samples(
        &self,
        mode: u32,
        input: &Tensor,
        (live, planned_rows): (Rows<'_>, usize),
        keys: Option<&Tensor>,
        output: &Tensor,
    ) -> Result<()> {
        let (rows, columns) = (input.rows(), input.columns());
        let (samples, strips) = (output.len() / columns, columns.div_ceil(STRIP as usize));
        let parts = parts_of_each(planned_rows, samples);
        let partials = self.context.allocate(Role::Workspace, DType::F32, &[samples, parts, columns])?;
        self.launch(
            &program(input.dtype()),
            "combine_parts",
            samples * parts * strips,
            &[&mode, input, &live, &columns, &keys, &parts, &partials],
        )?;
        self.launch(
            &program(output.dtype()),
            "conclude_samples",
            samples * strips,
            &[&mode, &partials, &rows, &columns, &keys, &parts, output],
        )
    }
}
