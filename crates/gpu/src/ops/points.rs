//! From points to voxels and back. A splat sorts its entries by voxel, so that it needs no float atomics.

use sparsefold_core::{
    Call, DType, Pooling, Result, Role, Tensor,
    ops::{
        Tensors,
        points::{Corners, Interpolate, Splat, SplatGradient},
    },
};

use super::{Enqueue, pool::mode};
use crate::{
    Backend, Program, Source,
    program::vector_width,
    queue::{
        Queue,
        argument::{Rows, elements, word},
    },
};

fn program(dtype: DType, width: usize) -> Program {
    Program::typed(Source::shared("points"), dtype).define_size("WIDTH", width)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(vec![program(DType::F16, 4)])
}

impl Enqueue for Corners {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([points], [weights, coords]) = (call.inputs.required(), outputs.required());
        let count = weights.len();
        queue.for_each(
            &program(DType::F32, 4),
            "find_corners",
            count,
            &[points, &points.columns(), &count, &*weights, &*coords],
        )
    }
}

impl<B: Backend> Queue<'_, B> {
    fn interpolate(&self, call: &Call<'_>, pooling: Pooling, output: &Tensor) -> Result<()> {
        let ([input, rows], [weights, tallies]) =
            (call.inputs.required(), [2, 3].map(|number| call.inputs.optional(number)));
        let (input, channels, width) =
            (self.aligned(input)?, output.columns(), vector_width(output.columns()));
        #[rustfmt::skip]
        return self.for_each(&program(output.dtype(), width), "interpolate", output.len() / width, &[
            &mode(pooling)?, &*input, &input.rows(), &channels, rows, &weights, &rows.columns(), &tallies,
            &elements(output), output,
        ]);
    }
}

impl Enqueue for Interpolate {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        queue.interpolate(call, Pooling::Sum, outputs.result())
    }
}

impl Enqueue for SplatGradient {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        queue.interpolate(call, self.0.pooling, outputs.result())
    }
}

impl Enqueue for Splat {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input, rows], [output, tallies]) =
            (call.inputs.required(), outputs.slots().map(|output| output.map(|output| &*output)));
        let (input, voxels, width) =
            (queue.aligned(input)?, word(self.voxels)?, vector_width(input.columns()));
        let (program, count) = (program(input.dtype(), width), self.voxels * input.columns());
        let keys = queue.keys_by_number(
            Role::Workspace,
            rows,
            1,
            &Rows(rows.len(), None),
            voxels,
            rows.is_empty(),
        )?;
        let starts = queue.words(Role::Workspace, self.voxels + 1)?;
        queue.for_each(&program, "find_starts", starts.len(), &[&keys, &rows.len(), &voxels, &starts])?;
        #[rustfmt::skip]
        return queue.for_each(&program, "splat", count / width, &[
            &mode(self.pooling)?, &*input, &input.columns(), &keys, &starts, &call.inputs.optional(2), &rows.columns(),
            &(count as u64), &output, &tallies,
        ]);
    }
}
