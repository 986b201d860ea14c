//! Copies torch's tensors through the host, to a device that computes for them and back.
//!
//! `sparsefold._torch.staging` moves tensors between their own device and the host. The rest of the way is here.

use std::slice;

use pyo3::{intern, prelude::*};
use sparsefold::{BackendKind, DeviceInfo, Selector, Tensor};

use crate::{
    error::exception,
    memory::{self, Layout},
    place::Place,
};

/// A weight's copy on the computing device, which Python keeps for as long as the weight is unchanged.
#[pyclass(frozen, module = "sparsefold._native")]
struct Kept(Tensor);

/// A place whose tensors are staged.
#[derive(Clone, Copy)]
pub(crate) struct Staging<'a, 'py> {
    pub(crate) place: &'a Place,
    pub(crate) python: &'a Bound<'py, PyAny>,
}

impl<'py> Staging<'_, 'py> {
    /// A copy of a torch tensor on the computing device.
    pub(crate) fn send(self, what: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let (py, device) = (self.python.py(), &self.place.device);
        self.place.check_holds(what, "the indices", tensor)?;
        let dtype = self.place.dtype(what, &tensor.getattr(intern!(py, "dtype"))?)?;
        let host = self.python.call_method1(intern!(py, "to_host"), (tensor,))?;
        let host = memory::adopt(Selector::CPU, what, Layout::of(&host, dtype)?, host)?;
        if device.selector() == Selector::CPU {
            return Ok(host);
        }
        let bytes = match host.is_empty() {
            true => &[][..],
            // SAFETY: this is the memory of a contiguous CPU tensor, which `host` keeps alive.
            false => unsafe { slice::from_raw_parts(host.buffer().address() as *const u8, host.bytes()) },
        };
        py.detach(|| device.upload_bytes(bytes, dtype, host.shape())).map_err(exception)
    }

    /// The same for a weight, which is sent only if it has changed since it was last sent.
    pub(crate) fn send_weight(self, what: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let py = self.python.py();
        self.place.check_holds(what, "the indices", tensor)?;
        if let Ok(kept) = self.python.call_method1(intern!(py, "find"), (tensor,))?.cast::<Kept>() {
            return Ok(kept.get().0.share());
        }
        let copy = self.send(what, tensor)?;
        self.python.call_method1(intern!(py, "keep"), (tensor, Kept(copy.share())))?;
        Ok(copy)
    }

    /// A copy of a result as a torch tensor. It waits for the computing device.
    pub(crate) fn receive(self, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
        let py = self.python.py();
        let host = match self.place.device.selector() {
            Selector::CPU => memory::backing(py, tensor)?,
            _ => self.download(tensor)?,
        };
        self.python.call_method1(intern!(py, "from_host"), (host,))
    }

    fn download(self, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
        let (py, device) = (self.python.py(), &self.place.device);
        let host = memory::empty(py, self.place, tensor.dtype(), tensor.shape())?;
        if !tensor.is_empty() {
            let layout = Layout::of(&host, tensor.dtype())?;
            let address = memory::adopt(Selector::CPU, "a result", layout, host.clone())?.buffer().address();
            // SAFETY: a staged place allocates on the CPU. This tensor has the result's size, and nothing else has it yet.
            let bytes = unsafe { slice::from_raw_parts_mut(address as *mut u8, tensor.bytes()) };
            py.detach(|| device.download_into(tensor, bytes)).map_err(exception)?;
        }
        Ok(host)
    }
}

/// The selector, name and UUID of each OpenCL device.
#[pyfunction]
pub(crate) fn opencl_devices(py: Python<'_>) -> PyResult<Vec<(String, String, Option<String>)>> {
    let found = py.detach(|| sparsefold::devices_of(&[BackendKind::OpenCl])).map_err(exception)?;
    let digits = |uuid| format!("{:032x}", u128::from_be_bytes(uuid));
    let describe = |info: DeviceInfo| (info.selector.to_string(), info.name, info.identity.uuid.map(digits));
    Ok(found.devices.into_iter().map(describe).collect())
}
