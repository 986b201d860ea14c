//! Batch norm with the batch's own statistics. With fixed ones it is a chain instead.

use serde::Deserialize;

use super::{
    Backward, Definition, Inputs, Signature, Tensors,
    check::{check_exactly, check_matrix},
};
use crate::{DType, Result, Tensor, require};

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

/// Runs a [`BatchNorm`], and moves any [`Running`] statistics. It returns the result, and a [`NormState`]'s statistics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrainBatchNorm {
    /// What is added to each variance.
    pub epsilon: f32,
    /// Whether negative results become zero.
    pub relu: bool,
    /// The new batch's share of the running statistics.
    pub momentum: f32,
}

impl Definition for TrainBatchNorm {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 1,
                updates_from: Some(4),
                ..Signature::new(
                    "batch norm",
                    &[
                        "the input",
                        "the weight",
                        "the bias",
                        "the residual",
                        "the running mean",
                        "the running variance",
                        "the count of batches",
                    ],
                )
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input], epsilon) = (inputs.required(), self.epsilon);
        let shape @ [_, channels] = check_matrix("the input", input)?;
        require!(epsilon > 0.0 && epsilon.is_finite(), "epsilon is {epsilon}; it must be positive");
        let [_, weight, bias, residual, mean, variance, batches] =
            std::array::from_fn(|number| inputs.optional(number));
        require!(
            mean.is_some() == variance.is_some(),
            "a batch norm needs both running statistics, or neither"
        );
        let is_wide = weight.or(bias).or(mean).is_some_and(|first| first.dtype() == DType::F32);
        let dtype = if is_wide { DType::F32 } else { input.dtype() };
        let expected: [(_, _, &[usize]); 6] = [
            (weight, dtype, &[channels]),
            (bias, dtype, &[channels]),
            (residual, input.dtype(), &shape),
            (mean, dtype, &[channels]),
            (variance, dtype, &[channels]),
            (batches, DType::I32, &[2]),
        ];
        for (what, (tensor, dtype, shape)) in self.signature().tensors[1..].iter().zip(expected) {
            tensor.map_or(Ok(()), |tensor| check_exactly(what, tensor, dtype, shape))?;
        }
        [Tensor::meta(input.dtype(), &shape), Tensor::meta(DType::F32, &[4, channels])]
            .into_iter()
            .map(|output| output.map(Some))
            .collect()
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let [input, weight, bias, residual] = [0, 1, 2, 3].map(|number| backward.inputs.optional(number));
        let op = TrainBatchNormGradient { relu: self.relu, parameters: weight.or(bias).map(Tensor::dtype) };
        let output = backward.output(0).filter(|_| self.relu && residual.is_some());
        require!(backward.output(0).is_some(), "the gradient of a batch norm needs its outputs");
        let operands = [input, Some(backward.upstream), backward.output(1), output];
        let mut gradients = backward.runner.outputs(op.into(), backward.inputs.with(&operands))?;
        if residual.is_some() && !self.relu {
            gradients[3] = Some(backward.upstream.share());
        }
        Ok(gradients)
    }
}

/// The gradients of [`TrainBatchNorm`]'s input, of its weight and bias if it had either, and of its residual if it
/// is given the norm's result. That must be given if a ReLU followed a residual.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrainBatchNormGradient {
    /// Whether the norm ended with a ReLU.
    pub relu: bool,
    /// The type of the weight and bias, if there was either.
    pub parameters: Option<DType>,
}

impl Definition for TrainBatchNormGradient {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 3,
                ..Signature::new(
                    "batch norm gradient",
                    &["the input", "the upstream gradient", "the norm's state", "the norm's result"],
                )
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input, upstream, statistics], output) = (inputs.required(), inputs.optional(3));
        let (shape @ [_, channels], dtype) = (check_matrix("the input", input)?, input.dtype());
        check_exactly("the upstream gradient", upstream, dtype, &shape)?;
        check_exactly("the norm's state", statistics, DType::F32, &[4, channels])?;
        output.map_or(Ok(()), |output| check_exactly("the norm's result", output, dtype, &shape))?;
        require!(
            self.parameters.is_none_or(|parameters| [dtype, DType::F32].contains(&parameters)),
            "the input is {dtype}, and the norm's was not; pass the same"
        );
        let matrix = || Tensor::meta(dtype, &shape);
        let vector = || self.parameters.map(|dtype| Tensor::meta(dtype, &[channels]));
        [Some(matrix()), vector(), vector(), output.map(|_| matrix())]
            .into_iter()
            .map(Option::transpose)
            .collect()
    }
}
