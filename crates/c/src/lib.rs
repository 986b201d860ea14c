//! sparsefold's C interface. `include/sparsefold.h` is generated from it, comments included.
//!
//! The library owns every struct that it shows, so later versions can add fields at their ends. Values that
//! come from C are plain integers and are checked. No panic leaves a function.

mod arguments;
mod network;
mod results;
mod run;
mod status;

pub use arguments::*;
pub use network::*;
pub use results::*;
pub use run::*;
pub use status::*;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn sparsefold_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
