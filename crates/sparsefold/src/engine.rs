//! The one place that knows which backends were compiled in.

use std::sync::Arc;

use enum_dispatch::enum_dispatch;
use sparsefold_core::{Allocator, BackendKind, DeviceInfo, Operations, Result};
use sparsefold_cpu::Cpu;
use sparsefold_gpu::{Backend, Gpu};

/// An opened device of any backend.
#[enum_dispatch(Dispatch)]
#[allow(clippy::large_enum_variant, reason = "each device has one, which never moves")]
pub(crate) enum Engine {
    Cpu(Cpu),
    #[cfg(feature = "cuda-unpinned")]
    Cuda(Gpu<sparsefold_cuda::Cuda>),
    #[cfg(feature = "hip")]
    Hip(Gpu<sparsefold_hip::Hip>),
    #[cfg(feature = "opencl")]
    OpenCl(Gpu<sparsefold_opencl::OpenCl>),
}

/// `enum_dispatch` cannot implement another crate's trait, so this one leads to it.
#[enum_dispatch]
pub(crate) trait Dispatch {
    fn operations(&self) -> &dyn Operations;
}

impl<T: Operations> Dispatch for T {
    fn operations(&self) -> &dyn Operations {
        self
    }
}

fn left_out(backend: BackendKind) -> sparsefold_core::Error {
    backend.unavailable(format!("this build leaves it out; rebuild with the `{backend}` feature"))
}

/// Loads a backend's libraries and lists its devices, in the order of their selectors.
pub(crate) fn enumerate(backend: BackendKind) -> Result<Vec<DeviceInfo>> {
    match backend {
        BackendKind::Cpu => Ok(vec![Cpu::info()]),
        #[cfg(feature = "cuda-unpinned")]
        BackendKind::Cuda => sparsefold_cuda::Cuda::enumerate(),
        #[cfg(feature = "hip")]
        BackendKind::Hip => sparsefold_hip::Hip::enumerate(),
        #[cfg(feature = "opencl")]
        BackendKind::OpenCl => sparsefold_opencl::OpenCl::enumerate(),
        _ => Err(left_out(backend)),
    }
}

/// Opens a device that [`enumerate`] listed, with its default allocator.
pub(crate) fn open(info: &DeviceInfo) -> Result<(Engine, Arc<dyn Allocator>)> {
    match info.selector.backend {
        BackendKind::Cpu => Ok((Cpu::new()?.into(), Cpu::allocator())),
        #[cfg(feature = "cuda-unpinned")]
        BackendKind::Cuda => Ok(with_allocator(Gpu::open(info)?.with_blas(sparsefold_cuda::Cuda::open_blas))),
        #[cfg(feature = "hip")]
        BackendKind::Hip => Gpu::<sparsefold_hip::Hip>::open(info).map(with_allocator),
        #[cfg(feature = "opencl")]
        BackendKind::OpenCl => Gpu::<sparsefold_opencl::OpenCl>::open(info).map(with_allocator),
        backend => Err(left_out(backend)),
    }
}

#[allow(dead_code, reason = "a build may have no GPU backend")]
fn with_allocator<B: Backend>(gpu: Gpu<B>) -> (Engine, Arc<dyn Allocator>)
where
    Gpu<B>: Into<Engine>,
{
    let allocator = gpu.allocator();
    (gpu.into(), allocator)
}
