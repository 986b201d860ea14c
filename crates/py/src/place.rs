//! A torch device, and the sparsefold device that does its work.

use std::num::NonZeroUsize;

use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    intern,
    prelude::*,
    sync::PyOnceLock,
};
use sparsefold::{DType, Device, Policy, Selector, Stream};

use crate::{error::exception, queue::Queue, scratch::Scratches, staging::Staging};

/// The functions of torch that serve one device. `sparsefold._torch.places` picks and describes them.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Place {
    pub(crate) device: Device,
    pub(crate) torch_device: Py<PyAny>,
    pub(crate) empty: Py<PyAny>,
    pub(crate) scratches: Scratches,
    streams: Option<Py<PyAny>>,
    staging: Option<Py<PyAny>>,
    dtypes: [(DType, Py<PyAny>); 5],
    threads: Py<PyAny>,
    is_deterministic: Py<PyAny>,
}

#[pymethods]
impl Place {
    #[new]
    fn new(
        py: Python<'_>,
        name: &str,
        torch_device: Py<PyAny>,
        empty: Py<PyAny>,
        streams: Option<Py<PyAny>>,
        staging: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let torch = py.import("torch")?;
        let dtype = |dtype, name| torch.getattr(name).map(|object| (dtype, object.unbind()));
        Ok(Self {
            device: py.detach(|| Device::named(name)).map_err(exception)?,
            torch_device,
            empty,
            scratches: Scratches::default(),
            streams,
            staging,
            dtypes: [
                dtype(DType::F16, "float16")?,
                dtype(DType::F32, "float32")?,
                dtype(DType::BF16, "bfloat16")?,
                dtype(DType::I32, "int32")?,
                dtype(DType::I8, "int8")?,
            ],
            threads: torch.getattr("get_num_threads")?.unbind(),
            is_deterministic: py.import("sparsefold._torch.internals")?.getattr("is_deterministic")?.unbind(),
        })
    }

    /// The name of the device that does the work.
    #[getter]
    fn name(&self) -> String {
        self.device.selector().to_string()
    }
}

impl Place {
    /// The place that serves a tensor under the present policy.
    pub(crate) fn of(what: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        Self::on(crate::policy::device(), what, tensor)
    }

    /// The place that serves a tensor whatever the policy names, for work that would not repay a copy.
    pub(crate) fn nearest(what: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        Self::on(None, what, tensor)
    }

    /// The place that serves a tensor on a named device, or else on the nearest.
    pub(crate) fn on(named: Option<Selector>, what: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        static PLACES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let places = PLACES.import(tensor.py(), "sparsefold._torch.places", "PLACES")?;
        let lies_on = torch_device(what, tensor)?;
        let place = match named {
            Some(named) => places.get_item((lies_on, named.to_string())),
            None => places.get_item(lies_on),
        };
        Ok(place?.cast_into()?.unbind())
    }

    /// The way to its device and back, unless that device reads torch's memory itself.
    pub(crate) fn staging<'a, 'py>(&'a self, py: Python<'py>) -> Option<Staging<'a, 'py>> {
        self.staging.as_ref().map(|python| Staging { place: self, python: python.bind(py) })
    }

    pub(crate) fn is_staged(&self) -> bool {
        self.staging.is_some()
    }

    /// Whether its device works in memory from torch's allocator.
    pub(crate) fn uses_torch_memory(&self) -> bool {
        !self.is_staged() || self.device.selector() == Selector::CPU
    }

    /// Where torch is queueing this thread's work.
    pub(crate) fn queue(&self, py: Python<'_>) -> PyResult<Queue> {
        let Some(streams) = &self.streams else {
            return Ok(Queue {
                staged_on: self.is_staged().then(|| self.device.selector()),
                ..Queue::default()
            });
        };
        let streams = streams.bind(py);
        let stream = Stream(streams.call_method0(intern!(py, "current"))?.extract()?);
        // The default stream cannot be captured.
        let capturing =
            stream != Stream::default() && streams.call_method0(intern!(py, "is_capturing"))?.is_truthy()?;
        Ok(Queue { stream, capturing, staged_on: None })
    }

    /// Keeps torch from reusing a tensor's memory before the current stream has finished with it.
    pub(crate) fn record(&self, tensor: &Bound<'_, PyAny>) -> PyResult<()> {
        if let Some(streams) = &self.streams {
            streams.bind(tensor.py()).call_method1("record", (tensor,))?;
        }
        Ok(())
    }

    /// Applies the settings that a program may change between two calls.
    pub(crate) fn configure(&self, py: Python<'_>, policy: &mut Policy) -> PyResult<()> {
        crate::policy::apply(policy);
        policy.deterministic |= self.is_deterministic.bind(py).call0()?.is_truthy()?;
        if self.streams.is_none() {
            policy.threads = NonZeroUsize::new(self.threads.bind(py).call0()?.extract()?);
            policy.openmp = true;
        }
        Ok(())
    }

    /// Fails unless the object is a tensor of this place, where the `others` lie.
    pub(crate) fn check_holds(&self, what: &str, others: &str, tensor: &Bound<'_, PyAny>) -> PyResult<()> {
        let (there, here) = (torch_device(what, tensor)?, self.torch_device.bind(tensor.py()));
        let message = || format!("{what} is on {there}, but {others} are on {here}; move them to one device");
        if there.eq(here)? { Ok(()) } else { Err(PyValueError::new_err(message())) }
    }

    /// Our name for one of torch's types, if we have one.
    pub(crate) fn any_dtype(&self, dtype: &Bound<'_, PyAny>) -> Option<DType> {
        self.dtypes.iter().find(|(_, known)| dtype.is(known)).map(|&(dtype, _)| dtype)
    }

    pub(crate) fn dtype(&self, what: &str, dtype: &Bound<'_, PyAny>) -> PyResult<DType> {
        // Only a network holds `i8`, and never hands it out.
        self.any_dtype(dtype).filter(|&dtype| dtype != DType::I8).ok_or_else(|| {
            PyTypeError::new_err(format!(
                "{what} is {dtype}; indices must be int32, and values float32, float16 or bfloat16"
            ))
        })
    }

    pub(crate) fn torch_dtype(&self, dtype: DType) -> PyResult<&Py<PyAny>> {
        let known = self.dtypes.iter().find(|&&(known, _)| known == dtype);
        known.map(|(_, object)| object).ok_or_else(|| PyTypeError::new_err(format!("torch has no {dtype}")))
    }
}

/// Guards work that takes the addresses of torch's tensors. Python hands it copies on the host in place of staged ones.
pub(crate) fn refuse_staged(place: &Place) -> PyResult<()> {
    let message =
        || format!("sparsefold cannot address the memory of {}; move the tensors", place.torch_device);
    if place.is_staged() { Err(PyValueError::new_err(message())) } else { Ok(()) }
}

/// The device of a tensor, or an error if the object is none.
pub(crate) fn torch_device<'py>(what: &str, tensor: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static TENSOR: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = tensor.py();
    if !tensor.is_instance(TENSOR.import(py, "torch", "Tensor")?)? {
        return Err(PyTypeError::new_err(format!("{what} is a {}, not a tensor", tensor.get_type().name()?)));
    }
    tensor.getattr(intern!(py, "device"))
}
