//! A weight, rearranged into the order in which the kernels read it.

use std::{
    array,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use sparsefold_core::{Channels, DType, ExecutionContext, Pass, Problem, Result, Role, Tensor};

use crate::{
    floats::{CHUNK, Widened},
    memory::{prefer_huge_pages, view_mut},
    threads::Team,
};

/// The side of a square that fits any processor's vector registers.
const SQUARE: usize = 4;

/// A weight as the products read it.
pub struct Panels {
    /// `[groups, offsets, per_matrix, read channels, columns]`, with zeros past the last written channel.
    pub tensor: Tensor,
    pub columns: usize,
    pub per_matrix: usize,
    /// The values in one panel.
    pub len: usize,
    /// Whether every value is finite as an `f32`.
    pub is_finite: bool,
}

/// A weight as one pass sees it: for each group and offset, a matrix from read to written channels.
pub struct Weights<'a> {
    weight: Widened<'a>,
    channels: Channels,
    offsets: usize,
    mirrored: bool,
    /// The distance between two offsets, two read channels and two written channels.
    strides: [usize; 3],
}

impl<'a> Weights<'a> {
    pub fn new(
        context: &ExecutionContext,
        team: &Team,
        problem: &Problem,
        weight: &'a Tensor,
        mirrored: bool,
    ) -> Result<Self> {
        let Problem { channels, offsets, .. } = *problem;
        let strides = match problem.pass {
            Pass::InputGradient => [channels.output, offsets * channels.output, 1],
            _ => [channels.input, 1, offsets * channels.input],
        };
        Ok(Self { weight: Widened::new(context, team, weight)?, channels, offsets, mirrored, strides })
    }

    /// The values from the first of a matrix on.
    fn matrix(&self, group: usize, offset: usize) -> &[f32] {
        let offset = if self.mirrored { self.offsets - 1 - offset } else { offset };
        let group_len = self.channels.output * self.offsets * self.channels.input;
        &self.weight.values()[group * group_len + offset * self.strides[0]..]
    }

    /// Cuts each matrix into panels of so many written channels.
    pub fn pack_panels(&self, context: &ExecutionContext, team: &Team, columns: usize) -> Result<Panels> {
        let Channels { groups, input, output } = self.channels;
        let (per_matrix, len) = (output.div_ceil(columns), input * columns);
        let shape = [groups, self.offsets, per_matrix, input, columns];
        let mut tensor = context.allocate(Role::Workspace, DType::F32, &shape)?;
        prefer_huge_pages(&mut tensor);
        let (share, is_finite) = (CHUNK.div_ceil(len), AtomicBool::new(true));
        team.for_each(view_mut::<f32>(&mut tensor).chunks_mut(share * len).enumerate(), |(task, part)| {
            for (number, panel) in (task * share..).zip(part.chunks_exact_mut(len)) {
                let (matrix, first) = (number / per_matrix, number % per_matrix * columns);
                let matrix = self.matrix(matrix / self.offsets, matrix % self.offsets);
                self.fill_panel(&matrix[first * self.strides[2]..], columns.min(output - first), panel);
            }
            if !part.iter().fold(true, |all, value| all & value.is_finite()) {
                is_finite.store(false, Relaxed);
            }
        });
        Ok(Panels { tensor, columns, per_matrix, len, is_finite: is_finite.into_inner() })
    }

    /// Copies a matrix's first `count` written channels.
    fn fill_panel(&self, matrix: &[f32], count: usize, panel: &mut [f32]) {
        let ([_, read_stride, written_stride], depth) = (self.strides, self.channels.input);
        let columns = panel.len() / depth;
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
            let squares: [_; SQUARE] =
                array::from_fn(|written| column(first + written).as_chunks::<SQUARE>().0);
            for (number, rows) in panel.chunks_exact_mut(SQUARE * columns).enumerate() {
                let square = squares.map(|column| column[number]);
                for read in 0..SQUARE {
                    rows[read * columns + first..][..SQUARE]
                        .copy_from_slice(&square.map(|column| column[read]));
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
