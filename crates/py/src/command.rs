//! The `sparsefold` command, for those who installed only the Python package.

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs a command line and returns its exit status. `launcher` starts the command in another process.
#[pyfunction]
pub(crate) fn command(py: Python<'_>, line: Vec<OsString>, launcher: Vec<OsString>) -> u8 {
    py.detach(|| sparsefold_cli::main(line, &launcher))
}
