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
    queue::argument::{Arguments, Rows, ToArguments},
};

const MOST_ACROSS: usize = 16;
/// One work-group merges all the parts of a strip, so those strips are narrow.
const MERGING_ACROSS: usize = 2;
/// The threads that keep a compute unit's memory busy.
const THREADS_PER_UNIT: usize = 1024;
/// The partial tallies that a line of threads merges for itself, at most.
const PARTS_PER_LINE: usize = 4;
/// A thread is planned at least so many rows, and past the second number a third launch pays.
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
struct Shape<'a> {
    rows: Rows<'a>,
    planned_rows: usize,
    channels: usize,
    width: usize,
    across: usize,
    strips: usize,
    /// The lines of threads in a work-group, each of which takes rows of its own.
    lines: usize,
    threads: usize,
}

impl<'a> Shape<'a> {
    /// Every work-group merges the parts of all, so a tall matrix gets few and large ones.
    fn of<B: Backend>(queue: &Queue<'_, B>, matrix: &Tensor, call: &Call<'a>) -> Result<Self> {
        let (rows, target) = (queue.summed_rows(matrix, call.inputs.sites)?, queue.target());
        let with = |threads| Self::new(rows, matrix.columns(), MOST_ACROSS, threads as usize);
        let usual = with(target.group_size);
        Ok(if usual.parts(FEW_ROWS) <= usual.few_parts() { usual } else { with(target.large_group_size) })
    }

    fn new(
        (rows, planned_rows): (Rows<'a>, usize),
        channels: usize,
        most_across: usize,
        threads: usize,
    ) -> Self {
        let width = vector_width(channels);
        let vectors = channels / width;
        let across = vectors.div_ceil(vectors.div_ceil(most_across));
        Self {
            rows,
            planned_rows,
            channels,
            width,
            across,
            strips: vectors.div_ceil(across),
            lines: threads / across,
            threads,
        }
    }

    /// The parts in which each thread has about so many rows.
    fn parts(self, rows_each: usize) -> usize {
        self.planned_rows.div_ceil(self.lines * rows_each)
    }

    /// The most parts that each work-group merges for itself.
    fn few_parts(self) -> usize {
        PARTS_PER_LINE * self.lines
    }
}

impl ToArguments for Shape<'_> {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        self.rows.push(arguments)?;
        [self.channels, self.across].iter().try_for_each(|size| size.push(arguments))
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
            (Shape::of(queue, input, call)?, weight.or(bias).or(mean).map_or(DType::F32, Tensor::dtype));
        let program = program(input.dtype(), parameters, shape.width);
        let (input, residual) =
            (queue.aligned(input)?, residual.map(|residual| queue.aligned(residual)).transpose()?);
        let partials = queue.tally(&program, shape, true, |parts, partials| {
            queue.launch_parts(&program, "tally_moments", shape, parts, &[&shape, &*input, partials])
        })?;
        #[rustfmt::skip]
        return queue.launch_parts(&program, "normalize_rows", shape, queue.parts(shape), &[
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
        let (Self { parameters, relu }, shape) = (self, Shape::of(queue, input, call)?);
        let program = program(input.dtype(), parameters.unwrap_or(DType::F32), shape.width);
        let (input, upstream) = (queue.aligned(input)?, queue.aligned(upstream)?);
        let output = output.map(|output| queue.aligned(output)).transpose()?;
        let (input, output, upstream) = (&*input, &output.as_deref(), &*upstream);
        let [of_input, weight, bias, residual] = outputs.slots().map(|output| output.map(|output| &*output));
        let partials = queue.tally(&program, shape, false, |parts, partials| {
            #[rustfmt::skip]
            return queue.launch_parts(&program, "tally_gradients", shape, parts, &[
                &shape, input, upstream, statistics, relu, output, &residual, partials,
            ]);
        })?;
        let (upstream, relu) = residual.map_or((upstream, *relu), |passed| (passed, false));
        #[rustfmt::skip]
        return queue.launch_parts(&program, "write_gradients", shape, queue.parts(shape), &[
            &shape, &partials.rows(), &partials, input, upstream, statistics, &relu, &of_input, &weight, &bias,
        ]);
    }
}

impl<B: Backend> Queue<'_, B> {
    /// The parts that fill the device once, unless the rows are too few.
    fn parts(&self, shape: Shape<'_>) -> usize {
        let groups = self.target().compute_units as usize * (THREADS_PER_UNIT / shape.threads).min(4);
        shape.parts(FEW_ROWS).min((groups / shape.strips).max(1))
    }

    fn launch_parts(
        &self,
        program: &Program,
        name: &'static str,
        shape: Shape<'_>,
        parts: usize,
        parameters: &[&dyn ToArguments],
    ) -> Result<()> {
        self.launch_with(shape.threads as u32, program, name, parts * shape.strips, parameters)
    }

    /// Has `first` fill so many partial tallies, and leaves few enough for every work-group to merge.
    fn tally(
        &self,
        program: &Program,
        shape: Shape<'_>,
        are_moments: bool,
        first: impl FnOnce(usize, &Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let allocate =
            |parts| self.context.allocate(Role::Workspace, DType::F32, &[parts, 3, shape.channels]);
        // A device with few compute units also needs many parts, since a long sum in `f32` loses digits.
        let parts = match shape.parts(MANY_ROWS) {
            parts if parts <= shape.few_parts() => self.parts(shape).min(shape.few_parts()),
            _ => self.parts(shape),
        }
        .max(shape.parts(8 * MANY_ROWS));
        let partials = allocate(parts)?;
        first(parts, &partials)?;
        if parts <= shape.few_parts() {
            return Ok(partials);
        }
        let (many, merged) = (
            Shape::new((Rows(parts, None), parts), shape.channels, MERGING_ACROSS, shape.threads),
            allocate(1)?,
        );
        self.launch_parts(program, "merge_partials", many, 1, &[&many, &are_moments, &partials, &merged])?;
        Ok(merged)
    }
}
