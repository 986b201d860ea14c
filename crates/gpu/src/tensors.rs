//! Copying and combining dense tensors.

use sparsefold_core::{DType, Result, Role, Tensor};

use crate::{
    Backend, Program,
    queue::{Operand, Queue},
    sources,
};

pub(crate) fn paste_program(from: DType, to: DType) -> Program {
    Program::typed(&sources::PASTE, to).define_type("FROM_TYPE", from)
}

/// The number of elements, as `FOR_EACH` takes it.
pub(crate) fn elements(tensor: &Tensor) -> u64 {
    tensor.len() as u64
}

impl<B: Backend> Queue<'_, B> {
    pub(crate) fn paste(&self, input: &Tensor, [row, column]: [usize; 2], output: &Tensor) -> Result<()> {
        let program = paste_program(input.dtype(), output.dtype());
        if input.len() == output.len() && B::is_aligned(input.buffer().address()) {
            return self.for_each(
                &program,
                "cast",
                input.len().div_ceil(4),
                &[input, &elements(input), output],
            );
        }
        let [columns, width] = [input, output].map(|tensor| tensor.columns() as u64);
        let start = row as u64 * width + column as u64;
        let in_fours = B::is_aligned(input.buffer().address()) && (columns | width | start).is_multiple_of(4);
        let (name, unit) = if in_fours { ("paste_fours", 4) } else { ("paste", 1) };
        let [count, columns, start, width] = [elements(input), columns, start, width].map(|size| size / unit);
        self.for_each(&program, name, count as usize, &[input, &count, &columns, &start, &width, output])
    }

    pub(crate) fn add(&self, a: &Tensor, b: &Tensor, output: &Tensor) -> Result<()> {
        let program = Program::typed(&sources::ROWS, a.dtype());
        self.for_each(&program, "add", a.len(), &[a, b, &elements(a), output])
    }

    pub(crate) fn gather(&self, input: &Tensor, rows: &Tensor, output: &Tensor) -> Result<()> {
        let (program, columns) = (Program::typed(&sources::ROWS, input.dtype()), output.columns() as u64);
        self.for_each(
            &program,
            "gather",
            output.len(),
            &[input, &input.rows(), &columns, rows, &elements(output), output],
        )
    }

    /// The tensor, or a copy if kernels could not read it in 16-byte pieces.
    pub(crate) fn aligned<'t>(&self, tensor: &'t Tensor) -> Result<Operand<'t>> {
        if B::is_aligned(tensor.buffer().address()) {
            return Ok(Operand::Given(tensor));
        }
        let copy = self.context.allocate(Role::Workspace, tensor.dtype(), tensor.shape())?;
        self.paste(tensor, [0, 0], &copy)?;
        Ok(Operand::Copied(copy))
    }
}
