//! The policy of every call from Python.
//!
//! It is the process's, not a thread's, because torch computes gradients on threads of its own. Python sets it
//! when it changes, so a call only copies it.

use std::time::Duration;

use parking_lot::RwLock;
use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    types::PyDict,
};
use sparsefold::{Device, Policy, Selector, Splits};
use sparsefold_core::Config;

use crate::error::exception;

static POLICY: RwLock<Option<Policy>> = RwLock::new(None);
static DEVICE: RwLock<Option<Selector>> = RwLock::new(None);

/// The device to which the program sends its tensors, if it has named one.
pub(crate) fn device() -> Option<Selector> {
    *DEVICE.read()
}

/// Its name.
#[pyfunction]
pub(crate) fn named_device() -> Option<String> {
    device().map(|selector| selector.to_string())
}

/// Replaces a device's first policy by the one that Python has set, if any.
pub(crate) fn apply(policy: &mut Policy) {
    if let Some(current) = &*POLICY.read() {
        policy.clone_from(current);
    }
}

/// Makes the policy that of the environment with these settings, or changes nothing if one is bad.
#[pyfunction]
pub(crate) fn set_policy(settings: &Bound<'_, PyDict>) -> PyResult<()> {
    let mut policy = Config::get().map_err(exception)?.policy.clone();
    let mut device = None;
    for (name, value) in settings {
        if name.eq("device")? {
            device = (!value.is_none()).then(|| open(&value)).transpose()?;
            continue;
        }
        let known = set(&mut policy, name.extract()?, &value).map_err(|error| {
            PyValueError::new_err(format!("{name} is {value:?}: {}", error.value(name.py())))
        })?;
        if !known {
            return Err(PyTypeError::new_err(format!("the policy has no setting named {name:?}")));
        }
    }
    policy.validate().map_err(exception)?;
    *POLICY.write() = Some(policy);
    *DEVICE.write() = device;
    Ok(())
}

/// Opens the device that a string or one of torch's devices names.
fn open(name: &Bound<'_, PyAny>) -> PyResult<Selector> {
    let (py, name) = (name.py(), name.to_string());
    Ok(py.detach(|| Device::named(&name)).map_err(exception)?.selector())
}

/// Whether there is a setting of that name.
fn set(policy: &mut Policy, name: String, value: &Bound<'_, PyAny>) -> PyResult<bool> {
    let text = || value.extract::<String>();
    match name.as_str() {
        "tf32" => policy.tf32 = value.extract()?,
        "sort_rows" => policy.sort_rows = value.extract()?,
        "direct_table" => policy.direct_table = value.extract()?,
        "load_factor" => policy.load_factor = value.extract()?,
        "split_k" => {
            let list = value
                .extract()
                .map(|parts| Some(vec![parts]))
                .or_else(|_| value.extract::<Option<Vec<_>>>())?;
            policy.split_k = list.map(|list| Splits::new(&list)).transpose().map_err(exception)?;
        }
        "workspace_limit" => policy.workspace_limit = value.extract()?,
        "failure_dir" => policy.failure_dir = value.extract()?,
        "search" => policy.search = text()?.parse().map_err(exception)?,
        "search_locked" => policy.search_locked = value.extract()?,
        "save" => policy.save = value.extract()?,
        "database" => policy.database = value.extract()?,
        "deterministic" => policy.deterministic = value.extract()?,
        "solvers" => policy.solvers = text()?.parse().map_err(exception)?,
        "compile" => policy.compile = text()?.parse().map_err(exception)?,
        "budget" => {
            let budget = value.extract::<Option<f64>>()?.map(Duration::try_from_secs_f64).transpose();
            policy.budget = budget.map_err(|_| PyValueError::new_err("it must be a number of seconds"))?;
        }
        "constraints" => {
            let text = value.extract::<Option<String>>()?;
            policy.constraints = text.map(|text| text.parse()).transpose().map_err(exception)?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
