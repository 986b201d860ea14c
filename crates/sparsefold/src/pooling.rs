//! Pooling and its gradients.

use sparsefold_core::{Pooling, Result, Rulebook, Sites, Tensor};

use crate::Device;

impl Device {
    /// Combines, for each output row and channel, the input rows that the rulebook joins to it.
    pub fn pool(&self, pooling: Pooling, rulebook: &Rulebook, input: &Tensor) -> Result<Tensor> {
        self.check_features("the input", input, rulebook.input())?;
        let shape = [rulebook.output().rows(), input.columns()];
        // SAFETY: the input was checked, and the output has a row of its width for each output site.
        self.produce(input.dtype(), &shape, |operations, context, output| unsafe {
            operations.pool(context, pooling, rulebook, input, output)
        })
    }

    /// The gradient of the `input` from which [`pool`](Self::pool) made `pooled`.
    ///
    /// Every input that equals a maximum gets that maximum's gradient in full.
    pub fn pool_gradient(
        &self,
        pooling: Pooling,
        rulebook: &Rulebook,
        input: &Tensor,
        pooled: &Tensor,
        upstream: &Tensor,
    ) -> Result<Tensor> {
        self.check_features("the input", input, rulebook.input())?;
        self.check_pooled(input, rulebook.output().rows(), pooled, upstream)?;
        // SAFETY: all three tensors were checked, and the output has the input's shape.
        self.produce(input.dtype(), input.shape(), |operations, context, output| unsafe {
            operations.pool_gradient(context, pooling, rulebook, input, pooled, upstream, output)
        })
    }

    /// Combines all the rows of each sample into a tensor of shape `[batch, channels]`.
    ///
    /// Duplicates all count. A sample with no rows gives zeros.
    pub fn global_pool(&self, pooling: Pooling, sites: &Sites, input: &Tensor) -> Result<Tensor> {
        self.check_features("the input", input, sites)?;
        let shape = [sites.grid().batch() as usize, input.columns()];
        // SAFETY: the input was checked, and the output has a row of its width for each sample.
        self.produce(input.dtype(), &shape, |operations, context, output| unsafe {
            operations.global_pool(context, pooling, sites, input, output)
        })
    }

    /// The gradient of the `input` from which [`global_pool`](Self::global_pool) made `pooled`.
    ///
    /// Of the rows that equal a maximum, only the lowest gets its gradient.
    pub fn global_pool_gradient(
        &self,
        pooling: Pooling,
        sites: &Sites,
        input: &Tensor,
        pooled: &Tensor,
        upstream: &Tensor,
    ) -> Result<Tensor> {
        self.check_features("the input", input, sites)?;
        self.check_pooled(input, sites.grid().batch() as usize, pooled, upstream)?;
        // SAFETY: all three tensors were checked, and the output has the input's shape.
        self.produce(input.dtype(), input.shape(), |operations, context, output| unsafe {
            operations.global_pool_gradient(context, pooling, sites, input, pooled, upstream, output)
        })
    }

    fn check_pooled(&self, input: &Tensor, rows: usize, pooled: &Tensor, upstream: &Tensor) -> Result<()> {
        let shape = [rows, input.columns()];
        self.check_exactly("the pooled tensor", pooled, input.dtype(), &shape)?;
        self.check_exactly("the upstream gradient", upstream, input.dtype(), &shape)
    }
}
