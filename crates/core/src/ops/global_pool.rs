//! Reductions over many rows.

use serde::Deserialize;

use super::{
    Backward, Definition, Geometry, Inputs, Signature, SiteRule, Tensors,
    check::{check_features, check_float, check_matrix},
    pool::{OPERANDS, describe_gradient, gradient_by},
};
use crate::{DType, Pooling, Result};

/// Combines all the rows of each sample, duplicates included, into `[batch, channels]`. Rows whose batch index lies
/// outside the batch are left out.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GlobalPool {
    /// How they are combined.
    pub pooling: Pooling,
}

impl Definition for GlobalPool {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                geometry: Geometry::Sites,
                sites: SiteRule::Samples,
                is_replayable: false,
                ..Signature::new("global pool", &["the input"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input], sites) = (inputs.required(), inputs.sites[0]);
        check_features("the input", input, sites)?;
        Tensors::describe(input.dtype(), &[sites.grid().batch() as usize, input.columns()])
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        gradient_by(GlobalPoolGradient(*self).into(), backward)
    }
}

/// The gradient of [`GlobalPool`]'s input. Of the rows that equal a maximum, only the lowest gets its gradient.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct GlobalPoolGradient(pub GlobalPool);

impl Definition for GlobalPoolGradient {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                geometry: Geometry::Sites,
                is_replayable: false,
                ..Signature::new("global pool gradient", OPERANDS)
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        describe_gradient(self.0.outputs(inputs)?, inputs)
    }
}

/// The sum of a matrix's rows, which is the gradient of a bias.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SumRows {
    /// The float type to which it is rounded, once.
    pub dtype: DType,
}

impl Definition for SumRows {
    fn signature(&self) -> &'static Signature {
        &const { Signature::new("sum of rows", &["the upstream gradient"]) }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [upstream] = inputs.required();
        let [_, channels] = check_matrix("the upstream gradient", upstream)?;
        check_float("the bias", self.dtype)?;
        Tensors::describe(self.dtype, &[channels])
    }
}
