//! Layer norm and RMS norm, over the channels of each row.

use serde::Deserialize;

use super::{
    Backward, Definition, Inputs, Signature, Tensors,
    chain::{check_chain, check_chain_gradient},
    check::{check_exactly, check_floats, check_matrix},
};
use crate::{Result, Tensor, require};

/// `chain((x - mean) / √(variance + epsilon) * weight + bias)`, with each row's own mean and variance.
///
/// The weight and the bias are optional. They have a value for each channel, and share any one float type.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayerNorm {
    /// What is added to each variance.
    pub epsilon: f32,
    /// Whether the mean is taken out. Otherwise it counts as zero, which makes an RMS norm.
    pub centred: bool,
}

impl Definition for LayerNorm {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 1,
                takes_chain: true,
                ..Signature::new("layer norm", &["the input", "the weight", "the bias"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [input] = inputs.required();
        let shape = check_norm(input, [1, 2].map(|number| inputs.optional(number)), self.epsilon)?;
        Tensors::describe(check_chain(inputs.chain, input.dtype(), &shape)?, &shape)
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let [input, weight, bias] = [0, 1, 2].map(|number| backward.inputs.optional(number));
        let operands = [input, Some(backward.upstream), weight, bias];
        backward.runner.outputs(LayerNormGradient(*self).into(), backward.inputs.with(&operands))
    }
}

/// Checks what every norm of a row or a sample has, and returns the input's shape.
pub(super) fn check_norm(
    input: &Tensor,
    [weight, bias]: [Option<&Tensor>; 2],
    epsilon: f32,
) -> Result<[usize; 2]> {
    let shape @ [_, channels] = check_matrix("the input", input)?;
    require!(
        epsilon >= 0.0 && epsilon.is_finite(),
        "epsilon is {epsilon}; it must be finite, and not negative"
    );
    weight.map_or(Ok(()), |weight| check_floats("the weight", weight, &[channels]))?;
    if let Some(bias) = bias {
        check_floats("the bias", bias, &[channels])?;
        check_exactly("the bias", bias, weight.unwrap_or(bias).dtype(), &[channels])?;
    }
    Ok(shape)
}

/// The gradients of [`LayerNorm`]'s input, weight and bias, through its chain. It works the statistics out again, which
/// costs less than keeping them.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct LayerNormGradient(pub LayerNorm);

impl Definition for LayerNormGradient {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 2,
                takes_chain: true,
                ..Signature::new(
                    "layer norm gradient",
                    &["the input", "the upstream gradient", "the weight", "the bias"],
                )
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input, upstream], affine) = (inputs.required(), [2, 3].map(|number| inputs.optional(number)));
        check_chain_gradient(inputs.chain, upstream, &check_norm(input, affine, self.0.epsilon)?)?;
        describe_gradients([Some(input), affine[0], affine[1]])
    }
}

/// Describes a tensor like each of a norm's input, weight and bias.
pub(super) fn describe_gradients(tensors: [Option<&Tensor>; 3]) -> Result<Tensors> {
    tensors
        .into_iter()
        .map(|tensor| tensor.map(|tensor| Tensor::meta(tensor.dtype(), tensor.shape())).transpose())
        .collect()
}
