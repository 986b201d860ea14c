//! One call from Python.

use std::sync::Arc;

use pyo3::prelude::*;
use sparsefold::{Device, Result, Tensor};

use crate::{
    error::exception,
    memory::{self, TorchAllocator},
    place::Place,
    queue::Queue,
    scratch::Scratch,
};

/// A device that works on torch's current stream, with torch's memory, or else on staged copies.
pub(crate) struct Call<'py> {
    pub(crate) py: Python<'py>,
    pub(crate) queue: Queue,
    allocator: Arc<TorchAllocator>,
    device: Device,
}

impl<'py> Call<'py> {
    pub(crate) fn new(py: Python<'py>, place: &Py<Place>) -> PyResult<Self> {
        let allocator = Arc::new(TorchAllocator::new(place.clone_ref(py)));
        let place = place.get();
        let queue = place.queue(py)?;
        let mut context = place.device.context().clone();
        context.set_capturing(queue.capturing);
        place.configure(py, context.policy_mut())?;
        if place.uses_torch_memory() {
            // SAFETY: the stream and the allocator are torch's for this device, and torch never destroys its
            // streams. `PerQueue` keeps sites and rulebooks to one stream.
            unsafe {
                context.set_stream(queue.stream);
                context.set_allocator(allocator.clone());
            }
        }
        Ok(Self { py, queue, allocator, device: place.device.with_context(context).map_err(exception)? })
    }

    pub(crate) fn place(&self) -> &Py<Place> {
        &self.allocator.place
    }

    /// The scratch of its stream. A captured graph has none, since it keeps the addresses that it was given.
    pub(crate) fn scratch(&self) -> Option<Arc<Scratch>> {
        (!self.queue.capturing).then(|| self.place().get().scratches.of(self.queue.stream))
    }

    /// A view of a tensor. If that is staged it is a copy, and so a write to it does not reach torch.
    pub(crate) fn view(&self, what: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        memory::view(self.place().get(), what, tensor)
    }

    pub(crate) fn view_optional(
        &self,
        what: &str,
        tensor: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Option<Tensor>> {
        tensor.map(|tensor| self.view(what, tensor)).transpose()
    }

    /// A view of a tensor that seldom changes. If it is staged, its copy stays on the device.
    pub(crate) fn view_weight(&self, what: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        match self.place().get().staging(self.py) {
            Some(staging) => staging.send_weight(what, tensor),
            None => self.view(what, tensor),
        }
    }

    pub(crate) fn view_optional_weight(
        &self,
        what: &str,
        tensor: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Option<Tensor>> {
        tensor.map(|tensor| self.view_weight(what, tensor)).transpose()
    }

    /// A result as a torch tensor.
    pub(crate) fn output(&self, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
        memory::output(self.py, self.place().get(), tensor)
    }

    /// Runs `work` with the interpreter released.
    ///
    /// Even work that only queues a kernel may have to compile it, or wait for a thread that is allocating.
    pub(crate) fn run<T: Send>(&self, work: impl FnOnce(&Device) -> Result<T> + Send) -> PyResult<T> {
        let device = &self.device;
        self.py.detach(|| work(device)).map_err(|error| self.allocator.exception(error))
    }

    /// Like [`run`](Self::run), for one of a pass's many short calls. `work` must keep none of its workspace.
    pub(crate) fn run_layer<T: Send>(&self, work: impl FnOnce(&Device) -> Result<T> + Send) -> PyResult<T> {
        if let Some(scratch) = self.scratch() {
            self.allocator.scratch.get_or_init(|| scratch);
        }
        self.run(work)
    }

    /// Runs `work`, and returns its result as a torch tensor.
    pub(crate) fn produce(
        &self,
        work: impl FnOnce(&Device) -> Result<Tensor> + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.output(&self.run(work)?)
    }
}
