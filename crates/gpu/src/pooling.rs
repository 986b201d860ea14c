//! Pooling, its gradients, and the sum of rows that a bias's gradient is.

use sparsefold_core::{DType, Pooling, Result, Role, Rulebook, Sites, Tensor};

use crate::{Backend, Program, queue::Queue, sources, tensors::elements};

/// The numbers of `pool.h`.
fn mode(pooling: Pooling) -> u32 {
    match pooling {
        Pooling::Max => 0,
        Pooling::MaxFromZero => 1,
        _ => 2,
    }
}

const SUM: u32 = 3;

impl<B: Backend> Queue<'_, B> {
    pub(crate) fn pool(
        &self,
        pooling: Pooling,
        rulebook: &Rulebook,
        input: &Tensor,
        output: &Tensor,
    ) -> Result<()> {
        let tiles = self.tiles_in_row_order(rulebook.forward())?;
        self.for_each(
            &Program::typed(&sources::POOL, input.dtype()),
            "pool",
            output.len(),
            &[
                &mode(pooling),
                input,
                &input.columns(),
                &tiles.sources,
                &rulebook.offsets(),
                &tiles.pitch,
                &elements(output),
                output,
            ],
        )
    }

    /// `[input, pooled, upstream]` are as `Operations::pool_gradient` has them.
    pub(crate) fn pool_gradient(
        &self,
        pooling: Pooling,
        rulebook: &Rulebook,
        [input, pooled, upstream]: [&Tensor; 3],
        output: &Tensor,
    ) -> Result<()> {
        let (program, offsets) = (Program::typed(&sources::POOL, input.dtype()), rulebook.offsets());
        let count_sources = || {
            let (tiles, rows) = (self.tiles_in_row_order(rulebook.forward())?, pooled.rows());
            let counts = self.words(Role::Workspace, rows)?;
            self.for_each(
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
        let readers = self.tiles_in_row_order(map)?;
        #[rustfmt::skip]
        return self.for_each(&program, "pool_gradient", output.len(), &[
            &mode(pooling), input, pooled, upstream, &counts.as_ref(), &input.columns(),
            &readers.sources, &offsets, &readers.pitch, &map.centre.unwrap_or(offsets),
            &self.links(rulebook.input())?, &self.links(rulebook.output())?, &elements(output), output,
        ]);
    }

    pub(crate) fn global_pool(
        &self,
        pooling: Pooling,
        sites: &Sites,
        input: &Tensor,
        output: &Tensor,
    ) -> Result<()> {
        let (coords, rows, batch) = (sites.coords(), sites.rows(), sites.grid().batch());
        let program = Program::typed(&sources::GLOBAL_POOL, input.dtype());
        let mut keys = self.words(Role::Workspace, 2 * rows)?;
        self.for_each(
            &program,
            "write_sample_keys",
            rows,
            &[coords, &coords.columns(), &rows, &batch, &keys],
        )?;
        if !sites.is_ordered() {
            keys = self.radix_sort(keys, 32..33 + batch.ilog2())?;
        }
        self.combine_samples(mode(pooling), input, Some(&keys), output)
    }

    pub(crate) fn bias_gradient(&self, upstream: &Tensor, output: &Tensor) -> Result<()> {
        self.combine_samples(SUM, upstream, None, output)
    }

    fn combine_samples(
        &self,
        mode: u32,
        input: &Tensor,
        keys: Option<&Tensor>,
        output: &Tensor,
    ) -> Result<()> {
        const LANES: usize = 32;
        const ROWS_PER_PART: usize = 256;
        const MAX_PARTS: usize = 256;
        let (program, rows, columns) =
            (Program::typed(&sources::GLOBAL_POOL, input.dtype()), input.rows(), input.columns());
        let samples = output.len() / columns;
        let parts = (rows / samples / ROWS_PER_PART).clamp(1, MAX_PARTS);
        let partials = self.context.allocate(Role::Workspace, DType::F32, &[samples, parts, columns])?;
        let groups = samples * parts * columns.div_ceil(LANES);
        self.launch(
            &program,
            "combine_parts",
            groups,
            &[&mode, input, &rows, &columns, &keys, &parts, &partials],
        )?;
        self.for_each(
            &program,
            "conclude_samples",
            output.len(),
            &[&mode, &partials, &rows, &columns, &keys, &parts, &elements(output), output],
        )
    }

    /// `[input, pooled, upstream]` are as `Operations::global_pool_gradient` has them.
    pub(crate) fn global_pool_gradient(
        &self,
        pooling: Pooling,
        sites: &Sites,
        [input, pooled, upstream]: [&Tensor; 3],
        output: &Tensor,
    ) -> Result<()> {
        let (program, mode) = (Program::typed(&sources::GLOBAL_POOL, input.dtype()), mode(pooling));
        let (coords, width, batch) = (sites.coords(), sites.coords().columns(), sites.grid().batch());
        let (columns, count) = (input.columns(), elements(input));
        let tallies = self.zeros(Role::Workspace, pooled.len())?;
        self.for_each(
            &program,
            "tally_rows",
            input.len(),
            &[&mode, coords, &width, &batch, input, pooled, &columns, &count, &tallies],
        )?;
        self.for_each(
            &program,
            "global_pool_gradient",
            input.len(),
            &[&mode, coords, &width, &batch, upstream, &tallies, &columns, &count, output],
        )
    }
}
