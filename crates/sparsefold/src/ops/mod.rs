//! The public methods of [`Device`]. Each only names an operation of `sparsefold_core::ops`, and its inputs.

mod chain;
mod convolution;
mod dense;
mod interpolation;
mod norm;
mod packed;
mod points;
mod pooling;
mod sites;
mod tensors;

use sparsefold_core::{
    Op, Result, Tensor, invalid,
    ops::{Backward, Inputs},
};

pub use self::{convolution::Convolution, norm::LayerNorm, packed::PackedWeight, points::Encoding};
use crate::Device;

/// The gradients of a layer, through all of its chain.
#[derive(Debug)]
#[non_exhaustive]
pub struct Gradients {
    /// That of its input.
    pub input: Tensor,
    /// That of its weight, if it has one.
    pub weight: Option<Tensor>,
    /// That of its bias, if it has one.
    pub bias: Option<Tensor>,
    /// That of a convolution's [residual](Convolution::with_residual), if it has one.
    pub residual: Option<Tensor>,
    /// For each of its post-operations, that of the step's tensor. A variance and an `i8` residual have none.
    pub post_ops: Vec<Option<Tensor>>,
}

impl Device {
    /// The gradients of an operation whose tensors are an input, a weight and a bias, or the first of these.
    fn gradients(&self, op: Op, inputs: Inputs<'_>, upstream: &Tensor) -> Result<Gradients> {
        let backward =
            Backward { runner: self, inputs, outputs: &[], new_sites: None, upstream, wanted: &[true; 3] };
        let [input, weight, bias] = self.gradient(&op, &backward)?.into_slots();
        let input = input.ok_or_else(|| invalid!("the input has no gradient"))?;
        Ok(Gradients { input, weight, bias, residual: None, post_ops: backward.chain_gradients(op)? })
    }
}
