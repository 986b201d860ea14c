//! A weight, rearranged into the order in which the kernels read it.

use std::{
    array,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use sparsefold_core::{
    Channels, DType, ExecutionContext, Pass, Problem, Result, Role, Tensor, WeightLayout, Window,
};

use super::masks::Slices;
use crate::{
    floats::{CHUNK, Widened},
    memory::{prefer_huge_pages, view, view_mut},
    threads::Team,
};

/// The side of a square that fits any processor's vector registers.
const SQUARE: usize = 4;

/// Every index is a constant, because a variable one would send the values through memory.
fn transposed([a, b, c, d]: [[f32; SQUARE]; SQUARE]) -> [[f32; SQUARE]; SQUARE] {
    [[a[0], b[0], c[0], d[0]], [a[1], b[1], c[1], d[1]], [a[2], b[2], c[2], d[2]], [a[3], b[3], c[3], d[3]]]
}

/// A weight as the products read it.
pub struct Panels {
    /// `[groups, offsets, matrix]`. A matrix holds its slices, a slice its panels, and a panel a row of `columns`
    /// for each read channel. There are zeros past the last written channel.
    tensor: Tensor,
    slices: Slices,
    pub columns: usize,
    /// Whether every value is finite.
    pub is_finite: bool,
}

impl Panels {
    /// The values from the panel that starts at `column` on, and the distances between two offsets and two panels.
    pub fn at(&self, group: usize, slice: usize, column: usize) -> (&[f32], [usize; 2]) {
        let (matrix_len, steps) = (self.tensor.shape()[2], self.slices.get(slice));
        let within = steps.start * (matrix_len / self.slices.depth) + column * steps.len();
        (
            &view(&self.tensor)[group * self.tensor.columns() + within..],
            [matrix_len, steps.len() * self.columns],
        )
    }
}

/// How a layer's weight lies in memory.
#[derive(Clone, Copy)]
pub struct Storage<'a> {
    pub layout: WeightLayout,
    pub window: &'a Window,
}

impl Storage<'_> {
    /// The weight with its output channels first.
    pub fn rearranged(
        self,
        context: &ExecutionContext,
        problem: &Problem,
        weight: &Tensor,
    ) -> Result<Tensor> {
        if self.layout == WeightLayout::OutputsFirst {
            return Ok(weight.share());
        }
        let (Problem { channels, offsets, dtype, .. }, size) = (*problem, problem.dtype.size());
        let [output_stride, offset_stride, input_stride] = self.layout.strides(channels, offsets);
        let shape = [channels.groups * channels.output, offsets, channels.input];
        let mut copy = context.allocate(Role::Workspace, dtype, &shape)?;
        for (row, bytes) in view_mut::<u8>(&mut copy).chunks_exact_mut(channels.input * size).enumerate() {
            let first =
                row / offsets * output_stride + self.layout.place(self.window, row % offsets) * offset_stride;
            for (input, bytes) in bytes.chunks_exact_mut(size).enumerate() {
                bytes.copy_from_slice(&view(weight)[(first + input * input_stride) * size..][..size]);
            }
        }
        Ok(copy)
    }
}

/// A weight as one pass sees it: for each group and offset, a matrix from read to written channels.
pub struct Weights<'a> {
    weight: Widened<'a>,
    storage: Storage<'a>,
    channels: Channels,
    offsets: usize,
    mirrored: bool,
    /// The distance between two offsets, two read channels and two written channels. One of the last two is 1.
    strides: [usize; 3],
    group_stride: usize,
}

impl<'a> Weights<'a> {
    pub fn new(
        context: &ExecutionContext,
        team: &Team,
        problem: &Problem,
        weight: &'a Tensor,
        storage: Storage<'a>,
        mirrored: bool,
    ) -> Result<Self> {
        let Problem { channels, offsets, pass, .. } = *problem;
        let layer = if pass == Pass::InputGradient { channels.reversed() } else { channels };
        let [output, offset, input] = storage.layout.strides(layer, offsets);
        let strides =
            if pass == Pass::InputGradient { [offset, output, input] } else { [offset, input, output] };
        let weight = Widened::new(context, team, weight)?;
        Ok(Self {
            weight,
            storage,
            channels,
            offsets,
            mirrored,
            strides,
            group_stride: layer.output * output,
        })
    }

