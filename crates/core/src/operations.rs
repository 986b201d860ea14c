//! The boundary between the frontend and a device.

use std::{sync::Arc, time::Duration};

use crate::{
    BatchNorm, Compile, ExecutionContext, Footprint, Forward, Grid, InputGradient, Map, NormGradients,
    NormState, Plan, Policy, PostOp, Problem, Result, Rule, Rulebook, Running, Sites, Tape, Tensor,
    Voxelizer, Voxels, WeightGradient, Window, invalid,
};

/// How the rows that a pooling layer finds are combined. Where it finds none, the result is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pooling {
    /// The largest value, or NaN if there is one.
    Max,
    /// The largest of the values and zero, or NaN if there is one.
    MaxFromZero,
    /// The mean of the rows that are present.
    Average,
}

/// Where the channels of a dense tensor go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// `[batch, channels, ..grid]`.
    ChannelsFirst,
    /// `[batch, ..grid, channels]`.
    ChannelsLast,
}

/// Everything that the frontend asks of a device.
///
/// Work is queued on the context's stream, and all memory comes from the context's allocator. A method
/// writes every element of its `output`, whatever that held before, with the same bits on every run.
///
/// # Safety
///
/// The frontend validates, so that backends need not. For every method the caller promises that the context,
/// tensors and sites belong to this device, that types and shapes agree as the method describes, and that
/// `output` is not empty and came from the context. Inputs may be empty, and may be aligned only for their
/// elements. Backends trust no *value* in a tensor: any coords and row numbers are safe.
#[expect(clippy::missing_safety_doc, reason = "the trait states the one contract of all its methods")]
pub trait Operations: Send + Sync {
    /// Copies host memory to `output`. The host memory is free again when this returns.
    unsafe fn upload(&self, context: &ExecutionContext, bytes: &[u8], output: &mut Tensor) -> Result<()>;

    /// Waits for the stream, and copies a tensor that is not empty to host memory of its size.
    unsafe fn download(&self, context: &ExecutionContext, input: &Tensor, bytes: &mut [u8]) -> Result<()>;

    /// Waits for the stream.
    unsafe fn synchronize(&self, context: &ExecutionContext) -> Result<()>;

