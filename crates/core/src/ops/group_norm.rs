//! Group norm and instance norm, over all the rows of each sample.

use serde::Deserialize;

use super::{
    Definition, Geometry, Inputs, Signature, Tensors, chain::check_chain, check::check_rows,
    layer_norm::check_norm,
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
}
