//! Tensors of any type, read and written as `f32`.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16, slice::HalfFloatSliceExt};
use sparsefold_core::{DType, ExecutionContext, Format, Result, Role, Tensor};

use crate::{
    memory::{filled, view, view_mut},
    simd::vectorized,
    threads::Team,
};

/// The elements that one task of an element-by-element operation takes.
pub const CHUNK: usize = 1 << 15;

/// Fills `values` from the tensor's elements, from number `start` on.
#[inline(always)]
pub fn load(tensor: &Tensor, start: usize, values: &mut [f32]) {
    let size = tensor.dtype().size();
    widen(&view::<u8>(tensor)[start * size..][..values.len() * size], tensor.dtype(), values);
}

/// All of a small tensor's elements.
pub fn widened(tensor: &Tensor) -> Result<Vec<f32>> {
    let mut values = filled(0.0, tensor.len())?;
    load(tensor, 0, &mut values);
    Ok(values)
}

/// Fills the start of each `pitch` values from one of the tensor's rows.
pub fn load_rows(tensor: &Tensor, rows: &[u32], pitch: usize, values: &mut [f32]) {
    let (bytes, dtype, columns) = (view::<u8>(tensor), tensor.dtype(), tensor.columns());
    let len = columns * dtype.size();
    for (&row, values) in rows.iter().zip(values.chunks_exact_mut(pitch)) {
        widen(&bytes[row as usize * len..][..len], dtype, &mut values[..columns]);
    }
}

#[inline(always)]
fn widen(bytes: &[u8], dtype: DType, values: &mut [f32]) {
    match dtype.format() {
        Format::F16 => cast_slice::<_, f16>(bytes).convert_to_f32_slice(values),
        Format::BF16 => cast_slice::<_, bf16>(bytes).convert_to_f32_slice(values),
        Format::I8 => {
            values.iter_mut().zip(bytes).for_each(|(value, byte)| *value = byte.cast_signed().into())
        }
        Format::I32 => {
            values.iter_mut().zip(cast_slice::<_, i32>(bytes)).for_each(|(value, &word)| *value = word as f32)
        }
        Format::F32 => cast_slice_mut(values).copy_from_slice(bytes),
    }
}

/// Rounds `values` to nearest even, into the bytes of as many elements. `i32` takes their bits.
pub fn store(values: &[f32], dtype: DType, bytes: &mut [u8]) {
    match dtype.format() {
        Format::F16 => cast_slice_mut::<_, f16>(bytes).convert_from_f32_slice(values),
        Format::BF16 => vectorized(
            #[inline(always)]
            || cast_slice_mut::<_, bf16>(bytes).convert_from_f32_slice(values),
        ),
        Format::I8 => vectorized(
            #[inline(always)]
            || bytes.iter_mut().zip(values).for_each(|(byte, &value)| *byte = to_byte(value).cast_unsigned()),
        ),
        Format::F32 | Format::I32 => bytes.copy_from_slice(cast_slice(values)),
    }
}

/// The nearest even `i8`, or zero for NaN.
#[inline(always)]
pub fn to_byte(value: f32) -> i8 {
    // The sum's last bit is worth one, so the addition rounds. Unlike `round_ties_even`, it vectorises anywhere.
    const SHIFT: f32 = (3 << 22) as f32;
    let number = if value.is_nan() { 0.0 } else { value };
    (number.clamp(-128.0, 127.0) + SHIFT).to_bits() as i8
}

/// `sums += values`.
#[inline]
pub fn add_to(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

/// The sum of `term` over two rows of one length. It is kept in several parts, which is faster and more accurate.
#[inline(always)]
pub fn sum_of(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    const PARTS: usize = 16;
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<PARTS>(), b.as_chunks::<PARTS>(), [0.0; PARTS]);
    for (a, b) in a.iter().zip(b) {
        (0..PARTS).for_each(|part| sums[part] += term(a[part], b[part]));
    }
    a_rest.iter().zip(b_rest).zip(&mut sums).for_each(|((&a, &b), sum)| *sum += term(a, b));
    for half in [8, 4, 2, 1] {
        (0..half).for_each(|part| sums[part] += sums[part + half]);
    }
    sums[0]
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
        if tensor.dtype() == DType::F32 {
            return Ok(Self::InPlace(tensor));
        }
        let mut copy = context.allocate(Role::Workspace, DType::F32, tensor.shape())?;
        let tasks = view_mut(&mut copy).chunks_mut(CHUNK).enumerate();
        team.for_each(tasks, |(task, values)| load(tensor, task * CHUNK, values));
        Ok(Self::Copied(copy))
    }

    pub fn values(&self) -> &[f32] {
        match self {
            Self::InPlace(tensor) => view(tensor),
            Self::Copied(tensor) => view(tensor),
        }
    }
}