    /// Runs `work`, waits for what it queued, and returns the time that the device took over it.
    unsafe fn time(
        &self,
        context: &ExecutionContext,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Duration>;

    /// Copies `input`, which is not empty, into the block of `output` that starts at `[row, column]`, and
    /// leaves the rest alone. The types are equal, or both are floats; values are rounded to nearest even.
    unsafe fn paste(
        &self,
        context: &ExecutionContext,
        input: &Tensor,
        at: [usize; 2],
        output: &mut Tensor,
    ) -> Result<()>;

    /// `output = a + b`, element by element, for floats.
    unsafe fn add(
        &self,
        context: &ExecutionContext,
        a: &Tensor,
        b: &Tensor,
        output: &mut Tensor,
    ) -> Result<()>;

    /// `output = chain(input)`, element by element, for an input of any type whose last dimension is its channels.
    unsafe fn apply(
        &self,
        context: &ExecutionContext,
        input: &Tensor,
        chain: &[PostOp<'_>],
        output: &mut Tensor,
    ) -> Result<()>;

    /// `output[i] = input[rows[i]]`, for any type, or zeros where `rows[i]` is no row of `input`.
    unsafe fn gather(
        &self,
        context: &ExecutionContext,
        input: &Tensor,
        rows: &Tensor,
        output: &mut Tensor,
    ) -> Result<()>;

    /// The positions of the non-zero elements of an `i32` tensor, in ascending order: `i32`, `[count]`.
    unsafe fn nonzero(&self, context: &ExecutionContext, flags: &Tensor) -> Result<Tensor>;

    /// Sorts `f32` points of shape `[points, columns]` into voxels. All five tensors are outputs.
    unsafe fn voxelize(
        &self,
        context: &ExecutionContext,
        voxelizer: &Voxelizer,
        points: &Tensor,
    ) -> Result<Voxels>;

    /// The coords of all the cells of `grid` that would read one of `sources` through some offset, each once
    /// and in ascending order. They are allocated as a [`Role::Rulebook`](crate::Role::Rulebook).
    unsafe fn reach(
        &self,
        context: &ExecutionContext,
        sources: &Sites,
        window: &Window,
        rule: Rule,
        grid: &Grid,
    ) -> Result<Tensor>;

    /// An empty tape, if the device queues its work.
    fn tape(&self) -> Option<Arc<dyn Tape>> {
        None
    }

    /// Like [`reach`](Self::reach), on a tape: fills the coords of bounded sites as far as they go, and writes
    /// the true number of rows in their record, which already holds their grid.
    unsafe fn reach_onto(
        &self,
        context: &ExecutionContext,
        _sources: &Sites,
        _window: &Window,
        _rule: Rule,
        _output: &Sites,
    ) -> Result<()> {
        Err(invalid!("{} has no tapes", context.device()))
    }

    /// Writes the map as `i32` of shape `[offsets, targets]`, with -1 where there is no source.
    unsafe fn table(&self, context: &ExecutionContext, map: &Map, output: &mut Tensor) -> Result<()>;

    /// Every plan that computes the problem, the default first. There is always one.
    fn plans(&self, problem: &Problem) -> Vec<Plan>;

    /// One more plan, if a BLAS library can compute the problem, and that library's name and version. Asking
    /// loads the library. The plan has no footprint and no part in a revision.
    fn blas_plan(&self, _policy: &Policy, _problem: &Problem) -> Option<(Plan, &str)> {
        None
    }

    /// Every variant of a plan.
    fn variants(&self, _problem: &Problem, _plan: Plan) -> Vec<Plan> {
        Vec::new()
    }

    /// The most workspace that a pass holds at once, if its operands are aligned and its map is built.
    fn workspace(&self, policy: &Policy, problem: &Problem, plan: Plan, rulebook: &Rulebook)
    -> Result<usize>;

    /// What one of the problem's plans takes of the device.
    fn footprint(&self, problem: &Problem, plan: Plan) -> Result<Footprint>;

    /// A hash of some of the problem's plans and of their kernels' text.
    fn revision(&self, problem: &Problem, plans: &[Plan]) -> u64;

    /// Loads the kernel of one of the problem's plans ahead of its use, on any thread. It is an error if the
    /// kernel has to be compiled, and may not be.
    fn load(&self, _problem: &Problem, _plan: Plan, _compile: Compile) -> Result<()> {
        Ok(())
    }

    /// Writes a convolution's output.
    unsafe fn forward(
        &self,
        context: &ExecutionContext,
        pass: &Forward<'_>,
        output: &mut Tensor,
    ) -> Result<()>;

    /// Writes the gradient of a convolution's input.
    unsafe fn input_gradient(
        &self,
        context: &ExecutionContext,
        pass: &InputGradient<'_>,
        output: &mut Tensor,
    ) -> Result<()>;

    /// Writes the gradient of a convolution's weight, as any float type.
    unsafe fn weight_gradient(
        &self,
        context: &ExecutionContext,
        pass: &WeightGradient<'_>,
        output: &mut Tensor,
    ) -> Result<()>;

    /// Writes the sum of `upstream`'s rows.
    unsafe fn bias_gradient(
        &self,
        context: &ExecutionContext,
        upstream: &Tensor,
        output: &mut Tensor,
    ) -> Result<()>;

    /// Writes a [`NormState`]'s statistics and the normalised `input`, and moves `running`.
    unsafe fn batch_norm(
        &self,
        context: &ExecutionContext,
        input: &Tensor,
        layer: &BatchNorm<'_>,
        running: Option<Running<'_>>,
        outputs: [&mut Tensor; 2],
    ) -> Result<()>;

    /// Fills the gradients of [`batch_norm`](Self::batch_norm).
    unsafe fn batch_norm_gradient(
        &self,
        context: &ExecutionContext,
        input: &Tensor,
        state: &NormState,
        upstream: &Tensor,
        gradients: &mut NormGradients,
    ) -> Result<()>;

    /// Combines, for each output row and channel, the input rows that the rulebook gives it.
    unsafe fn pool(
        &self,
        context: &ExecutionContext,
        pooling: Pooling,
        rulebook: &Rulebook,
        input: &Tensor,
        output: &mut Tensor,
    ) -> Result<()>;

    /// Writes the gradient of [`pool`](Self::pool), which made `pooled` of `input`. Every input that equals
    /// a maximum gets that maximum's gradient in full.
    #[expect(clippy::too_many_arguments)]
    unsafe fn pool_gradient(
        &self,
        context: &ExecutionContext,
        pooling: Pooling,
        rulebook: &Rulebook,
        input: &Tensor,
        pooled: &Tensor,
        upstream: &Tensor,
        output: &mut Tensor,
    ) -> Result<()>;

    /// Combines all the rows of each sample, duplicates included, into `[batch, channels]`. Rows whose batch
    /// index lies outside the batch are left out.
    unsafe fn global_pool(
        &self,
        context: &ExecutionContext,
        pooling: Pooling,
        sites: &Sites,
        input: &Tensor,
        output: &mut Tensor,
    ) -> Result<()>;

    /// Writes the gradient of [`global_pool`](Self::global_pool), which made `pooled` of `input`. Of the rows
    /// that equal a maximum, only the lowest gets its gradient.
    #[expect(clippy::too_many_arguments)]
    unsafe fn global_pool_gradient(
        &self,
        context: &ExecutionContext,
        pooling: Pooling,
        sites: &Sites,
        input: &Tensor,
        pooled: &Tensor,
        upstream: &Tensor,
        output: &mut Tensor,
    ) -> Result<()>;

    /// Fills each cell of the grid with the lowest row at that site, or with zeros.
    unsafe fn densify(
        &self,
        context: &ExecutionContext,
        layout: Layout,
        sites: &Sites,
        input: &Tensor,
        output: &mut Tensor,
    ) -> Result<()>;

    /// Writes the gradient of [`densify`](Self::densify): zeros for the rows that it left out.
    unsafe fn densify_gradient(
        &self,
        context: &ExecutionContext,
        layout: Layout,
        sites: &Sites,
        upstream: &Tensor,
        output: &mut Tensor,
    ) -> Result<()>;
}
