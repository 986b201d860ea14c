//! Where and how an operation runs.

use std::sync::Arc;

use crate::{
    Allocator, DType, Error, Placeholder, Policy, Request, Result, Role, Selector, Tape, Tensor, require,
    size_in_bytes,
};

/// An in-order queue of device work: a `CUstream`, a `hipStream_t` or a `cl_command_queue`.
///
/// Zero is the device's default stream. The CPU ignores it, and finishes its work before each call returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stream(pub u64);

/// The device, stream, allocator and policy that an operation works with.
#[derive(Clone)]
pub struct ExecutionContext {
    device: Selector,
    stream: Stream,
    capturing: bool,
    allocator: Arc<dyn Allocator>,
    policy: Policy,
    tape: Option<Arc<dyn Tape>>,
}

impl ExecutionContext {
    /// A context on the default stream, with the default policy.
    ///
    /// # Safety
    ///
    /// The allocator must serve memory of `device`.
    #[doc(hidden)]
    pub unsafe fn new(device: Selector, allocator: Arc<dyn Allocator>) -> Self {
        let (stream, policy) = Default::default();
        Self { device, stream, capturing: false, allocator, policy, tape: None }
    }

    /// A copy whose work goes onto a tape.
    ///
    /// # Safety
    ///
    /// The tape must be this device's.
    #[doc(hidden)]
    pub unsafe fn taping(&self, tape: Arc<dyn Tape>) -> Self {
        Self { allocator: tape.clone(), tape: Some(tape), ..self.clone() }
    }

    /// The tape that takes the launches down, if they are not run. Nothing else may then touch the device.
    #[doc(hidden)]
    pub fn tape(&self) -> Option<&dyn Tape> {
        self.tape.as_deref()
    }

    /// The device that runs the work.
    pub fn device(&self) -> Selector {
        self.device
    }

    /// The stream on which work is queued.
    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// Whether the stream's work is being captured into a graph.
    pub fn is_capturing(&self) -> bool {
        self.capturing || self.tape.is_some()
    }

    /// Says that the stream's work is being captured into a graph, so that no call searches for a plan.
    pub fn set_capturing(&mut self, capturing: bool) {
        self.capturing = capturing;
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

    /// Fails unless work in this context may use the tensor: it lies on this device, and is no placeholder of
    /// another tape.
    #[doc(hidden)]
    pub fn check_tensor(&self, what: &str, tensor: &Tensor) -> Result<()> {
        let (there, here) = (tensor.device(), self.device);
        require!(there == here, "{what} is on {there}, but the operation runs on {here}; use one device");
        let placeholder = tensor.buffer().owner::<Placeholder>();
        require!(
            placeholder.is_none() || self.is_on_tape(tensor),
            "{what} was made while other work was being recorded, and has no memory; keep no tensor of such work"
        );
        Ok(())
    }

    /// Whether the tensor is a placeholder of this context's tape.
    #[doc(hidden)]
    pub fn is_on_tape(&self, tensor: &Tensor) -> bool {
        self.tape().is_some_and(|tape| tensor.buffer().owner() == Some(&tape.placeholder()))
    }

    /// A tensor with any contents, for an operation to fill.
    #[doc(hidden)]
    pub fn allocate(&self, role: Role, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let bytes = size_in_bytes(dtype, shape)?;
        let request = Request { role, dtype, shape, bytes, stream: self.stream };
        // A backend that wraps another passes on errors that name the wrong device.
        let buffer = self.allocator.allocate(&request).map_err(|error| match error {
            Error::OutOfMemory { bytes, .. } => Error::OutOfMemory { device: self.device, bytes },
            other => other,
        })?;
        // SAFETY: the allocator's contract covers the device, size, alignment and lifetime.
        unsafe { Tensor::from_buffer(buffer, self.device, dtype, shape) }
    }
}
