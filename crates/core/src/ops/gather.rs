//! Picking rows by their numbers.

use serde::Deserialize;

use super::{
    Backward, Definition, Geometry, Inputs, Signature, Tensors,
    check::{check_exactly, check_floats},
    global_pool::GlobalPool,
};
use crate::{DType, MAX_ROWS, Pooling, Result, require};

/// `output[i] = input[rows[i]]`, for any type, or zeros where `rows[i]` is no row of the input.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Gather;

impl Definition for Gather {
    fn signature(&self) -> &'static Signature {
        &const { Signature::new("gather", &["the tensor to gather from", "the list of rows"]) }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [input, rows] = inputs.required();
        check_exactly("the list of rows", rows, DType::I32, &[rows.rows()])?;
        require!(input.rows().max(rows.rows()) <= MAX_ROWS, "a gather takes at most {MAX_ROWS} rows");
        Tensors::describe(
            input.dtype(),
            &[&[rows.rows()], input.shape().get(1..).unwrap_or_default()].concat(),
        )
    }
}

/// Gives each row of the sites its sample's row of a pooled tensor, or zeros if it lies outside the batch.
///
/// A second tensor is not read. In a network it is the value whose sites are meant.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Broadcast;

impl Definition for Broadcast {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 1,
                geometry: Geometry::Sites,
                reads_samples: true,
                is_replayable: false,
                ..Signature::new("broadcast", &["the pooled tensor", "the input"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([pooled], sites) = (inputs.required(), inputs.sites[0]);
        check_floats("the pooled tensor", pooled, &[sites.grid().batch() as usize, pooled.columns()])?;
        Tensors::describe(pooled.dtype(), &[sites.rows(), pooled.columns()])
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        backward.runner.outputs(
            GlobalPool { pooling: Pooling::Sum }.into(),
            backward.inputs.with(&[Some(backward.upstream)]),
        )
    }
}
