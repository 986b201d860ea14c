//! sparsefold's notices, as records of Python's `sparsefold` logger.

use std::fmt::{Debug, Write};

use pyo3::prelude::*;
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::Field,
    span::{Attributes, Id, Record},
};

/// Forwards events, and ignores spans.
pub(crate) struct PythonLogger;

impl Subscriber for PythonLogger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::DEBUG
    }

    fn event(&self, event: &Event<'_>) {
        let method = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "info",
            _ => "debug",
        };
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            // Writing to a string cannot fail.
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        Python::attach(|py| {
            let log = || {
                py.import("logging")?
                    .call_method1("getLogger", ("sparsefold",))?
                    .call_method1(method, (message,))
            };
            if let Err(error) = log() {
                error.write_unraisable(py, None);
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
