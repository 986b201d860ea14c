//! Keeping some of a sparse tensor's rows.

use serde::Deserialize;

use super::{
    Backward, Definition, Geometry, Inputs, Signature, SiteRule, Tensors,
    check::{check_float, check_rows},
    gather::Gather,
};
use crate::{DType, Result, Tensor, invalid, require};

/// Keeps the rows whose float score is above the threshold, or whose `i32` flag is not zero, in their order.
///
/// It returns their features, if it is given any; their numbers in the input; and for each input row its number in the
/// result, or -1.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prune {
    /// What a score must exceed. NaN never does.
    pub threshold: f32,
}

impl Definition for Prune {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 0,
                geometry: Geometry::Sites,
                sites: SiteRule::FromValues,
                ..Signature::new("prune", &["the input", "the tensor of scores"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let (input, sites, what) = (inputs.optional(0), inputs.sites[0], "the tensor of scores");
        let (scores, rows) =
            (inputs.optional(1).ok_or_else(|| invalid!("prune needs {what}"))?, sites.rows());
        if scores.dtype() != DType::I32 {
            check_float(what, scores.dtype())?;
        }
        let shape = scores.shape();
        require!(
            shape == [rows] || shape == [rows, 1],
            "{what} has shape {shape:?}; it must be [{rows}] or [{rows}, 1]"
        );
        let kept = input.map(|input| {
            check_rows("the input", input, sites)?;
            Tensor::meta(input.dtype(), &[0, input.columns()])
        });
        let [numbers, places] = [0, rows].map(|rows| Tensor::meta(DType::I32, &[rows]));
        Ok(Tensors::from_iter([kept.transpose()?, Some(numbers?), Some(places?)]))
    }

    fn orders_sites(&self, inputs: &Inputs<'_>) -> bool {
        inputs.sites[0].is_distinct()
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        backward.runner.outputs(Gather.into(), Inputs::new(&[Some(backward.upstream), backward.output(2)]))
    }
}