    /// The values from the first of a matrix on.
    fn matrix(&self, group: usize, offset: usize) -> &[f32] {
        let offset = if self.mirrored { self.offsets - 1 - offset } else { offset };
        let place = self.storage.layout.place(self.storage.window, offset);
        &self.weight.values()[group * self.group_stride + place * self.strides[0]..]
    }

    /// Cuts each matrix into slices of its read channels, and those into panels of so many written ones.
    pub fn pack_panels(
        &self,
        context: &ExecutionContext,
        team: &Team,
        slices: Slices,
        columns: usize,
    ) -> Result<Panels> {
        let (Channels { groups, input, output }, [_, read_stride, written_stride]) =
            (self.channels, self.strides);
        let padded = output.next_multiple_of(columns);
        let (len, is_finite) = (input * padded, AtomicBool::new(true));
        let mut tensor = context.allocate(Role::Workspace, DType::F32, &[groups, self.offsets, len])?;
        prefer_huge_pages(&mut tensor);
        let share = CHUNK.div_ceil(len);
        team.for_each(view_mut::<f32>(&mut tensor).chunks_mut(share * len).enumerate(), |(task, part)| {
            for (number, packed) in (task * share..).zip(part.chunks_exact_mut(len)) {
                let matrix = self.matrix(number / self.offsets, number % self.offsets);
                for first in (0..output).step_by(columns) {
                    for steps in slices.iter() {
                        let panel = &mut packed[steps.start * padded + first * steps.len()..]
                            [..steps.len() * columns];
                        let corner = &matrix[steps.start * read_stride + first * written_stride..];
                        self.fill_panel(corner, columns.min(output - first), columns, panel);
                    }
                }
            }
            if !part.iter().fold(true, |all, value| all & value.is_finite()) {
                is_finite.store(false, Relaxed);
            }
        });
        Ok(Panels { tensor, slices, columns, is_finite: is_finite.into_inner() })
    }

    /// Copies the first `count` written channels of part of a matrix, into rows of `columns`.
    fn fill_panel(&self, matrix: &[f32], count: usize, columns: usize, panel: &mut [f32]) {
        let ([_, read_stride, written_stride], depth) = (self.strides, panel.len() / columns);
        if count < columns {
            panel.fill(0.0);
        }
        if written_stride == 1 {
            for (read, row) in panel.chunks_exact_mut(columns).enumerate() {
                row[..count].copy_from_slice(&matrix[read * read_stride..][..count]);
            }
            return;
        }
        // Squares are turned over in registers, and what they leave value by value.
        let column = |written: usize| &matrix[written * written_stride..][..depth];
        for first in (0..count / SQUARE).map(|square| square * SQUARE) {
            let [a, b, c, d] = array::from_fn(|written| column(first + written).as_chunks::<SQUARE>().0);
            for (number, rows) in panel.chunks_exact_mut(SQUARE * columns).enumerate() {
                let square = transposed([a[number], b[number], c[number], d[number]]);
                for (read, row) in square.iter().enumerate() {
                    rows[read * columns + first..][..SQUARE].copy_from_slice(row);
                }
            }
        }
        for written in 0..count {
            let done = if written < count / SQUARE * SQUARE { depth / SQUARE * SQUARE } else { 0 };
            (done..depth).for_each(|read| panel[read * columns + written] = column(written)[read]);
        }
    }

    /// `[offsets, groups]`, for matrices of one value.
    pub fn pack_depthwise(&self, context: &ExecutionContext) -> Result<Tensor> {
        let groups = self.channels.groups;
        let mut packed = context.allocate(Role::Workspace, DType::F32, &[self.offsets, groups])?;
        for (number, value) in view_mut::<f32>(&mut packed).iter_mut().enumerate() {
            *value = self.matrix(number % groups, number / groups)[0];
        }
        Ok(packed)
    }
}
