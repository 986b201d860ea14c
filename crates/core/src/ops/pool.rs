//! Pooling over a window.

use serde::{Deserialize, Serialize};

use super::{
    Backward, Definition, Geometry, Inputs, Signature, Tensors,
    check::{check_exactly, check_features},
};
use crate::Result;

/// How the rows that a pooling layer finds are combined. Where it finds none, the result is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pooling {
    /// The largest value, or NaN if there is one.
    Max,
    /// The largest of the values and zero, or NaN if there is one.
    MaxFromZero,
    /// The mean of the rows that are present.
    Average,
    /// Their sum. Through a transposed or inverse rulebook, this is unpooling.
    Sum,
}

impl Pooling {
    /// Whether the result is one of the values, and not made of all of them.
    #[doc(hidden)]
    pub fn takes_maximum(self) -> bool {
        matches!(self, Self::Max | Self::MaxFromZero)
    }
}

/// Combines, for each output row and channel, the input rows that the rulebook gives it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    /// How they are combined.
    pub pooling: Pooling,
}

impl Definition for Pool {
    fn signature(&self) -> &'static Signature {
        &const { Signature { geometry: Geometry::Rulebook, ..Signature::new("pool", &["the input"]) } }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input], rulebook) = (inputs.required(), inputs.rulebook());
        check_features("the input", input, rulebook.input())?;
        Tensors::describe(input.dtype(), &[rulebook.output().rows(), input.columns()])
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        gradient_by(PoolGradient(*self).into(), backward)
    }
}

/// The gradient of [`Pool`]'s input. Every input that equals a maximum gets that maximum's gradient in full.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct PoolGradient(pub Pool);

impl Definition for PoolGradient {
    fn signature(&self) -> &'static Signature {
        &const { Signature { geometry: Geometry::Rulebook, ..Signature::new("pool gradient", OPERANDS) } }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        describe_gradient(self.0.outputs(inputs)?, inputs)
    }
}

/// What the gradient of any kind of pooling reads.
pub(super) const OPERANDS: &[&str] = &["the input", "the pooled tensor", "the upstream gradient"];

/// Runs an operation that reads those.
pub(super) fn gradient_by(op: super::Op, backward: &Backward<'_>) -> Result<Tensors> {
    let operands = [backward.inputs.optional(0), backward.output(0), Some(backward.upstream)];
    backward.runner.outputs(op, backward.inputs.with(&operands))
}

/// Checks those against the description of the pooling's own result.
pub(super) fn describe_gradient(forward: Tensors, inputs: &Inputs<'_>) -> Result<Tensors> {
    let ([input, pooled, upstream], expected) = (inputs.required(), forward.into_result());
    check_exactly("the pooled tensor", pooled, expected.dtype(), expected.shape())?;
    check_exactly("the upstream gradient", upstream, expected.dtype(), expected.shape())?;
    Tensors::describe(input.dtype(), input.shape())
}
