//! sparsefold's notices, as records of Python's `sparsefold` logger.

use log::{LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;
use pyo3_log::{Caching, Logger};

/// Files every module's records under one name, since a filter on a logger does not see those of its children.
struct OneLogger(Logger);

const NAME: &str = "sparsefold";

impl Log for OneLogger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.0.enabled(&Metadata::builder().level(metadata.level()).target(NAME).build())
    }

    fn log(&self, record: &Record<'_>) {
        let mut renamed = Record::builder();
        renamed.args(*record.args()).level(record.level()).file(record.file()).line(record.line());
        self.0.log(&renamed.target(NAME).build());
    }

    fn flush(&self) {}
}

pub(crate) fn install(py: Python<'_>) -> PyResult<()> {
    // Levels are not cached, since programs set them at any time.
    let logger = OneLogger(Logger::new(py, Caching::Loggers)?);
    // This fails only if the module is initialised again, when the logger is already there.
    _ = log::set_boxed_logger(Box::new(logger));
    log::set_max_level(LevelFilter::Debug);
    Ok(())
}
