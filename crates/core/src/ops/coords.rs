//! Moving sites, putting sparse tensors one after another, and reading coords as features.

use serde::{Deserialize, Serialize};

use super::{
    Backward, Definition, Geometry, Inputs, Signature, SiteRule, Tensors,
    check::check_float,
    union::{covering, describe_parts},
};
use crate::{DType, Error, Grid, MAX_AXES, Result, invalid, require};

/// Gives each row new coords, and keeps its sample, its features and its place. Rows may come to share a site, or to lie
/// outside the grid.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<MovedAxis>", into = "Vec<MovedAxis>")]
pub struct Move {
    axes: [MovedAxis; MAX_AXES],
    len: usize,
}

/// One axis of the result of a [`Move`]. A position is `scale * old + shift`, in wrapping 32-bit arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MovedAxis {
    /// The axis of the input that has the old position.
    pub from: usize,
    /// The factor.
    pub scale: i32,
    /// The term.
    pub shift: i32,
    /// The factor and the term that make the grid's extent of the old one.
    pub extent: (u32, i32),
}

impl Move {
    /// The axes of the result.
    pub fn axes(&self) -> &[MovedAxis] {
        &self.axes[..self.len]
    }
}

impl TryFrom<Vec<MovedAxis>> for Move {
    type Error = Error;

    fn try_from(axes: Vec<MovedAxis>) -> Result<Self> {
        let len = axes.len();
        require!((1..=MAX_AXES).contains(&len), "sites are moved to {len} axes; they need 1 to {MAX_AXES}");
        Ok(Self { axes: std::array::from_fn(|axis| axes[axis.min(len - 1)]), len })
    }
}

impl From<Move> for Vec<MovedAxis> {
    fn from(op: Move) -> Self {
        op.axes().into()
    }
}

impl Definition for Move {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 0,
                geometry: Geometry::Sites,
                sites: SiteRule::FromCoords,
                ..Signature::new("move", &["the input"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        describe_parts(inputs)
    }

    fn grid(&self, inputs: &[Grid]) -> Result<Grid> {
        let old = inputs[0].shape();
        let extent = |&MovedAxis { from, extent: (factor, term), .. }: &MovedAxis| {
            let extent =
                *old.get(from).ok_or_else(|| invalid!("the grid {old:?} has no axis {from} to move"))?;
            let moved = if inputs[0].is_lattice() {
                0
            } else {
                i64::from(extent) * i64::from(factor) + i64::from(term)
            };
            u32::try_from(moved)
                .map_err(|_| invalid!("axis {from} of the grid {old:?} would be moved to {moved} cells"))
        };
        let shape = self.axes().iter().map(extent).collect::<Result<Vec<_>>>()?;
        if inputs[0].is_lattice() {
            Grid::lattice(inputs[0].batch(), shape.len())
        } else {
            Grid::new(inputs[0].batch(), &shape)
        }
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        Ok(backward.upstream.share().into())
    }
}

/// All the rows of several sparse tensors, one tensor after another, on the smallest grid that holds all of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Stack;

impl Definition for Stack {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                required: 0,
                is_variadic: true,
                geometry: Geometry::SeveralSites,
                sites: SiteRule::FromCoords,
                ..Signature::new("stack", &["a part's features"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        describe_parts(inputs)
    }

    fn grid(&self, inputs: &[Grid]) -> Result<Grid> {
        covering(inputs)
    }
}

/// Each row's coords as its features, batch index first.
///
/// A tensor is not read. In a network it is the value whose sites are meant.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Coords {
    /// The float type of the result.
    pub dtype: DType,
}

impl Definition for Coords {
    fn signature(&self) -> &'static Signature {
        &const { Signature { required: 0, geometry: Geometry::Sites, ..Signature::new("coords", &["the input"]) } }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        check_float("the result", self.dtype)?;
        Tensors::describe(self.dtype, inputs.sites[0].coords().shape())
    }
}
