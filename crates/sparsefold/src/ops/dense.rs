//! From sparse tensors to dense ones.

use sparsefold_core::{
    Layout, Result, Sites, Tensor,
    ops::{
        Inputs,
        dense::{Densify, DensifyGradient},
    },
};

use crate::Device;

impl Device {
    /// The whole grid, with zeros at the inactive cells.
    ///
    /// Of duplicate rows the lowest is taken, and rows outside the grid are left out.
    pub fn densify(&self, layout: Layout, sites: &Sites, input: &Tensor) -> Result<Tensor> {
        self.result(Densify::new(layout), Inputs::new(&[Some(input)]).on(&[sites]))
    }

    /// The gradient of [`densify`](Self::densify)'s input, from that of the dense tensor.
    pub fn densify_gradient(&self, layout: Layout, sites: &Sites, upstream: &Tensor) -> Result<Tensor> {
        self.result(DensifyGradient(Densify::new(layout)), Inputs::new(&[Some(upstream)]).on(&[sites]))
    }
}
