//! The boundary between the frontend and a device. A new operation changes nothing here.

use std::{sync::Arc, time::Duration};

use crate::{
    Compile, ExecutionContext, Extents, Footprint, Grid, Op, Plan, Policy, Problem, Result, Role, Rulebook,
    Tape, Tensor,
    ops::{Inputs, Tensors},
};

/// Everything that the frontend asks of a device.
pub trait Operations: Transfer + Planner {
    /// Whether it can run the operation.
    fn supports(&self, op: &Op) -> bool;

    /// Queues an operation on the context's stream. It writes every element of its outputs, whatever they held
    /// before, with the same bits on every run. All other memory comes from the context's allocator.
    ///
    /// Inputs may be empty, and may be aligned only for their elements. A device trusts no *value* in a tensor: any
    /// coords and row numbers are safe.
    ///
    /// # Safety
    ///
    /// The frontend validates, so that devices need not. The context and the inputs must be this device's, and
    /// [`Op::check`] must have accepted the inputs. The outputs must be as it described them, and nothing else may use
    /// them or an input that the operation updates. They come from the context, and the first is not empty, unless
    /// the operation makes sites: then they are still descriptions, for [`Call::allocate`].
    unsafe fn run(&self, op: &Op, call: &Call<'_>, outputs: &mut Tensors) -> Result<()>;
}

/// One run of an operation, as a device gets it.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The stream, allocator and policy.
    pub context: &'a ExecutionContext,
    /// What the operation reads.
    pub inputs: Inputs<'a>,
    /// For an operation that has plans, its problem and one of the device's plans for that.
    pub plan: Option<(Problem, Plan)>,
    /// For one that makes sites, where they go.
    pub new_sites: Option<&'a NewSites>,
}

/// The sites that an operation is about to make.
pub struct NewSites {
    /// Their grid.
    pub grid: Grid,
    /// On a tape, the bound on their rows, and the record in which the device writes the true number.
    pub extents: Option<Extents>,
}

impl<'a> Call<'a> {
    /// The call of an operation that has no plans and makes no sites.
    pub fn new(context: &'a ExecutionContext, inputs: Inputs<'a>) -> Self {
        Self { context, inputs, plan: None, new_sites: None }
    }

    /// [`new_sites`](Self::new_sites), for an operation that makes some.
    pub fn sites_to_make(&self) -> &'a NewSites {
        self.new_sites.expect("the frontend gives a grid to an operation that makes sites")
    }

    /// Gives an output of an operation that makes sites its memory, once the number of rows is known.
    pub fn allocate(&self, role: Role, output: &mut Tensor, rows: usize) -> Result<()> {
        *output = self.context.allocate(role, output.dtype(), &[&[rows], &output.shape()[1..]].concat())?;
        Ok(())
    }
}

/// Moving data, and waiting for the stream.
///
/// # Safety
///
/// For every method the caller promises that the context and any tensor are this device's. Nothing can be
/// uploaded or downloaded in a context that holds a tape.
#[expect(clippy::missing_safety_doc, reason = "the trait states the one contract of all its methods")]
pub trait Transfer: Send + Sync {
    /// Copies host memory to an `output` of its size, which is not empty and which nothing else uses. The host
    /// memory is free again when this returns.
    unsafe fn upload(&self, context: &ExecutionContext, bytes: &[u8], output: &mut Tensor) -> Result<()>;

    /// Waits for the stream, and copies a tensor that is not empty to host memory of its size.
    unsafe fn download(&self, context: &ExecutionContext, input: &Tensor, bytes: &mut [u8]) -> Result<()>;

    /// Queues the zeroing of an `output` that came from the context, and is not empty.
    unsafe fn clear(&self, context: &ExecutionContext, output: &mut Tensor) -> Result<()>;

    /// Waits for the stream.
    unsafe fn synchronize(&self, context: &ExecutionContext) -> Result<()>;

    /// Runs `work`, waits for what it queued, and returns the time that the device took over it.
    unsafe fn time(
        &self,
        context: &ExecutionContext,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Duration>;

    /// The bytes of the device's memory that no process holds now, if that is known.
    fn free_memory(&self) -> Option<u64>;

    /// An empty tape, if the device queues its work.
    fn tape(&self) -> Option<Arc<dyn Tape>> {
        None
    }
}

/// The plans that a device has for a convolution's problems.
pub trait Planner: Send + Sync {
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
}
