//! sparsefold's C interface. `include/sparsefold.h` is generated from it, comments included.
//!
//! The library owns every struct that it shows, but for a cloud and its fields, so later versions can add fields at
//! their ends. Values that come from C are plain integers and are checked. No panic leaves a function.

mod arguments;
mod call;
mod cloud;
mod log;
mod network;
mod onnx;
mod options;
mod pipeline;
mod results;
mod run;
mod status;

pub use arguments::*;
pub use call::*;
pub use cloud::*;
pub use log::*;
pub use network::*;
pub use onnx::*;
pub use options::*;
pub use pipeline::*;
pub use results::*;
pub use run::*;
pub use status::*;

/// The first number of the version that this header belongs to.
pub const SPARSEFOLD_VERSION_MAJOR: u32 = 0;
/// The second.
pub const SPARSEFOLD_VERSION_MINOR: u32 = 1;
/// The third.
pub const SPARSEFOLD_VERSION_PATCH: u32 = 0;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn sparsefold_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
