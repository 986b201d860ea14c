//! Tensors of any float type, read and written as `f32`.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16, slice::HalfFloatSliceExt};
use sparsefold_core::{DType, ExecutionContext, Result, Role, Tensor};

use crate::{
    memory::{filled, view, view_mut},
    threads::Team,
};

/// The elements that one task of an element-by-element operation takes.
pub const CHUNK: usize = 1 << 15;

/// Fills `values` from the tensor's elements, from number `start` on.
pub fn load(tensor: &Tensor, start: usize, values: &mut [f32]) {
    let size = tensor.dtype().size();
    let bytes = &view::<u8>(tensor)[start * size..][..values.len() * size];
    match tensor.dtype() {
        DType::F16 => cast_slice::<_, f16>(bytes).convert_to_f32_slice(values),
        DType::BF16 => cast_slice::<_, bf16>(bytes).convert_to_f32_slice(values),
        _ => values.copy_from_slice(cast_slice(bytes)),
    }
}

/// Rounds `values` to nearest even, into the bytes of as many elements.
pub fn store(values: &[f32], dtype: DType, bytes: &mut [u8]) {
    match dtype {
        DType::F16 => cast_slice_mut::<_, f16>(bytes).convert_from_f32_slice(values),
        DType::BF16 => cast_slice_mut::<_, bf16>(bytes).convert_from_f32_slice(values),
        _ => bytes.copy_from_slice(cast_slice(values)),
    }
}

/// `sums += values`.
#[inline]
pub fn add_to(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

/// Writes every row of `output` from the values that `compute` gives for that row's number.
pub fn write_rows(
    team: &Team,
    columns: usize,
    output: &mut Tensor,
    compute: impl Fn(usize, &mut [f32]) + Sync,
) -> Result<()> {
    let (dtype, rows) = (output.dtype(), CHUNK.div_ceil(columns));
    let row_bytes = columns * dtype.size();
    let tasks = view_mut::<u8>(output).chunks_mut(rows * row_bytes).enumerate();
    let scratch = || filled(0.0, columns);
    team.try_for_each(tasks, scratch, |values, (task, bytes)| {
        for (row, bytes) in (task * rows..).zip(bytes.chunks_mut(row_bytes)) {
            compute(row, values);
            store(values, dtype, bytes);
        }
        Ok(())
    })
}

/// A tensor's elements as `f32`: in place if that is possible, and else in a workspace.
pub enum Widened<'a> {
    InPlace(&'a Tensor),
    Copied(Tensor),
}

impl<'a> Widened<'a> {
    pub fn new(context: &ExecutionContext, team: &Team, tensor: &'a Tensor) -> Result<Self> {
        Self::with_slack(context, team, tensor, 0)
    }

    /// The elements, followed by `slack` zeros.
    pub fn with_slack(
        context: &ExecutionContext,
        team: &Team,
        tensor: &'a Tensor,
        slack: usize,
    ) -> Result<Self> {
        if tensor.dtype() == DType::F32 && slack == 0 {
            return Ok(Self::InPlace(tensor));
        }
        let mut copy = context.allocate(Role::Workspace, DType::F32, &[tensor.len() + slack])?;
        let (values, slack) = view_mut(&mut copy).split_at_mut(tensor.len());
        team.for_each(values.chunks_mut(CHUNK).enumerate(), |(task, chunk)| {
            load(tensor, task * CHUNK, chunk)
        });
        slack.fill(0.0);
        Ok(Self::Copied(copy))
    }

    pub fn values(&self) -> &[f32] {
        match self {
            Self::InPlace(tensor) => view(tensor),
            Self::Copied(tensor) => view(tensor),
        }
    }
}
