//! Between rows of features and a dense grid.

use sparsefold_core::{DType, Layout, Result, Sites, Tensor};

use crate::{Backend, Program, queue::Queue, sources, tensors::elements};

pub(crate) fn dense_program(axes: usize, dtype: DType) -> Program {
    Program::spatial(&sources::DENSE, axes).define_type("TYPE", dtype)
}

impl<B: Backend> Queue<'_, B> {
    pub(crate) fn densify(
        &self,
        layout: Layout,
        sites: &Sites,
        input: &Tensor,
        output: &Tensor,
    ) -> Result<()> {
        self.clear(output)?;
        self.move_rows("densify", layout, sites, input, output)
    }

    pub(crate) fn densify_gradient(
        &self,
        layout: Layout,
        sites: &Sites,
        upstream: &Tensor,
        output: &Tensor,
    ) -> Result<()> {
        self.move_rows("densify_gradient", layout, sites, output, upstream)
    }

    fn move_rows(
        &self,
        kernel: &'static str,
        layout: Layout,
        sites: &Sites,
        rows: &Tensor,
        dense: &Tensor,
    ) -> Result<()> {
        let (coords, links, grid) = (self.aligned(sites.coords())?, self.links(sites)?, sites.grid());
        let (program, channels_first) =
            (dense_program(grid.axes(), rows.dtype()), layout == Layout::ChannelsFirst);
        self.for_each(
            &program,
            kernel,
            rows.len(),
            &[&*coords, &links, grid, &rows.columns(), &channels_first, &elements(rows), rows, dense],
        )
    }
}
