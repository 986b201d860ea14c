//! Batch norm and its gradient, each in the two or three launches that `batch_norm.c` describes.

use sparsefold_core::{BatchNorm, DType, NormGradients, NormState, Result, Role, Running, Tensor};

use crate::{
    Backend, Program,
    argument::{Arguments, Parameter},
    queue::{Queue, THREADS},
    sources,
};

const MOST_LANES: usize = 16;
/// One work-group merges all the parts of a strip, so those strips are narrow.
const MERGING_LANES: usize = 2;
const GROUPS_PER_UNIT: usize = 4;
/// The partial tallies that a line of threads merges for itself, at most.
const PARTS_PER_LINE: usize = 4;
/// A thread reads at least so many rows, and past the second number a third launch pays.
const FEW_ROWS: usize = 8;
const MANY_ROWS: usize = 32;

pub(crate) fn batch_norm_program(dtype: DType, parameters: DType, width: usize) -> Program {
    Program::typed(&sources::BATCH_NORM, dtype)
        .define_type("PARAMETER_TYPE", parameters)
        .define_size("WIDTH", width)
}

/// The `SHAPE_PARAMETERS` of a matrix, and what follows from them.
#[derive(Clone, Copy)]
struct Shape {
    rows: usize,
    channels: usize,
    width: usize,
    lanes: usize,
    strips: usize,
}

impl Shape {
    fn of(matrix: &Tensor) -> Self {
        Self::new(matrix.rows(), matrix.columns(), MOST_LANES)
    }

    fn new(rows: usize, channels: usize, most_lanes: usize) -> Self {
        let width = if channels.is_multiple_of(4) { 4 } else { 1 };
        let vectors = channels / width;
        let lanes = vectors.div_ceil(vectors.div_ceil(most_lanes));
        Self { rows, channels, width, lanes, strips: vectors.div_ceil(lanes) }
    }

    fn lines(self) -> usize {
        THREADS / self.lanes
    }

    /// The parts in which each thread has about so many rows.
    fn parts(self, rows_each: usize) -> usize {
        self.rows.div_ceil(self.lines() * rows_each)
    }
}

impl Parameter for Shape {
    fn push(&self, arguments: &mut Arguments) -> Result<()> {
        [self.rows, self.channels, self.lanes].iter().try_for_each(|size| size.push(arguments))
    }
}

impl<B: Backend> Queue<'_, B> {
    pub(crate) fn batch_norm(
        &self,
        input: &Tensor,
        layer: &BatchNorm<'_>,
        running: Option<Running<'_>>,
        [statistics, output]: [&mut Tensor; 2],
    ) -> Result<()> {
        let BatchNorm { epsilon, weight, bias, residual, relu, .. } = layer;
        let (momentum, [mean, variance, batches]) = running.as_ref().map_or((0.0, [None; 3]), |running| {
            (running.momentum, [Some(&*running.mean), Some(&*running.variance), running.batches.as_deref()])
        });
        let (shape, parameters) =
            (Shape::of(input), weight.or(*bias).or(mean).map_or(DType::F32, Tensor::dtype));
        let program = batch_norm_program(input.dtype(), parameters, shape.width);
        let (input, residual) =
            (self.aligned(input)?, residual.map(|residual| self.aligned(residual)).transpose()?);
        let partials = self.tally(&program, shape, true, |groups, partials| {
            self.launch(&program, "tally_moments", groups, &[&shape, &*input, partials])
        })?;
        #[rustfmt::skip]
        return self.launch(&program, "normalize_rows", self.parts(shape, FEW_ROWS) * shape.strips, &[
            &shape, &partials.rows(), &partials, &*input, &residual.as_deref(), weight, bias, epsilon, relu,
            &momentum, &mean, &variance, &batches, &*statistics, &*output,
        ]);
    }

    pub(crate) fn batch_norm_gradient(
        &self,
        input: &Tensor,
        state: &NormState,
        upstream: &Tensor,
        gradients: &NormGradients,
    ) -> Result<()> {
        let (NormState { statistics, parameters, relu, output }, shape) = (state, Shape::of(input));
        let program = batch_norm_program(input.dtype(), parameters.unwrap_or(DType::F32), shape.width);
        let (input, upstream) = (self.aligned(input)?, self.aligned(upstream)?);
        let output = output.as_ref().map(|output| self.aligned(output)).transpose()?;
        let (input, output, upstream) = (&*input, &output.as_deref(), &*upstream);
        let partials = self.tally(&program, shape, false, |groups, partials| {
            self.launch(
                &program,
                "tally_gradients",
                groups,
                &[&shape, input, output, upstream, statistics, relu, partials],
            )
        })?;
        let [weight, bias] = [0, 1].map(|number| gradients.affine.as_ref().map(|pair| &pair[number]));
        #[rustfmt::skip]
        return self.launch(&program, "write_gradients", self.parts(shape, FEW_ROWS) * shape.strips, &[
            &shape, &partials.rows(), &partials, input, output, upstream, statistics, relu,
            &gradients.input, &gradients.residual.as_ref(), &weight, &bias,
        ]);
    }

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
        let few = PARTS_PER_LINE * shape.lines();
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
        let (many, merged) = (Shape::new(parts, shape.channels, MERGING_LANES), allocate(1)?);
        self.launch(program, "merge_partials", many.strips, &[&many, &are_moments, &partials, &merged])?;
        Ok(merged)
    }
}
