//! sparsefold's HIP backend.
//!
//! ROCm's libraries are loaded at run time, so one binary serves ROCm 6 and 7 and starts where there is
//! neither. A runtime that the process already has is shared, and with it PyTorch's memory and streams.

mod code_object;
mod compile;
mod device;
mod graph;
mod launch;
mod library;
mod memory;
mod solvers;

pub use code_object::Resources;
pub use compile::HipCompiler;
pub use device::Hip;
