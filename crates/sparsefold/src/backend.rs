//! What it takes to run sparsefold on other hardware, or to wrap one of its own backends.
//!
//! A [`Backend`] allocates memory, compiles C and launches kernels. sparsefold supplies the kernels, so
//! [`Device::from_backend`](crate::Device::from_backend) makes a device that runs every operation. The crate
//! `sparsefold-conformance` then checks it. `examples/own_backend.rs` in that crate is a whole program.

#[doc(inline)]
pub use sparsefold_core::{Heap, Identity};
#[cfg(feature = "cuda-unpinned")]
#[doc(inline)]
pub use sparsefold_cuda::Cuda;
#[doc(inline)]
pub use sparsefold_gpu::{Argument, Backend, Binary, Compiler, Discover, Graph, Launch, Node, Target};
#[cfg(feature = "hip")]
#[doc(inline)]
pub use sparsefold_hip::Hip;
#[cfg(feature = "opencl")]
#[doc(inline)]
pub use sparsefold_opencl::OpenCl;
