//! From sparse tensors to dense ones.

use sparsefold_core::{Grid, Layout, Result, Sites, Tensor};

use crate::{Device, validate::check_channels};

fn dense_shape(layout: Layout, grid: &Grid, channels: usize) -> Vec<usize> {
    let mut shape: Vec<_> =
        [grid.batch()].iter().chain(grid.shape()).map(|&extent| extent as usize).collect();
    shape.insert(channel_dimension(layout, grid), channels);
    shape
}

fn channel_dimension(layout: Layout, grid: &Grid) -> usize {
    match layout {
        Layout::ChannelsFirst => 1,
        Layout::ChannelsLast => 1 + grid.axes(),
    }
}

impl Device {
    /// The whole grid, with zeros at the inactive cells.
    ///
    /// Of duplicate rows the lowest is taken, and rows outside the grid are left out.
    pub fn densify(&self, layout: Layout, sites: &Sites, input: &Tensor) -> Result<Tensor> {
        self.check_features("the input", input, sites)?;
        let shape = dense_shape(layout, sites.grid(), input.columns());
        // SAFETY: the input was checked, and the output covers the grid.
        self.produce(input.dtype(), &shape, |operations, context, output| unsafe {
            operations.densify(context, layout, sites, input, output)
        })
    }

    /// The gradient of [`densify`](Self::densify)'s input, from that of the dense tensor.
    pub fn densify_gradient(&self, layout: Layout, sites: &Sites, upstream: &Tensor) -> Result<Tensor> {
        let what = "the upstream gradient";
        let channels = upstream.shape().get(channel_dimension(layout, sites.grid())).copied().unwrap_or(1);
        self.check_device("the tensor of coords", sites.device())?;
        self.check_float(what, upstream)?;
        self.check_exactly(what, upstream, upstream.dtype(), &dense_shape(layout, sites.grid(), channels))?;
        check_channels(what, channels)?;
        // SAFETY: the gradient covers the grid, and the output has a row of its width for each site.
        self.produce(upstream.dtype(), &[sites.rows(), channels], |operations, context, output| unsafe {
            operations.densify_gradient(context, layout, sites, upstream, output)
        })
    }
}
