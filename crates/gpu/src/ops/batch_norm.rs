//! Batch norm and its gradient, each in the two or three launches that `batch_norm.c` describes.

use sparsefold_core::{
    Call, DType, Result, Role, Tensor,
    ops::{
        Tensors,
        batch_norm::{TrainBatchNorm, TrainBatchNormGradient},
    },
};

use super::Enqueue;
use crate::{
    Backend, Program, Source,
    program::vector_width,
    queue::Queue,
    queue::argument::{Arguments, ToArguments},
};

const MOST_ACROSS: usize = 16;
/// One work-group merges all the parts of a strip, so those strips are narrow.
const MERGING_ACROSS: usize = 2;
const GROUPS_PER_UNIT: usize = 4;
/// The partial tallies that a line of threads merges for itself, at most.
const PARTS_PER_LINE: usize = 4;
/// A thread reads at least so many rows, and past the second number a third launch pays.
const FEW_ROWS: usize = 8;
const MANY_ROWS: usize = 32;

fn program(dtype: DType, parameters: DType, width: usize) -> Program {
    Program::typed(Source::shared("batch_norm"), dtype)
        .define_type("PARAMETER_TYPE", parameters)
        .define_size("WIDTH", width)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(vec![program(DType::F16, DType::F32, 4), program(DType::F32, DType::F32, 1)])
}

/// The `SHAPE_PARAMETERS` of a matrix, and what follows from them.
#[derive(Clone, Copy)]
struct Shape {
    rows: usize,
    channels: usize,
    width: usize,
    across: usize,
    strips: usize,
    /// The lines of threads in a work-group, each of which takes rows of its own.
    lines: usize,
}

impl Shape {
    fn of(matrix: &Tensor, threads: usize) -> Self {
        Self::new(matrix.rows(), matrix.columns(), MOST_ACROSS, threads)
    }

    fn new(rows: usize, channels: usize, most_across: usize, threads: usize) -> Self {
        let width = vector_width(channels);
        let vectors = channels / width;
        let across = vectors.div_ceil(vectors.div_ceil(most_across));
        Self { rows, channels, width, across, strips: vectors.div_ceil(across), lines: threads / across }
    }

    /// The parts in which each thread has about so many rows.
    fn parts(self, rows_each: usize) -> usize {
        self.rows.div_ceil(self.lines * rows_each)
    }
}

impl ToArguments for Shape {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        [self.rows, self.channels, self.across].iter().try_for_each(|size| size.push(arguments))
    }
}

impl Enqueue for TrainBatchNorm {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input], [output, statistics], Self { epsilon, relu, momentum }) =
            (call.inputs.required(), outputs.required(), self);
        let [_, weight, bias, residual, mean, variance, batches] =
            std::array::from_fn(|number| call.inputs.optional(number));
        let (shape, parameters) =
            (Shape::of(input, queue.threads()), weight.or(bias).or(mean).map_or(DType::F32, Tensor::dtype));
        let program = program(input.dtype(), parameters, shape.width);
        let (input, residual) =
            (queue.aligned(input)?, residual.map(|residual| queue.aligned(residual)).transpose()?);
        let partials = queue.tally(&program, shape, true, |groups, partials| {
            queue.launch(&program, "tally_moments", groups, &[&shape, &*input, partials])
        })?;
        #[rustfmt::skip]
        return queue.launch(&program, "normalize_rows", queue.parts(shape, FEW_ROWS) * shape.strips, &[
            &shape, &partials.rows(), &partials, &*input, &residual.as_deref(), &weight, &bias, epsilon, relu,
            momentum, &mean, &variance, &batches, &*statistics, &*output,
        ]);
    }
}

impl Enqueue for TrainBatchNormGradient {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input, upstream, statistics], output) = (call.inputs.required(), call.inputs.optional(3));
        let (Self { parameters, relu }, shape) = (self, Shape::of(input, queue.threads()));
        let program = program(input.dtype(), parameters.unwrap_or(DType::F32), shape.width);
        let (input, upstream) = (queue.aligned(input)?, queue.aligned(upstream)?);
        let output = output.map(|output| queue.aligned(output)).transpose()?;
        let (input, output, upstream) = (&*input, &output.as_deref(), &*upstream);
        let partials = queue.tally(&program, shape, false, |groups, partials| {
            queue.launch(
                &program,
                "tally_gradients",
                groups,
                &[&shape, input, output, upstream, statistics, relu, partials],
            )
        })?;
        let [of_input, weight, bias, residual] = outputs.slots().map(|output| output.map(|output| &*output));
        #[rustfmt::skip]
        return queue.launch(&program, "write_gradients", queue.parts(shape, FEW_ROWS) * shape.strips, &[
            &shape, &partials.rows(), &partials, input, output, upstream, statistics, relu,
            &of_input, &residual, &weight, &bias,
        ]);
    }
}

impl<B: Backend> Queue<'_, B> {
    fn parts(&self, shape: Shape, rows_each: usize) -> usize {
        shape
            .parts(rows_each)
            .min((GROUPS_PER_UNIT * self.target().compute_units as usize).div_ceil(shape.strips))
    }

    /// Has `first` fill partial tallies, and leaves few enough for every work-group to merge.
    fn tally(
        &self,
        program: &Program,
        shape: Shape,
        are_moments: bool,
        first: impl FnOnce(usize, &Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let allocate =
            |parts| self.context.allocate(Role::Workspace, DType::F32, &[parts, 3, shape.channels]);
        let few = PARTS_PER_LINE * shape.lines;
        // A device with few compute units also needs many parts, since a long sum in `f32` loses digits.
        let parts = match shape.parts(MANY_ROWS) {
            parts if parts <= few => shape.parts(FEW_ROWS).min(few),
            _ => self.parts(shape, FEW_ROWS).max(shape.parts(8 * MANY_ROWS)),
        };
        let partials = allocate(parts)?;
        first(parts * shape.strips, &partials)?;
        if parts <= few {
            return Ok(partials);
        }
        let (many, merged) =
            (Shape::new(parts, shape.channels, MERGING_ACROSS, self.threads()), allocate(1)?);
        self.launch(program, "merge_partials", many.strips, &[&many, &are_moments, &partials, &merged])?;
        Ok(merged)
    }
}
