//! Pooling and its gradients.

use sparsefold_core::{
    Pooling, Result, Rulebook, Sites, Tensor,
    ops::{
        Inputs,
        global_pool::{GlobalPool, GlobalPoolGradient},
        pool::{Pool, PoolGradient},
    },
};

use crate::Device;

impl Device {
    /// Combines, for each output row and channel, the input rows that the rulebook joins to it.
    pub fn pool(&self, pooling: Pooling, rulebook: &Rulebook, input: &Tensor) -> Result<Tensor> {
        self.result(Pool { pooling }, Inputs::new(&[Some(input)]).through(rulebook))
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
        let tensors = [input, pooled, upstream].map(Some);
        self.result(PoolGradient(Pool { pooling }), Inputs::new(&tensors).through(rulebook))
    }

    /// Combines all the rows of each sample into a tensor of shape `[batch, channels]`.
    ///
    /// Duplicates all count. A sample with no rows gives zeros.
    pub fn global_pool(&self, pooling: Pooling, sites: &Sites, input: &Tensor) -> Result<Tensor> {
        self.result(GlobalPool { pooling }, Inputs::new(&[Some(input)]).on(&[sites]))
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
        let tensors = [input, pooled, upstream].map(Some);
        self.result(GlobalPoolGradient(GlobalPool { pooling }), Inputs::new(&tensors).on(&[sites]))
    }
}
