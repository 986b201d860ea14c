//! Telling the user of something that costs speed but stops nothing.

use std::{
    fmt,
    io::{self, Write},
    sync::OnceLock,
};

use tracing::subscriber::NoSubscriber;

static HANDLER: OnceLock<fn(fmt::Arguments<'_>) -> bool> = OnceLock::new();

/// Shows each later warning to `handler` first, which tells whether it has dealt with it. Only the first handler counts.
pub fn set_warning_handler(handler: fn(fmt::Arguments<'_>) -> bool) {
    _ = HANDLER.set(handler);
}

/// Emits a `tracing` warning, or writes to standard error if the program has neither a subscriber nor a logger.
pub fn warn(message: fmt::Arguments<'_>) {
    if HANDLER.get().is_some_and(|handler| handler(message)) {
        return;
    }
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
