//! Operands as the 32-bit words that the packed kernels multiply.

use bytemuck::cast_slice_mut;
use sparsefold_core::{DType, ExecutionContext, Result, Role, Tensor};

use crate::{
    floats::CHUNK,
    kernels::packed::{LINE_WORDS, Packing},
    memory::{view, view_mut},
    threads::Team,
};

/// Which operand of a product a tensor is.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Features,
    Weight,
}

/// The words that a run of `channels` elements becomes.
pub fn words(channels: usize, packing: Packing, side: Side) -> usize {
    match packing {
        Packing::Shorts | Packing::Bfloats => channels.div_ceil(2),
        Packing::Lines(dtype) => (channels * dtype.size()).div_ceil(4).next_multiple_of(LINE_WORDS),
        Packing::SignedBytes => channels.div_ceil(4),
        Packing::Bytes => channels.div_ceil(4) + usize::from(side == Side::Weight),
    }
}

/// `[runs, words]`, for a tensor of runs of `channels` elements. Runs are padded with zeros.
pub fn pack(
    context: &ExecutionContext,
    team: &Team,
    tensor: &Tensor,
    channels: usize,
    packing: Packing,
    side: Side,
) -> Result<Tensor> {
    let words = words(channels, packing, side);
    let mut packed = context.allocate(Role::Workspace, DType::F32, &[tensor.len() / channels, words])?;
    let (share, run_bytes) = (CHUNK.div_ceil(words), channels * tensor.dtype().size());
    let tasks = view_mut::<i32>(&mut packed).chunks_mut(share * words);
    team.for_each(tasks.zip(view::<i8>(tensor).chunks(share * run_bytes)), |(to, from)| {
        for (to, from) in to.chunks_exact_mut(words).zip(from.chunks_exact(run_bytes)) {
            to.fill(0);
            match (packing, side) {
                (Packing::Shorts, _) => {
                    cast_slice_mut(to).iter_mut().zip(from).for_each(|(to, &from)| *to = i16::from(from));
                }
                (Packing::SignedBytes | Packing::Bfloats | Packing::Lines(_), _) => {
                    cast_slice_mut(to)[..run_bytes].copy_from_slice(from)
                }
                (Packing::Bytes, Side::Features) => {
                    cast_slice_mut(to).iter_mut().zip(from).for_each(|(to, &from)| *to = from ^ i8::MIN);
                }
                (Packing::Bytes, Side::Weight) => {
                    cast_slice_mut(to)[..channels].copy_from_slice(from);
                    to[words - 1] = -128 * from.iter().map(|&weight| i32::from(weight)).sum::<i32>();
                }
            }
        }
    });
    Ok(packed)
}
