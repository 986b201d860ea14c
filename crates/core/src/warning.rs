//! Telling the user of something that costs speed but stops nothing.

use std::{
    fmt,
    io::{self, Write},
};

use tracing::subscriber::NoSubscriber;

/// Emits a `tracing` warning, or writes to standard error if the program has neither a subscriber nor a logger.
pub fn warn(message: fmt::Arguments<'_>) {
    if log::max_level() == log::LevelFilter::Off
        && tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>())
    {
        _ = writeln!(io::stderr(), "sparsefold: warning: {message}");
    } else {
        tracing::warn!("{message}");
    }
}

/// Calls [`warn`](fn@crate::warn) with a format string.
#[macro_export]
macro_rules! warn {
    ($($message:tt)+) => { $crate::warn(format_args!($($message)+)) };
}
