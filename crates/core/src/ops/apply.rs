//! A chain on its own.

use serde::Deserialize;

use super::{
    Backward, Definition, Inputs, Signature, Tensors,
    chain::{check_chain, check_chain_gradient},
    check::check_float,
};
use crate::{DType, Result};

/// Passes each element of a tensor of any type through the chain. Its last dimension is its channels.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Apply;

impl Definition for Apply {
    fn signature(&self) -> &'static Signature {
        &const { Signature { takes_chain: true, ..Signature::new("elementwise", &["the input"]) } }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [input] = inputs.required();
        Tensors::describe(check_chain(inputs.chain, input.dtype(), input.shape())?, input.shape())
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let [input] = backward.inputs.required();
        let operands = [Some(input), Some(backward.upstream)];
        backward
            .run(ApplyGradient { dtype: input.dtype() }, backward.inputs.with(&operands))
            .map(Tensors::from)
    }
}

/// The gradient of [`Apply`]'s input. Casts between floats let it through, and at a kink it is PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApplyGradient {
    /// The type of the result.
    pub dtype: DType,
}

impl Definition for ApplyGradient {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                takes_chain: true,
                ..Signature::new("elementwise gradient", &["the input", "the upstream gradient"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [input, upstream] = inputs.required();
        check_float("the input", input.dtype())?;
        check_float("the gradient", self.dtype)?;
        check_chain_gradient(inputs.chain, upstream, input.shape())?;
        Tensors::describe(self.dtype, input.shape())
    }
}
