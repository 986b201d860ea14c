//! torch's memory in sparsefold's tensors.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pyo3::{
    exceptions::{PyRuntimeError, PyValueError},
    intern,
    prelude::*,
    types::PyTuple,
};
use smallvec::SmallVec;
use sparsefold::{Allocator, Buffer, DType, Error, Request, Role, Selector, Tensor};

use crate::{dlpack, error::exception, place::Place, scratch::Scratch};

pub(crate) type Shape = SmallVec<[usize; 6]>;

/// Where a contiguous tensor's elements start, and what they are.
pub(crate) struct Layout {
    pub(crate) address: u64,
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
}

impl Layout {
    /// That of a contiguous tensor of this type.
    pub(crate) fn of(tensor: &Bound<'_, PyAny>, dtype: DType) -> PyResult<Self> {
        Ok(Self { address: address(tensor)?, dtype, shape: shape(tensor)? })
    }
}

/// Makes the allocations of one call torch tensors on the current stream.
pub(crate) struct TorchAllocator {
    pub(crate) place: Py<Place>,
    /// If it is set, the workspaces that fit it are not tensors of their own.
    pub(crate) scratch: OnceLock<Arc<Scratch>>,
    failure: Mutex<Option<PyErr>>,
}

impl TorchAllocator {
    pub(crate) fn new(place: Py<Place>) -> Self {
        Self { place, scratch: OnceLock::new(), failure: Mutex::default() }
    }

    /// The exception for a failed call: torch's own if it refused memory, because programs catch that type.
    pub(crate) fn exception(&self, error: Error) -> PyErr {
        let refusal = matches!(error, Error::OutOfMemory { .. }).then(|| self.failure.lock().take());
        refusal.flatten().unwrap_or_else(|| exception(error))
    }

    fn tensor(&self, dtype: DType, shape: &[usize], bytes: usize) -> sparsefold::Result<Buffer> {
        let place = self.place.get();
        Python::attach(|py| {
            let tensor = empty(py, place, dtype, shape);
            tensor.and_then(|tensor| Ok(Buffer::new(address(&tensor)?, tensor.unbind()))).map_err(|failure| {
                *self.failure.lock() = Some(failure);
                Error::OutOfMemory { device: place.device.selector(), bytes }
            })
        })
    }
}

// SAFETY: `empty` returns a new tensor on the place's device, which torch aligns to at least 16 bytes. torch
// reuses its memory only for later work on the stream that was current, which is the call's. So does that stream's scratch.
unsafe impl Allocator for TorchAllocator {
    fn allocate(&self, request: &Request<'_>) -> sparsefold::Result<Buffer> {
        let block = || self.tensor(DType::I32, &[Scratch::BYTES / 4], Scratch::BYTES);
        if let Some(scratch) = self.scratch.get().filter(|_| request.role == Role::Workspace)
            && let Some(span) = scratch.take(request.bytes, block)?
        {
            return Ok(span);
        }
        self.tensor(request.dtype, request.shape, request.bytes)
    }
}

/// A new contiguous torch tensor: on the place's own device, or on the host if its tensors are staged.
pub(crate) fn empty<'py>(
    py: Python<'py>,
    place: &Place,
    dtype: DType,
    shape: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    let (shape, strides) = (PyTuple::new(py, shape)?, PyTuple::new(py, strides(shape))?);
    place.empty.bind(py).call1((shape, strides, place.torch_dtype(dtype)?))
}

/// Those of a contiguous tensor.
fn strides(shape: &[usize]) -> Shape {
    let mut strides = Shape::from_elem(1, shape.len());
    for dimension in (1..strides.len()).rev() {
        strides[dimension - 1] = strides[dimension] * shape[dimension].max(1);
    }
    strides
}

pub(crate) fn address(tensor: &Bound<'_, PyAny>) -> PyResult<u64> {
    if let Some((_, layout)) = dlpack::describe(tensor) {
        return Ok(layout.address);
    }
    tensor.call_method0(intern!(tensor.py(), "data_ptr"))?.extract()
}

pub(crate) fn shape(tensor: &Bound<'_, PyAny>) -> PyResult<Shape> {
    if let Some((_, layout)) = dlpack::describe(tensor) {
        return Ok(layout.shape);
    }
    let shape = tensor.getattr(intern!(tensor.py(), "shape"))?.cast_into::<PyTuple>()?;
    shape.iter_borrowed().map(|extent| extent.extract()).collect()
}

/// A tensor that lies in `place`, or a copy if it is not contiguous, with its layout.
fn inspect<'py>(
    place: &Place,
    what: &str,
    tensor: &Bound<'py, PyAny>,
) -> PyResult<(Bound<'py, PyAny>, Layout)> {
    if let Some((device, layout)) = dlpack::describe(tensor)
        && device == place.device.selector()
    {
        return Ok((tensor.clone(), layout));
    }
    let py = tensor.py();
    place.check_holds(what, "the indices", tensor)?;
    let dtype = place.dtype(what, &tensor.getattr(intern!(py, "dtype"))?)?;
    let tensor = tensor.call_method0(intern!(py, "contiguous"))?;
    let layout = Layout::of(&tensor, dtype)?;
    Ok((tensor, layout))
}

/// Views a torch tensor that lies in `place`. It is copied only if it is staged or not contiguous.
pub(crate) fn view(place: &Place, what: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    if let Some(staging) = place.staging(tensor.py()) {
        return staging.send(what, tensor);
    }
    let (tensor, layout) = inspect(place, what, tensor)?;
    adopt(place.device.selector(), what, layout, tensor)
}

/// Views a contiguous torch tensor that lies on `device`, and whose memory has this layout.
pub(crate) fn adopt(
    device: Selector,
    what: &str,
    Layout { address, dtype, shape }: Layout,
    tensor: Bound<'_, PyAny>,
) -> PyResult<Tensor> {
    if !shape.contains(&0) && (address == 0 || !address.is_multiple_of(dtype.size() as u64)) {
        let message =
            format!("{what} has no aligned memory of its own (it starts at {address:#x}); clone it");
        return Err(PyValueError::new_err(message));
    }
    let buffer = Buffer::new(address, tensor.unbind());
    // SAFETY: the tensor is contiguous, aligned and on this device, and the buffer keeps it alive. As with any
    // torch operation, the caller orders its use on other streams and threads.
    unsafe { Tensor::from_buffer(buffer, device, dtype, &shape) }.map_err(exception)
}

/// A result of the place's device as a torch tensor.
pub(crate) fn output<'py>(py: Python<'py>, place: &Place, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    match place.staging(py) {
        Some(staging) => staging.receive(tensor),
        None => backing(py, tensor),
    }
}

/// The torch tensor whose memory a view or a result has. A result for the program must go through [`output`].
pub(crate) fn backing<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    let owner = tensor.buffer().owner::<Py<PyAny>>().map(|owner| owner.bind(py));
    let owner =
        owner.ok_or_else(|| PyRuntimeError::new_err("a result did not come from torch's allocator"))?;
    if *shape(owner)? == *tensor.shape() {
        return Ok(owner.clone());
    }
    // An operation may have reshaped what it allocated, filled only its first rows, or put several tensors in it.
    let (shape, strides) = (PyTuple::new(py, tensor.shape())?, PyTuple::new(py, strides(tensor.shape()))?);
    match tensor.buffer().address().saturating_sub(address(owner)?) / tensor.dtype().size() as u64 {
        0 => owner.call_method1(intern!(py, "as_strided"), (shape, strides)),
        offset => owner.call_method1(intern!(py, "as_strided"), (shape, strides, offset)),
    }
}
