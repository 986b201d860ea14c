//! The arguments of a batch norm that uses the batch's own statistics.

use crate::{DType, Tensor};

/// What follows the standardising of each channel: `relu(x * weight + bias + residual)`.
///
/// The weight, the bias and any [`Running`] statistics have one value for each channel, and all have the type of
/// the input or all are `f32`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BatchNorm<'a> {
    /// What is added to each variance.
    pub epsilon: f32,
    /// The factors.
    pub weight: Option<&'a Tensor>,
    /// The terms.
    pub bias: Option<&'a Tensor>,
    /// A tensor of the input's shape and type.
    pub residual: Option<&'a Tensor>,
    /// Whether negative results become zero. NaN stays NaN.
    pub relu: bool,
}

impl<'a> BatchNorm<'a> {
    /// A norm that only standardises.
    pub fn new(epsilon: f32) -> Self {
        Self { epsilon, weight: None, bias: None, residual: None, relu: false }
    }

    /// Scales and shifts each channel.
    pub fn with_affine(self, weight: &'a Tensor, bias: &'a Tensor) -> Self {
        Self { weight: Some(weight), bias: Some(bias), ..self }
    }

    /// Then adds a tensor.
    pub fn with_residual(self, residual: &'a Tensor) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Ends with a ReLU.
    pub fn with_relu(self) -> Self {
        Self { relu: true, ..self }
    }
}

/// Statistics that each batch moves towards its own, in place.
#[derive(Debug)]
#[non_exhaustive]
pub struct Running<'a> {
    /// Each channel's mean.
    pub mean: &'a mut Tensor,
    /// Its unbiased variance.
    pub variance: &'a mut Tensor,
    /// The new batch's share.
    pub momentum: f32,
    /// A 64-bit count of the batches, as two `i32`, the low one first.
    #[doc(hidden)]
    pub batches: Option<&'a mut Tensor>,
}

impl<'a> Running<'a> {
    /// Statistics that become `(1 - momentum) * old + momentum * new`.
    pub fn new(mean: &'a mut Tensor, variance: &'a mut Tensor, momentum: f32) -> Self {
        Self { mean, variance, momentum, batches: None }
    }
}

/// What a batch norm's gradient needs besides its input.
#[derive(Debug)]
pub struct NormState {
    /// `f32`, `[4, channels]`: the means, the inverse deviations, those times the weight, and the bias.
    #[doc(hidden)]
    pub statistics: Tensor,
    /// The type of the weight and bias, if there is either.
    #[doc(hidden)]
    pub parameters: Option<DType>,
    #[doc(hidden)]
    pub relu: bool,
    /// The result, if both a residual and a ReLU came into it.
    #[doc(hidden)]
    pub output: Option<Tensor>,
}

/// The gradients of a batch norm.
#[derive(Debug)]
pub struct NormGradients {
    /// That of its input.
    pub input: Tensor,
    /// That of its residual, if a ReLU followed one. Otherwise that is the upstream gradient itself.
    pub residual: Option<Tensor>,
    /// Those of its weight and bias, if it had either.
    pub affine: Option<[Tensor; 2]>,
}
