//! The operations of `sparsefold_core::ops`, each in a file of the same name, as are their kernels.

mod apply;
mod batch_norm;
pub(crate) mod convolution;
mod coords;
mod copy;
mod dense;
pub(crate) mod edges;
mod gather;
mod global_pool;
mod group_norm;
mod layer_norm;
mod points;
mod pool;
mod prune;
pub(crate) mod reach;
mod row_tile;
mod softmax;
mod table;
mod union;
mod voxelize;

use sparsefold_core::{Call, Result, ops::Tensors};

use crate::{Backend, Program, queue::Queue};

/// An operation that GPUs compute. It takes its arguments on the trust that `Operations::run` describes.
trait Enqueue {
    fn enqueue<B: Backend>(&self, queue: &Queue<'_, B>, call: &Call<'_>, outputs: &mut Tensors)
    -> Result<()>;
}

sparsefold_core::implemented! {
    fn run<B: Backend>(queue: &Queue<'_, B>, call: &Call<'_>, outputs: &mut Tensors) by enqueue for
        Apply, ApplyGradient, Broadcast, Cast, Concatenate, Convolve, ConvolveInputGradient, ConvolveWeightGradient,
        Coords, Corners, Densify, DensifyGradient, Gather, GlobalPool, GlobalPoolGradient, GroupNorm,
        GroupNormGradient, Interpolate, LayerNorm, LayerNormGradient, Move, Pool, PoolGradient, Prune, Reach, Slice,
        Softmax, Splat, SplatGradient, Stack, SumRows, Table, TrainBatchNorm, TrainBatchNormGradient, Union, Voxelize,
}

/// Programs that between them have all the code of the operations' kernels, for the catalog.
pub(crate) fn sample_programs() -> Result<Vec<Program>> {
    let files = [
        apply::samples,
        batch_norm::samples,
        convolution::samples,
        coords::samples,
        copy::samples,
        dense::samples,
        edges::samples,
        gather::samples,
        global_pool::samples,
        group_norm::samples,
        layer_norm::samples,
        pool::samples,
        points::samples,
        prune::samples,
        reach::samples,
        softmax::samples,
        union::samples,
        voxelize::samples,
    ];
    files.into_iter().map(|samples| samples()).collect::<Result<Vec<_>>>().map(|lists| lists.concat())
}
