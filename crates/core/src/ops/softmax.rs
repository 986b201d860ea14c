//! Softmax over the channels of each row.

use serde::Deserialize;

use super::{Definition, Inputs, Signature, Tensors, chain::check_chain, check::check_matrix};
use crate::Result;

/// `chain(exp(x - largest) / sum)`, with each row's own largest value and sum.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Softmax;

impl Definition for Softmax {
    fn signature(&self) -> &'static Signature {
        &const { Signature { takes_chain: true, ..Signature::new("softmax", &["the input"]) } }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [input] = inputs.required();
        let shape = check_matrix("the input", input)?;
        Tensors::describe(check_chain(inputs.chain, input.dtype(), &shape)?, &shape)
    }
}
