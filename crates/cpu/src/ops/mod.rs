//! The operations of `sparsefold_core::ops`, each in a file of the same name.

mod apply;
mod batch_norm;
pub mod convolution;
mod coords;
mod copy;
mod dense;
mod gather;
mod global_pool;
mod group_norm;
mod layer_norm;
mod points;
mod pool;
mod prune;
mod reach;
mod softmax;
mod table;
mod union;
mod voxelize;

use sparsefold_core::{Call, Result, ops::Tensors};

use crate::threads::Team;

/// An operation that the CPU computes. It takes its arguments on the trust that `Operations::run` describes.
trait Compute {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()>;
}

sparsefold_core::implemented! {
    fn run(team: &Team, call: &Call<'_>, outputs: &mut Tensors) by compute for
        Apply, ApplyGradient, Broadcast, Cast, Concatenate, Convolve, ConvolveInputGradient, ConvolveWeightGradient,
        Coords, Corners, Densify, DensifyGradient, Gather, GlobalPool, GlobalPoolGradient, GroupNorm,
        GroupNormGradient, Interpolate, LayerNorm, LayerNormGradient, Move, Pool, PoolGradient, Prune, Reach, Slice,
        Softmax, Splat, SplatGradient, Stack, SumRows, Table, TrainBatchNorm, TrainBatchNormGradient, Union, Voxelize,
}
