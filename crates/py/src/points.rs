//! Point-cloud files.

use std::{io, path::PathBuf};

use pyo3::{exceptions::PyValueError, prelude::*, types::PyByteArray};
use sparsefold_io::{Attribute, Axes, Cause, Error, OpenOptions, Unit};

type Bytes<'py> = Bound<'py, PyByteArray>;

/// A cloud as bytes, from which `sparsefold.read_points` makes arrays.
#[derive(IntoPyObject)]
pub(crate) struct Cloud<'py> {
    positions: Bytes<'py>,
    fields: Vec<String>,
    values: Bytes<'py>,
    /// Each one's name, type and little-endian values.
    attributes: Vec<(String, String, Bytes<'py>)>,
    /// The metres in one unit of each axis, unless the positions are angles.
    metres: Option<[f64; 3]>,
    /// Its well-known text, or else its code or its name.
    crs: Option<String>,
    dropped: usize,
    withheld: usize,
}

#[pyfunction]
pub(crate) fn read_points<'py>(
    py: Python<'py>,
    path: PathBuf,
    columns: Option<Bound<'py, PyAny>>,
    value_type: Option<&str>,
    decimal: Option<char>,
    xyz: Option<[String; 3]>,
    units: Option<[String; 3]>,
) -> PyResult<Cloud<'py>> {
    let mut options = OpenOptions::default();
    let columns = columns.map(|columns| crate::error::size("number of columns", &columns)).transpose()?;
    options.reader.columns = columns.map(|columns| columns as usize);
    options.reader.scalar = value_type.map(str::parse).transpose().map_err(PyValueError::new_err)?;
    options.reader.decimal = decimal;
    options.axes = xyz.map(Axes::new);
    if let Some(names) = units {
        let [x, y, z] = names.map(|name| name.parse::<Unit>().map_err(PyValueError::new_err));
        options.units = Some([x?, y?, z?]);
    }
    let read = || options.open(path).and_then(|file| Ok((file.read()?, file)));
    let (cloud, file) = py.detach(read).map_err(exception)?;
    let attribute = |attribute: &Attribute| {
        Ok((attribute.name().into(), attribute.scalar().to_string(), copy(py, attribute.bytes())?))
    };
    let crs = file.header().crs.clone();
    Ok(Cloud {
        positions: copy(py, cloud.positions())?,
        fields: cloud.fields().into(),
        values: copy(py, cloud.values())?,
        attributes: cloud.attributes().iter().map(attribute).collect::<PyResult<_>>()?,
        metres: file.header().metres().ok(),
        crs: crs.map(|crs| crs.wkt.or(crs.epsg.map(|code| format!("EPSG:{code}"))).unwrap_or(crs.name)),
        dropped: cloud.dropped(),
        withheld: cloud.withheld(),
    })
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
        Cause::Axes(_) => "; name or number the columns of x, y and z, as in xyz=(2, 3, 4)",
        _ => "",
    };
    PyValueError::new_err(format!("{error}{remedy}"))
}
