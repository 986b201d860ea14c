//! From sparse tensors to dense ones.

use serde::{Deserialize, Serialize};

use super::{
    Backward, Definition, Geometry, Inputs, Signature, Tensors,
    check::{check_channels, check_features, check_floats},
};
use crate::{Error, Grid, MAX_AXES, Result, require};

/// Where the channels of a dense tensor go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// `[batch, channels, ..grid]`.
    ChannelsFirst,
    /// `[batch, ..grid, channels]`.
    ChannelsLast,
}

/// The most dimensions of a dense tensor: the batch, the channels and the grid's.
pub const MAX_DIMENSIONS: usize = 2 + MAX_AXES;

/// A permutation and a reshaping of a dense tensor. JSON lists, for each dimension of the result, the dimensions that it
/// joins: `[[0], [1, 2], [3], [4]]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<Vec<usize>>", into = "Vec<Vec<usize>>")]
pub struct Arrangement {
    /// Each dimension in its new order, with the dimension of the result that it is part of.
    order: [(usize, usize); MAX_DIMENSIONS],
    len: usize,
}

impl TryFrom<Vec<Vec<usize>>> for Arrangement {
    type Error = Error;

    fn try_from(lists: Vec<Vec<usize>>) -> Result<Self> {
        let order = Vec::from_iter(
            lists.iter().zip(0..).flat_map(|(list, new)| list.iter().map(move |&old| (old, new))),
        );
        let len = order.len();
        require!(
            len <= MAX_DIMENSIONS
                && !lists.iter().any(Vec::is_empty)
                && (0..len).all(|old| order.iter().any(|pair| pair.0 == old)),
            "the axes {lists:?} must name each dimension of the dense tensor once"
        );
        Ok(Self { order: std::array::from_fn(|at| order.get(at).copied().unwrap_or_default()), len })
    }
}

impl From<Arrangement> for Vec<Vec<usize>> {
    fn from(Arrangement { order, len }: Arrangement) -> Self {
        order[..len]
            .chunk_by(|a, b| a.1 == b.1)
            .map(|joined| joined.iter().map(|pair| pair.0).collect())
            .collect()
    }
}

/// Fills each cell of the grid with the lowest row at that site, or with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Densify {
    /// Where the channels go.
    pub layout: Layout,
    /// What is then done to the dimensions.
    #[serde(default)]
    pub axes: Option<Arrangement>,
}

impl Densify {
    /// The dense tensor as the layout has it.
    pub fn new(layout: Layout) -> Self {
        Self { layout, axes: None }
    }

    /// The result's shape, and the distance in it from one sample, from one cell on each axis, and last from one channel
    /// to the next.
    pub fn arrange(&self, grid: &Grid, channels: usize) -> Result<(Vec<usize>, [u64; MAX_DIMENSIONS])> {
        require!(!grid.is_lattice(), "a lattice has no dense form; give the coords a grid");
        let extents = [grid.batch()].into_iter().chain(grid.shape().iter().copied());
        let mut plain = Vec::from_iter(extents.map(|extent| extent as usize).enumerate());
        plain.insert(
            if self.layout == Layout::ChannelsFirst { 1 } else { plain.len() },
            (MAX_DIMENSIONS - 1, channels),
        );
        let unchanged = Arrangement { order: std::array::from_fn(|at| (at, at)), len: plain.len() };
        let Arrangement { order, len } = self.axes.unwrap_or(unchanged);
        require!(
            len == plain.len(),
            "the dense tensor has {} dimensions, and {len} are arranged",
            plain.len()
        );
        let (mut shape, mut strides, mut stride) =
            (vec![1usize; order[len - 1].1 + 1], [0; MAX_DIMENSIONS], 1u64);
        for &(old, new) in order[..len].iter().rev() {
            let (role, extent) = plain[old];
            (shape[new], strides[role]) = (shape[new].saturating_mul(extent), stride);
            stride = stride.saturating_mul(extent as u64);
        }
        Ok((shape, strides))
    }
}

impl Definition for Densify {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                geometry: Geometry::Sites,
                is_replayable: false,
                ..Signature::new("dense", &["the input"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([input], sites) = (inputs.required(), inputs.sites[0]);
        check_features("the input", input, sites)?;
        Tensors::describe(input.dtype(), &self.arrange(sites.grid(), input.columns())?.0)
    }

    fn gradient(&self, backward: &Backward<'_>) -> Result<Tensors> {
        backward
            .runner
            .outputs(DensifyGradient(*self).into(), backward.inputs.with(&[Some(backward.upstream)]))
    }
}

/// The gradient of [`Densify`]'s input, with zeros for the rows that it left out.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct DensifyGradient(pub Densify);

impl Definition for DensifyGradient {
    fn signature(&self) -> &'static Signature {
        &const {
            Signature {
                geometry: Geometry::Sites,
                is_replayable: false,
                ..Signature::new("dense gradient", &["the upstream gradient"])
            }
        }
    }

    fn outputs(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        let ([upstream], sites) = (inputs.required(), inputs.sites[0]);
        let channels = (upstream.len() as u64 / sites.grid().cells().max(1)).max(1) as usize;
        check_floats("the upstream gradient", upstream, &self.0.arrange(sites.grid(), channels)?.0)?;
        check_channels("the upstream gradient", channels)?;
        Tensors::describe(upstream.dtype(), &[sites.rows(), channels])
    }
}
