//! Between rows of features and a dense grid.

use sparsefold_core::{
    Call, DType, Result, Sites, Tensor,
    ops::{
        Tensors,
        dense::{Densify, DensifyGradient},
    },
};

use super::Enqueue;
use crate::{
    Backend, Program, Source,
    queue::{Queue, argument::Rows},
};

fn program(axes: usize, dtype: DType) -> Program {
    Program::spatial(Source::shared("dense"), axes).define_type("TYPE", dtype)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(DType::FLOATS.iter().map(|&dtype| program(3, dtype)).collect())
}

impl Enqueue for Densify {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let [input] = call.inputs.required();
        queue.clear(outputs.result())?;
        queue.move_rows("densify", self, call.inputs.sites[0], input, outputs.result())
    }
}

impl Enqueue for DensifyGradient {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let [upstream] = call.inputs.required();
        queue.move_rows("densify_gradient", &self.0, call.inputs.sites[0], outputs.result(), upstream)
    }
}

impl<B: Backend> Queue<'_, B> {
    fn move_rows(
        &self,
        kernel: &'static str,
        op: &Densify,
        sites: &Sites,
        rows: &Tensor,
        dense: &Tensor,
    ) -> Result<()> {
        let (coords, links, grid) = (self.aligned(sites.coords())?, self.links(sites)?, sites.grid());
        let [of_sample, of_0, of_1, of_2, of_3, of_channel] = op.arrange(grid, rows.columns())?.1;
        #[rustfmt::skip]
        return self.for_each(&program(grid.axes(), rows.dtype()), kernel, rows.len(), &[
            &*coords, &links, grid, &of_sample, &of_0, &of_1, &of_2, &of_3, &of_channel, &rows.columns(), &Rows::of(sites), rows, dense,
        ]);
    }
}
