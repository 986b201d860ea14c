//! Element-wise operations that follow a convolution, or stand alone.

use crate::{DType, Tensor};

/// The most post-operations in one chain.
pub const MAX_POST_OPS: usize = 32;

/// One step of a *chain*, which changes each value `x` in turn.
///
/// A chain is computed in `f32` and rounded once at its end, except where it has a [`Cast`](Self::Cast).
/// NaN stays NaN through every step but a cast to `i8`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum PostOp<'a> {
    /// `x + bias[channel]`. The tensor has any float type.
    Bias(&'a Tensor),
    /// `x * scale[channel]`. The tensor has any float type.
    Scale(&'a Tensor),
    /// `x / √(variance[channel] + epsilon)`, as in batch norm. The tensor has any float type.
    Normalize(&'a Tensor, f32),
    /// `x * factor`.
    Multiply(f32),
    /// Adds a tensor of the output's shape, in any float type or `i8`.
    Residual(&'a Tensor),
    /// Adds such a tensor times a factor, which dequantises an `i8` one.
    ScaledResidual(&'a Tensor, f32),
    /// `max(x, 0)`.
    Relu,
    /// `x`, times this slope where it is negative.
    LeakyRelu(f32),
    /// `x * (1 + erf(x / √2)) / 2`.
    Gelu,
    /// `x * (1 + tanh(√(2 / π) * (x + 0.044715 x³))) / 2`.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// Keeps `x` between a lowest and a highest value, which may be infinite.
    Clamp(f32, f32),
    /// Rounds to the nearest even value of a float type or of `i8`. As the last step, it sets the output's
    /// type. `i8` saturates at -128 and 127, and takes NaN to zero.
    Cast(DType),
}

impl<'a> PostOp<'a> {
    /// The tensor that the step reads.
    #[doc(hidden)]
    pub fn tensor(&self) -> Option<&'a Tensor> {
        match *self {
            Self::Bias(tensor)
            | Self::Scale(tensor)
            | Self::Normalize(tensor, _)
            | Self::Residual(tensor)
            | Self::ScaledResidual(tensor, _) => Some(tensor),
            _ => None,
        }
    }
}

/// The steps that a backend computes: all but a last cast, which storing the output carries out.
pub fn before_store<'c, 'a>(chain: &'c [PostOp<'a>]) -> &'c [PostOp<'a>] {
    match chain {
        [steps @ .., PostOp::Cast(_)] => steps,
        steps => steps,
    }
}
