//! Pooling and its gradients.

use pyo3::prelude::*;
use sparsefold::Tensor;

use crate::{call::Call, rulebook::Rulebook, sites::Sites};

/// How the rows that a pooling layer finds are combined.
#[pyclass(frozen, eq, from_py_object, module = "sparsefold._native")]
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pooling {
    Max,
    MaxFromZero,
    Average,
}

impl From<Pooling> for sparsefold::Pooling {
    fn from(pooling: Pooling) -> Self {
        match pooling {
            Pooling::Max => Self::Max,
            Pooling::MaxFromZero => Self::MaxFromZero,
            Pooling::Average => Self::Average,
        }
    }
}

/// The input, the pooled tensor and its gradient.
type Operands<'py> = [Bound<'py, PyAny>; 3];

fn view(call: &Call<'_>, [features, pooled, upstream]: &Operands<'_>) -> PyResult<[Tensor; 3]> {
    Ok([
        call.view("the input", features)?,
        call.view("the pooled tensor", pooled)?,
        call.view("the upstream gradient", upstream)?,
    ])
}

#[pyfunction]
pub(crate) fn pool<'py>(
    pooling: Pooling,
    rulebook: &Rulebook,
    features: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let (call, rulebook) = rulebook.enter(features.py())?;
    let features = call.view("the input", features)?;
    call.produce(|device| device.pool(pooling.into(), &rulebook, &features))
}

#[pyfunction]
pub(crate) fn pool_gradient<'py>(
    py: Python<'py>,
    pooling: Pooling,
    rulebook: &Rulebook,
    operands: Operands<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let (call, rulebook) = rulebook.enter(py)?;
    let [features, pooled, upstream] = view(&call, &operands)?;
    call.produce(|device| device.pool_gradient(pooling.into(), &rulebook, &features, &pooled, &upstream))
}

#[pyfunction]
pub(crate) fn global_pool<'py>(
    pooling: Pooling,
    sites: &Sites,
    features: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let (call, sites) = sites.enter(features.py())?;
    let features = call.view("the input", features)?;
    call.produce(|device| device.global_pool(pooling.into(), &sites, &features))
}

#[pyfunction]
pub(crate) fn global_pool_gradient<'py>(
    py: Python<'py>,
    pooling: Pooling,
    sites: &Sites,
    operands: Operands<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let (call, sites) = sites.enter(py)?;
    let [features, pooled, upstream] = view(&call, &operands)?;
    call.produce(|device| device.global_pool_gradient(pooling.into(), &sites, &features, &pooled, &upstream))
}
