//! A torch device, and the sparsefold device that does its work.

use std::num::NonZeroUsize;

use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    intern,
    prelude::*,
    sync::PyOnceLock,
};
use sparsefold::{DType, Device, Policy, Stream};

use crate::{error::exception, queue::Queue};

/// The functions of torch that serve one device. `sparsefold._torch.places` picks and describes them.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Place {
    pub(crate) device: Device,
    pub(crate) torch_device: Py<PyAny>,
    pub(crate) empty: Py<PyAny>,
    streams: Option<Py<PyAny>>,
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
    ) -> PyResult<Self> {
        let torch = py.import("torch")?;
        let dtype = |dtype, name| torch.getattr(name).map(|object| (dtype, object.unbind()));
        Ok(Self {
            device: py.detach(|| Device::named(name)).map_err(exception)?,
            torch_device,
            empty,
            streams,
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
}

impl Place {
    /// The place where a tensor lies.
    pub(crate) fn of(what: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        static PLACES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let places = PLACES.import(tensor.py(), "sparsefold._torch.places", "PLACES")?;
        Ok(places.get_item(torch_device(what, tensor)?)?.cast_into()?.unbind())
    }

    /// Where torch is queueing this thread's work.
    pub(crate) fn queue(&self, py: Python<'_>) -> PyResult<Queue> {
        let Some(streams) = &self.streams else { return Ok(Queue::default()) };
        let streams = streams.bind(py);
        let stream = Stream(streams.call_method0(intern!(py, "current"))?.extract()?);
        // The default stream cannot be captured.
        let capturing =
            stream != Stream::default() && streams.call_method0(intern!(py, "is_capturing"))?.is_truthy()?;
        Ok(Queue { stream, capturing })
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

/// The device of a tensor, or an error if the object is none.
pub(crate) fn torch_device<'py>(what: &str, tensor: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static TENSOR: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = tensor.py();
    if !tensor.is_instance(TENSOR.import(py, "torch", "Tensor")?)? {
        return Err(PyTypeError::new_err(format!("{what} is a {}, not a tensor", tensor.get_type().name()?)));
    }
    tensor.getattr(intern!(py, "device"))
}
