//! Each operation, defined once.
//!
//! An operation is a value that holds its parameters. Its [`Definition`] says what it reads, what it returns, what it
//! does to the sites and how its gradient follows from other operations. The frontend, networks, the checker of model
//! files and the Python binding all work from that. Devices have a file of the same name for each file here.

pub mod apply;
pub mod batch_norm;
pub mod chain;
pub mod check;
pub mod convolution;
pub mod coords;
pub mod copy;
mod definition;
pub mod dense;
pub mod gather;
pub mod global_pool;
mod gradient;
pub mod group_norm;
pub mod layer_norm;
pub mod points;
pub mod pool;
pub mod prune;
pub mod reach;
pub mod softmax;
pub mod table;
pub mod union;
pub mod voxelize;

use enum_dispatch::enum_dispatch;
use serde::Deserialize;

pub use self::{
    definition::{Definition, Geometry, Inputs, Signature, SiteRule, Tensors},
    gradient::{Backward, Runner},
};
use crate::{Grid, Problem, Result};

/// Any operation. JSON spells it like `{"pool": {"pooling": "max"}}`.
#[enum_dispatch(Definition)]
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's type describes it")]
pub enum Op {
    Apply(apply::Apply),
    ApplyGradient(apply::ApplyGradient),
    #[serde(skip)]
    TrainBatchNorm(batch_norm::TrainBatchNorm),
    TrainBatchNormGradient(batch_norm::TrainBatchNormGradient),
    Broadcast(gather::Broadcast),
    Cast(copy::Cast),
    Concatenate(copy::Concatenate),
    Convolve(convolution::Convolve),
    ConvolveInputGradient(convolution::ConvolveInputGradient),
    ConvolveWeightGradient(convolution::ConvolveWeightGradient),
    Coords(coords::Coords),
    Corners(points::Corners),
    Densify(dense::Densify),
    DensifyGradient(dense::DensifyGradient),
    Gather(gather::Gather),
    GlobalPool(global_pool::GlobalPool),
    GlobalPoolGradient(global_pool::GlobalPoolGradient),
    GroupNorm(group_norm::GroupNorm),
    GroupNormGradient(group_norm::GroupNormGradient),
    Interpolate(points::Interpolate),
    LayerNorm(layer_norm::LayerNorm),
    LayerNormGradient(layer_norm::LayerNormGradient),
    Move(coords::Move),
    Pool(pool::Pool),
    PoolGradient(pool::PoolGradient),
    Prune(prune::Prune),
    #[serde(skip)]
    Reach(reach::Reach),
    Slice(copy::Slice),
    Softmax(softmax::Softmax),
    Splat(points::Splat),
    SplatGradient(points::SplatGradient),
    Stack(coords::Stack),
    SumRows(global_pool::SumRows),
    Table(table::Table),
    Union(union::Union),
    #[serde(skip)]
    Voxelize(voxelize::Voxelize),
}
