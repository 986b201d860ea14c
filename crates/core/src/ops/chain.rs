//! Element-wise operations that follow another operation in its own kernel, or stand alone.

use super::check::{check_channels, check_exactly, check_factor, check_floats};
use crate::{DType, Result, Tensor, require};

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
    /// Multiplies by a tensor of the output's shape, in any float type.
    Product(&'a Tensor),
    /// `x`, times `slope[channel]` where it is negative. The tensor has any float type.
    Prelu(&'a Tensor),
    /// `x`, or `alpha * (exp(x) - 1)` where it is negative.
    Elu(f32),
    /// `tanh(x)`.
    Tanh,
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
            | Self::ScaledResidual(tensor, _)
            | Self::Product(tensor)
            | Self::Prelu(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// Whether the step only adds something, so that gradients pass it unchanged.
    #[doc(hidden)]
    pub fn is_additive(&self) -> bool {
        matches!(self, Self::Bias(_) | Self::Residual(_) | Self::ScaledResidual(..))
    }
}

/// The steps that a backend computes: all but a last cast, which storing the output carries out.
pub fn before_store<'c, 'a>(chain: &'c [PostOp<'a>]) -> &'c [PostOp<'a>] {
    match chain {
        [steps @ .., PostOp::Cast(_)] => steps,
        steps => steps,
    }
}

/// Checks a chain for values of one type and shape, and gives the type of its result.
pub fn check_chain(chain: &[PostOp<'_>], dtype: DType, shape: &[usize]) -> Result<DType> {
    let steps = chain.len();
    require!(steps <= MAX_POST_OPS, "a chain has {steps} post-operations; split it after {MAX_POST_OPS}");
    let channels = shape.last().copied().unwrap_or(1);
    let by_channel =
        |what, tensor| check_channels(what, channels).and_then(|()| check_floats(what, tensor, &[channels]));
    for &step in chain {
        match step {
            PostOp::Bias(bias) => by_channel("the bias", bias)?,
            PostOp::Scale(scale) => by_channel("the scale", scale)?,
            PostOp::Normalize(variance, _) => by_channel("the variance", variance)?,
            PostOp::Prelu(slope) => by_channel("the slope", slope)?,
            PostOp::Residual(residual) | PostOp::ScaledResidual(residual, _) => {
                check_factor("the residual", residual.dtype())?;
                check_exactly("the residual", residual, residual.dtype(), shape)?;
            }
            PostOp::Product(factor) => check_floats("the factor", factor, shape)?,
            PostOp::Clamp(low, high) => {
                require!(low <= high, "a clamp runs from {low} to {high}; give the lower bound first");
            }
            PostOp::Cast(to) => {
                require!(to != DType::I32, "a chain cannot cast to {to}; use f32, f16, bf16 or i8");
            }
            _ => {}
        }
    }
    Ok(match chain.last() {
        Some(&PostOp::Cast(to)) => to,
        _ if DType::FLOATS.contains(&dtype) => dtype,
        _ => DType::F32,
    })
}

/// Checks a chain through which `upstream`, the gradient of its results, is to pass back.
pub fn check_chain_gradient(chain: &[PostOp<'_>], upstream: &Tensor, shape: &[usize]) -> Result<()> {
    check_chain(chain, DType::F32, shape)?;
    let quantizes = chain.iter().any(|step| matches!(step, PostOp::Cast(DType::I8)));
    require!(!quantizes, "a cast to i8 has no gradient; leave it out of the chain");
    check_floats("the upstream gradient", upstream, shape)
}
