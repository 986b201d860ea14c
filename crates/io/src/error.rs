//! Why a file could not be read.

use std::{io, path::PathBuf};

/// A file that could not be read.
#[derive(Debug, thiserror::Error)]
#[error("could not read {}: {cause}", path.display())]
#[non_exhaustive]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What went wrong.
    pub cause: Cause,
}

/// What went wrong with a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The system could not read it, or had no memory for it.
    #[error(transparent)]
    Io(io::Error),
    /// Its contents are damaged, or are not what its format holds.
    #[error("{0}")]
    Format(String),
}

/// Returns a [`Cause::Format`] made from a format string.
macro_rules! reject {
    ($($message:tt)+) => { return Err($crate::Cause::Format(format!($($message)+))) };
}
pub(crate) use reject;
