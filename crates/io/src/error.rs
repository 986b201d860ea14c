//! Why a file could not be read.

use std::{
    io,
    path::{Path, PathBuf},
};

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
    Io(#[from] io::Error),
    /// Its contents are damaged, are past a limit, or are not what its format holds.
    #[error("{0}")]
    Format(String),
    /// It is a raw scan whose layout is in doubt. [`Reader::columns`] and [`Reader::scalar`] settle it.
    ///
    /// [`Reader::columns`]: crate::Reader::columns
    /// [`Reader::scalar`]: crate::Reader::scalar
    #[error("{0}")]
    Layout(String),
    /// It is text whose decimal mark is in doubt. [`Reader::decimal`](crate::Reader::decimal) settles it.
    #[error("{0}")]
    Decimal(String),
    /// It is in doubt which of its columns are x, y and z. [`OpenOptions::axes`](crate::OpenOptions::axes) settles it.
    #[error("{0}")]
    Axes(String),
}

impl Cause {
    pub(crate) fn of(self, path: &Path) -> Error {
        Error { path: path.into(), cause: self }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind =
            if let Cause::Io(cause) = &error.cause { cause.kind() } else { io::ErrorKind::InvalidData };
        Self::new(kind, error)
    }
}

/// Builds a [`Cause::Format`] from a format string.
macro_rules! damaged {
    ($($message:tt)+) => { $crate::Cause::Format(format!($($message)+)) };
}

/// Returns a [`Cause::Format`] made from a format string.
macro_rules! reject {
    ($($message:tt)+) => { return Err($crate::error::damaged!($($message)+)) };
}
pub(crate) use {damaged, reject};

/// A file's text as a message may show it: short, and with nothing that a terminal would act on.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
