//! From points to voxels.

use super::{
    Definition, Inputs, Signature, SiteRule, Tensors,
    check::{check_channels, check_exactly},
};
use crate::{DType, Grid, MAX_ROWS, Result, Tensor, Voxelizer, require};

/// Sorts `f32` points of shape `[points, columns]` into voxels. It returns the `points`, `means`, `counts` and `ids`
/// of [`Voxels`](crate::Voxels).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Voxelize(pub Voxelizer);

impl Definition for Voxelize {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                sites: SiteRule::FromValues,
                is_replayable: false,
                ..Signature::new("voxelize", &["the point cloud"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let [points] = inputs.required();
        let (rows, columns, axes) = (points.rows(), points.columns(), self.0.grid().axes());
        check_exactly("the point cloud", points, DType::F32, &[rows, columns])?;
        check_channels("the point cloud", columns)?;
        require!(columns >= axes, "the points have {columns} columns; the voxelizer needs at least {axes}");
        require!(rows <= MAX_ROWS, "there are {rows} points; the limit is {MAX_ROWS}");
        let outputs: [(_, &[usize]); 4] = [
            (DType::F32, &[0, self.0.max_points(), columns]),
            (DType::F32, &[0, columns]),
            (DType::I32, &[0]),
            (DType::I32, &[rows]),
        ];
        outputs.into_iter().map(|(dtype, shape)| Tensor::meta(dtype, shape).map(Some)).collect()
    }

    fn grid(&self, _: &[Grid]) -> Result<Grid> {
        Ok(*self.0.grid())
    }
}
