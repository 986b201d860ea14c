//! Point-cloud files.

use std::{io, path::PathBuf};

use pyo3::{exceptions::PyValueError, prelude::*, types::PyByteArray};
use sparsefold_io::{Cause, Error, Reader};

type Bytes<'py> = Bound<'py, PyByteArray>;

/// The positions as `f64`, the fields' names, their values as `f32`, and the number of dropped points.
#[pyfunction]
pub(crate) fn read_points<'py>(
    py: Python<'py>,
    path: PathBuf,
    columns: Option<Bound<'py, PyAny>>,
    value_type: Option<&str>,
    decimal: Option<char>,
) -> PyResult<(Bytes<'py>, Vec<String>, Bytes<'py>, usize)> {
    let mut reader = Reader::default();
    let columns = columns.map(|columns| crate::error::size("number of columns", &columns)).transpose()?;
    reader.columns = columns.map(|columns| columns as usize);
    reader.scalar = value_type.map(str::parse).transpose().map_err(PyValueError::new_err)?;
    reader.decimal = decimal;
    let cloud = py.detach(|| reader.read(path)).map_err(exception)?;
    let (positions, values) = (copy(py, cloud.positions())?, copy(py, cloud.values())?);
    Ok((positions, cloud.fields().into(), values, cloud.dropped()))
}

fn copy<'py>(py: Python<'py>, values: &[impl bytemuck::NoUninit]) -> PyResult<Bytes<'py>> {
    PyByteArray::new_with(py, size_of_val(values), |bytes| {
        bytes.copy_from_slice(bytemuck::cast_slice(values));
        Ok(())
    })
}

fn exception(error: Error) -> PyErr {
    let remedy = match &error.cause {
        Cause::Io(cause) => return io::Error::new(cause.kind(), error.to_string()).into(),
        Cause::Layout(_) => "; state its layout with columns= and value_type=",
        Cause::Decimal(_) => "; state it with decimal='.' or decimal=','",
        _ => "",
    };
    PyValueError::new_err(format!("{error}{remedy}"))
}
