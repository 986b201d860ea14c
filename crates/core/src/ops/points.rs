//! From points to voxels and back.
//!
//! Points and voxels are joined by `rows`, an `i32` tensor `[points, corners]` that names some voxels for each point. A
//! number that is no voxel's, such as -1, names none. Optional `f32` weights have that shape too.

use serde::Deserialize;

use super::{
    Backward, Definition, Inputs, Signature, Tensors,
    check::{check_exactly, check_matrix},
};
use crate::{DType, MAX_AXES, MAX_ROWS, Pooling, Result, Tensor, require};

/// For `f32` points `[points, 1 + axes]`, batch index first, the multilinear weights `[points, 2^axes]` of the cells around
/// each, and those cells' coords `[points * 2^axes, 1 + axes]`. The last axis varies fastest.
///
/// A point that is not finite, or is past the ends of `i32`, has weights of zero, and all its coords are -1.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Corners;

impl Definition for Corners {
    fn signature(&self) -> &'static Signature {
        &const { Signature { is_replayable: false, ..Signature::new("corners", &["the tensor of points"]) } }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [points] = inputs.required();
        let (rows, width) = (points.rows(), points.columns());
        check_exactly("the tensor of points", points, DType::F32, &[rows, width])?;
        require!(
            (2..=1 + MAX_AXES).contains(&width),
            "the points have {width} columns; they need a batch index and 1 to {MAX_AXES} axes"
        );
        let corners = 1 << (width - 1);
        require!(rows <= MAX_ROWS / corners, "{rows} points have more than {MAX_ROWS} corners; split them");
        let outputs = [(DType::F32, [rows, corners]), (DType::I32, [rows * corners, width])];
        outputs.into_iter().map(|(dtype, shape)| Tensor::meta(dtype, &shape).map(Some)).collect()
    }
}

/// Checks the rows and the weights, and returns the number of points.
fn check_links(rows: &Tensor, weights: Option<&Tensor>) -> Result<usize> {
    check_exactly("the tensor of rows", rows, DType::I32, &[rows.rows(), rows.columns()])?;
    require!(
        rows.len().max(rows.rows()) <= MAX_ROWS,
        "the tensor of rows has shape {:?}; the limit is {MAX_ROWS} entries",
        rows.shape()
    );
    weights.map_or(Ok(()), |weights| {
        check_exactly("the tensor of weights", weights, DType::F32, rows.shape())
    })?;
    Ok(rows.rows())
}

/// Gives each point the weighted sum of its voxels' features.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Interpolate;

impl Definition for Interpolate {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 2,
                is_replayable: false,
                ..Signature::new("interpolate", &["the input", "the tensor of rows", "the tensor of weights"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [input, rows] = inputs.required();
        let [_, channels] = check_matrix("the input", input)?;
        Tensors::describe(input.dtype(), &[check_links(rows, inputs.optional(2))?, channels])
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let [input, rows] = backward.inputs.required();
        let operands = [Some(backward.upstream), Some(rows), backward.inputs.optional(2)];
        backward
            .run(Splat { pooling: Pooling::Sum, voxels: input.rows() }, Inputs::new(&operands))
            .map(Tensors::from)
    }
}

/// Combines for each voxel the weighted features of the points that name it, in their order.
///
/// For its gradient it also returns an `i32` tally of the result's shape: for an average the number of terms, and for a
/// maximum the first entry of `rows` that reaches it, or -1.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Splat {
    /// How they are combined.
    pub pooling: Pooling,
    /// The rows of the result.
    pub voxels: usize,
}

impl Definition for Splat {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 2,
                is_replayable: false,
                ..Signature::new("splat", &["the input", "the tensor of rows", "the tensor of weights"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [input, rows] = inputs.required();
        let ([given, channels], points) =
            (check_matrix("the input", input)?, check_links(rows, inputs.optional(2))?);
        require!(
            given == points,
            "the input has {given} rows, and the tensor of rows {points}; each needs one for each point"
        );
        require!(self.voxels <= MAX_ROWS, "there are {} voxels; the limit is {MAX_ROWS}", self.voxels);
        let shape = [self.voxels, channels];
        let tallies = (self.pooling != Pooling::Sum).then(|| Tensor::meta(DType::I32, &shape));
        Ok(Tensors::from_iter([Some(Tensor::meta(input.dtype(), &shape)?), tallies.transpose()?]))
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        let operands = [
            Some(backward.upstream),
            backward.inputs.optional(1),
            backward.inputs.optional(2),
            backward.output(1),
        ];
        backward.runner.outputs(SplatGradient(*self).into(), Inputs::new(&operands))
    }
}

/// The gradient of [`Splat`]'s input.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct SplatGradient(pub Splat);

impl Definition for SplatGradient {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 2,
                is_replayable: false,
                ..Signature::new(
                    "splat gradient",
                    &["the upstream gradient", "the tensor of rows", "the tensor of weights", "the tally"],
                )
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [upstream] = inputs.required();
        check_exactly(
            "the upstream gradient",
            upstream,
            upstream.dtype(),
            &[self.0.voxels, upstream.columns()],
        )?;
        let tallies = inputs.optional(3);
        require!(
            tallies.is_some() == (self.0.pooling != Pooling::Sum),
            "the gradient of a splat needs the tally that it returned"
        );
        tallies
            .map_or(Ok(()), |tallies| check_exactly("the tally", tallies, DType::I32, upstream.shape()))?;
        Interpolate.outputs(inputs)
    }
}
