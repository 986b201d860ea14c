//! sparsefold's CUDA backend.
//!
//! The driver and NVRTC are loaded at run time, so one binary serves CUDA 12 and 13 and starts where there
//! is neither. Work runs in each device's primary context, which the CUDA runtime and PyTorch share.

mod blas;
mod compile;
mod counters;
mod device;
mod graph;
mod launch;
mod library;
mod memory;
mod notices;
mod nvrtc;
mod report;
mod solvers;

pub use compile::CudaCompiler;
pub use device::Cuda;
