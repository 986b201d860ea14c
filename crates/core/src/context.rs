//! Where and how an operation runs.

use std::{num::NonZeroUsize, sync::Arc};

use crate::{Allocator, DType, Plan, Request, Result, Role, Selector, Tensor, tensor::size_in_bytes};

/// An in-order queue of device work: a `CUstream`, a `hipStream_t` or a `cl_command_queue`.
///
/// Zero is the device's default stream. The CPU ignores it, and finishes its work before each call returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stream(pub u64);

/// The caller's say in how operations are computed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Policy {
    /// Lets matrix units round `f32` operands to TF32's ten bits of mantissa. Off by default.
    pub tf32: bool,
    /// Whether a GPU groups rows with similar neighbours before it multiplies. By default it does so
    /// for the layers that are large enough to gain.
    pub sort_rows: Option<bool>,
    /// The threads that the CPU uses: by default `SPARSEFOLD_THREADS`, or else one for each processor.
    pub threads: Option<NonZeroUsize>,
    /// The plan that convolutions must use. It is an error if the plan does not fit the problem.
    pub plan: Option<Plan>,
}

/// The device, stream, allocator and policy that an operation works with.
#[derive(Clone)]
pub struct ExecutionContext {
    device: Selector,
    stream: Stream,
    allocator: Arc<dyn Allocator>,
    policy: Policy,
}

impl ExecutionContext {
    /// A context on the default stream, with the default policy.
    ///
    /// # Safety
    ///
    /// The allocator must serve memory of `device`.
    #[doc(hidden)]
    pub unsafe fn new(device: Selector, allocator: Arc<dyn Allocator>) -> Self {
        Self { device, stream: Stream::default(), allocator, policy: Policy::default() }
    }

    /// The device that runs the work.
    pub fn device(&self) -> Selector {
        self.device
    }

    /// The stream on which work is queued.
    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// The source of outputs, rulebooks and workspace.
    pub fn allocator(&self) -> &Arc<dyn Allocator> {
        &self.allocator
    }

    /// The policy in force.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The policy, to change it.
    pub fn policy_mut(&mut self) -> &mut Policy {
        &mut self.policy
    }

    /// Queues later work on another stream.
    ///
    /// # Safety
    ///
    /// The stream must belong to the device and outlive the work. The caller orders the use of any tensor,
    /// sites or rulebook on more than one stream. Sites and rulebooks are completed by the operations that
    /// use them, so each use counts as a write.
    pub unsafe fn set_stream(&mut self, stream: Stream) {
        self.stream = stream;
    }

    /// Takes later memory from another allocator.
    ///
    /// # Safety
    ///
    /// The allocator must serve memory of this context's device.
    pub unsafe fn set_allocator(&mut self, allocator: Arc<dyn Allocator>) {
        self.allocator = allocator;
    }

    /// A tensor with any contents, for an operation to fill.
    #[doc(hidden)]
    pub fn allocate(&self, role: Role, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let bytes = size_in_bytes(dtype, shape)?;
        let buffer = self.allocator.allocate(&Request { role, dtype, shape, bytes, stream: self.stream })?;
        // SAFETY: the allocator's contract covers the device, size, alignment and lifetime.
        unsafe { Tensor::from_buffer(buffer, self.device, dtype, shape) }
    }
}
