//! The kernels that every GPU backend compiles, as text. `dialect/dialect.h` describes their language.
//!
//! | Folder | Holds |
//! |---|---|
//! | `dialect` | What every kernel builds on: the language, element types, chains and the host's constants |
//! | `primitives` | Scans and sorts |
//! | `sites` | The index of a set of sites, and its duplicates |
//! | `rulebook` | Looking up the rows that a window joins |
//! | `convolution` | The contracts of a solver's kernels, and the portable solvers |
//! | `ops` | The other operations, a file for each |

/// A file's path within its crate, and its text. No two files of any crates have the same name.
pub type File = (&'static str, &'static str);

/// Lists some [`File`]s of the calling crate.
#[macro_export]
macro_rules! files {
    ($($path:literal),+ $(,)?) => {
        &[$(($path, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $path)))),+]
    };
}

/// Every kernel and header.
pub static FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// The numbers that the headers in `dialect` define, and describe.
#[allow(missing_docs)]
pub mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}
