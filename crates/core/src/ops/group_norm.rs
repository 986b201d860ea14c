//! Group norm and instance norm, over all the rows of each sample.

use serde::Deserialize;

use super::{
    Backward, Definition, Geometry, Inputs, Signature, Tensors,
    chain::check_chain,
    check::{check_exactly, check_rows},
    layer_norm::{check_norm, describe_gradients},
};
use crate::{Result, require};

/// `chain((x - mean) / √(variance + epsilon) * weight + bias)`, with a mean and a variance for each sample and each
/// group of neighbouring channels. A row outside the batch is standardised to zero.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupNorm {
    /// The groups. As many as there are channels make an instance norm.
    pub groups: usize,
    /// What is added to each variance.
    pub epsilon: f32,
}

impl Definition for GroupNorm {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 1,
                geometry: Geometry::Sites,
                takes_chain: true,
                ..Signature::new("group norm", &["the input", "the weight", "the bias"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input], groups) = (inputs.required(), self.groups);
        let shape @ [_, channels] =
            check_norm(input, [1, 2].map(|number| inputs.optional(number)), self.epsilon)?;
        check_rows("the input", input, inputs.sites[0])?;
        require!(
            groups > 0 && channels.is_multiple_of(groups),
            "the input has {channels} channels, which do not divide into {groups} groups"
        );
        Tensors::describe(check_chain(inputs.chain, input.dtype(), &shape)?, &shape)
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let ([input], [weight, bias]) =
            (backward.inputs.required(), [1, 2].map(|number| backward.inputs.optional(number)));
        let upstream = backward.before_chain((*self).into(), input.dtype())?;
        let operands = [Some(input), Some(&upstream), weight, bias];
        backward.runner.outputs(GroupNormGradient(*self).into(), backward.inputs.with(&operands).then(&[]))
    }
}

/// The gradients of [`GroupNorm`]'s input, weight and bias, from that of the values that enter its chain.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct GroupNormGradient(pub GroupNorm);

impl Definition for GroupNormGradient {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 2,
                geometry: Geometry::Sites,
                is_replayable: false,
                ..Signature::new(
                    "group norm gradient",
                    &["the input", "the upstream gradient", "the weight", "the bias"],
                )
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input, upstream], [weight, bias]) =
            (inputs.required(), [2, 3].map(|number| inputs.optional(number)));
        self.0.outputs(&inputs.with(&[Some(input), weight, bias]))?;
        check_exactly("the upstream gradient", upstream, input.dtype(), input.shape())?;
        describe_gradients([Some(input), weight, bias])
    }
}
