//! sparsefold's errors as Python exceptions.

use pyo3::{
    exceptions::{PyMemoryError, PyRuntimeError, PyValueError},
    prelude::*,
};
use sparsefold::Error;

pub(crate) fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Invalid(_) => PyValueError::new_err(message),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// Reads an integer, with an error that names it where Python's would only say that it overflows.
pub(crate) fn size(what: &str, value: &Bound<'_, PyAny>) -> PyResult<u32> {
    value.extract().map_err(|_| {
        PyValueError::new_err(format!("the {what} is {value:?}; it must be a non-negative 32-bit integer"))
    })
}

/// Reads a list of integers as [`size`] reads one.
pub(crate) fn sizes(what: &str, values: &Bound<'_, PyAny>) -> PyResult<Vec<u32>> {
    values.extract().map_err(|_| {
        PyValueError::new_err(format!("the {what} is {values:?}; it must list non-negative 32-bit integers"))
    })
}
