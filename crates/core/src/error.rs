//! Everything that can go wrong. After any of these errors the device stays usable.

use crate::{BackendKind, Selector};

/// The result of a sparsefold call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message names the offending value and, where there is one, the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is out of range or does not fit the others.
    #[error("{0}")]
    Invalid(String),

    /// A backend's driver or compiler is missing or does not start.
    #[error("the {backend} backend is unavailable: {reason}")]
    Unavailable {
        /// The backend that was asked for.
        backend: BackendKind,
        /// What is missing, and how to get it.
        reason: String,
    },

    /// An allocation failed.
    #[error(
        "out of memory on {device}: could not allocate {bytes} bytes; \
         use fewer voxels, a smaller batch or a narrower type"
    )]
    OutOfMemory {
        /// The device whose memory ran out.
        device: Selector,
        /// The size of the allocation.
        bytes: usize,
    },

    /// The run-time compiler rejected a kernel.
    #[error("could not compile {program} for {architecture}:\n{log}")]
    Compile {
        /// The kernel's file and parameters.
        program: String,
        /// The architecture that it was compiled for.
        architecture: String,
        /// The compiler's output.
        log: String,
    },

    /// A driver call failed.
    #[error("{call} failed on the {backend} backend: {message}")]
    Driver {
        /// The backend that made the call.
        backend: BackendKind,
        /// The driver's function.
        call: &'static str,
        /// The driver's account of the failure.
        message: String,
    },
}

/// Builds an [`Error::Invalid`] from a format string.
#[macro_export]
macro_rules! invalid {
    ($($message:tt)+) => { $crate::Error::Invalid(format!($($message)+)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::invalid!($($message)+));
        }
    };
}
