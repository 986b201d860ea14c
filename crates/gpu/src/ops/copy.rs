//! Converting, joining and cutting dense tensors.

use sparsefold_core::{
    Call, DType, Result, Role, Tensor,
    ops::{
        Inputs, Tensors,
        copy::{Cast, Concatenate, Slice},
    },
};

use super::Enqueue;
use crate::{
    Backend, Program, Source,
    queue::{Operand, Queue, argument::elements},
};

fn program(from: DType, to: DType) -> Program {
    Program::typed(Source::shared("copy"), to).define_type("FROM_TYPE", from)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(DType::FLOATS.iter().map(|&dtype| program(DType::F32, dtype)).collect())
}

impl Enqueue for Cast {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let [input] = call.inputs.required();
        queue.cast(input, outputs.result())
    }
}

impl Enqueue for Concatenate {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let mut column = 0;
        for part in call.inputs.tensors.iter().flatten() {
            queue.copy_columns((part, 0), (outputs.result(), column), part.columns())?;
            column += part.columns();
        }
        Ok(())
    }
}

impl Enqueue for Slice {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let [input] = call.inputs.required();
        queue.copy_columns((input, self.start), (outputs.result(), 0), self.channels)
    }
}

impl<B: Backend> Queue<'_, B> {
    fn cast(&self, input: &Tensor, output: &Tensor) -> Result<()> {
        if !B::is_aligned(input.buffer().address()) {
            return self.copy_columns((input, 0), (output, 0), input.columns());
        }
        self.for_each(
            &program(input.dtype(), output.dtype()),
            "cast",
            input.len().div_ceil(4),
            &[input, &elements(input), output],
        )
    }

    /// Copies so many columns of each row, between two matrices and from a column of each.
    fn copy_columns(
        &self,
        (input, from): (&Tensor, usize),
        (output, to): (&Tensor, usize),
        columns: usize,
    ) -> Result<()> {
        let sizes = [columns, from, input.columns(), to, output.columns()];
        let in_fours =
            B::is_aligned(input.buffer().address()) && sizes.iter().all(|size| size.is_multiple_of(4));
        let (name, unit) = if in_fours { ("copy_fours", 4) } else { ("copy_columns", 1) };
        let [columns, from, input_width, to, output_width] = sizes.map(|size| (size / unit) as u64);
        let count = input.rows() as u64 * columns;
        #[rustfmt::skip]
        return self.for_each(&program(input.dtype(), output.dtype()), name, count as usize, &[
            input, &count, &columns, &from, &input_width, &to, &output_width, output,
        ]);
    }

    /// A norm's optional weight and bias, which are its inputs from `first` on.
    pub(super) fn aligned_affine<'t>(
        &self,
        inputs: &Inputs<'t>,
        first: usize,
    ) -> Result<[Option<Operand<'t>>; 2]> {
        let aligned = |number| inputs.optional(number).map(|tensor| self.aligned(tensor)).transpose();
        Ok([aligned(first)?, aligned(first + 1)?])
    }

    /// The tensor, or a copy if kernels could not read it in 16-byte chunks.
    pub(crate) fn aligned<'t>(&self, tensor: &'t Tensor) -> Result<Operand<'t>> {
        if B::is_aligned(tensor.buffer().address()) {
            return Ok(Operand::Given(tensor));
        }
        let copy = self.context.allocate(Role::Workspace, tensor.dtype(), tensor.shape())?;
        self.cast(tensor, &copy)?;
        Ok(Operand::Copied(copy))
    }
}
