//! A weight, rearranged into the order in which the kernels read it.

use sparsefold_core::{Channels, DType, ExecutionContext, Pass, Problem, Result, Role, Tensor};

use crate::{
    floats::{CHUNK, Widened},
    memory::view_mut,
    threads::Team,
};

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

    /// `[groups, offsets, panels, read channels, columns]`, with zeros past the last written channel.
    pub fn pack_panels(&self, context: &ExecutionContext, team: &Team, columns: usize) -> Result<Tensor> {
        let (Channels { groups, input, output }, [_, read_stride, written_stride]) =
            (self.channels, self.strides);
        let (panels, panel_len) = (output.div_ceil(columns), input * columns);
        let shape = [groups, self.offsets, panels, input, columns];
        let mut packed = context.allocate(Role::Workspace, DType::F32, &shape)?;
        let share = CHUNK.div_ceil(panel_len);
        team.for_each(
            view_mut::<f32>(&mut packed).chunks_mut(share * panel_len).enumerate(),
            |(task, part)| {
                for (number, panel) in (task * share..).zip(part.chunks_exact_mut(panel_len)) {
                    let (matrix, first) = (number / panels, number % panels * columns);
                    let matrix =
                        &self.matrix(matrix / self.offsets, matrix % self.offsets)[first * written_stride..];
                    for (read, row) in panel.chunks_exact_mut(columns).enumerate() {
                        let (values, padding) = row.split_at_mut(columns.min(output - first));
                        for (written, value) in values.iter_mut().enumerate() {
                            *value = matrix[read * read_stride + written * written_stride];
                        }
                        padding.fill(0.0);
                    }
                }
            },
        );
        Ok(packed)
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
