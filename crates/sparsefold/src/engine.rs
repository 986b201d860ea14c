//! The one place that knows which backends were compiled in.

use std::sync::Arc;

use enum_dispatch::enum_dispatch;
use sparsefold_core::{Allocator, BackendKind, DeviceInfo, Operations, Result, Selector};
use sparsefold_cpu::Cpu;
use sparsefold_gpu::{Backend, Discover, Gpu, Programmable};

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
    Custom(Box<dyn Programmable>),
}

/// An engine, with its default allocator.
pub(crate) type Started = (Engine, Arc<dyn Allocator>);

/// `enum_dispatch` cannot implement another crate's trait, so this one leads to it.
#[enum_dispatch]
pub(crate) trait Dispatch {
    fn operations(&self) -> &dyn Operations;

    /// The same device, if it compiles kernels.
    fn programmable(&self) -> Option<&dyn Programmable>;
}

impl Dispatch for Cpu {
    fn operations(&self) -> &dyn Operations {
        self
    }

    fn programmable(&self) -> Option<&dyn Programmable> {
        None
    }
}

impl<B: Backend> Dispatch for Gpu<B> {
    fn operations(&self) -> &dyn Operations {
        self
    }

    fn programmable(&self) -> Option<&dyn Programmable> {
        Some(self)
    }
}

impl Dispatch for Box<dyn Programmable> {
    fn operations(&self) -> &dyn Operations {
        &**self
    }

    fn programmable(&self) -> Option<&dyn Programmable> {
        Some(&**self)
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
pub(crate) fn open(info: &DeviceInfo) -> Result<Started> {
    match info.selector.backend {
        BackendKind::Cpu => Ok((Cpu::new()?.into(), Cpu::allocator())),
        #[cfg(feature = "cuda-unpinned")]
        BackendKind::Cuda => Ok(with_allocator(open_gpu(info)?.with_blas(sparsefold_cuda::Cuda::open_blas))),
        #[cfg(feature = "hip")]
        BackendKind::Hip => open_gpu::<sparsefold_hip::Hip>(info).map(with_allocator),
        #[cfg(feature = "opencl")]
        BackendKind::OpenCl => open_gpu::<sparsefold_opencl::OpenCl>(info).map(with_allocator),
        backend => Err(left_out(backend)),
    }
}

/// Opens and describes a GPU whether or not there is a compiler for it.
pub(crate) fn open_without_compiler(selector: Selector) -> Result<(DeviceInfo, Started)> {
    match selector.backend {
        #[cfg(feature = "cuda-unpinned")]
        BackendKind::Cuda => sparsefold_cuda::Cuda::open_without_compiler(selector.index)
            .map(|cuda| (cuda.info().clone(), with_allocator(Gpu::new(cuda)))),
        #[cfg(feature = "hip")]
        BackendKind::Hip => sparsefold_hip::Hip::open_without_compiler(selector.index)
            .map(|hip| (hip.info().clone(), with_allocator(Gpu::new(hip)))),
        backend => Err(left_out(backend)),
    }
}

/// The engine of a program's own backend, with its default allocator.
pub(crate) fn custom(backend: impl Backend) -> Started {
    let gpu = Gpu::new(backend);
    let allocator = gpu.allocator();
    (Engine::Custom(Box::new(gpu)), allocator)
}

#[allow(dead_code, reason = "a build may have no GPU backend")]
fn open_gpu<B: Discover>(info: &DeviceInfo) -> Result<Gpu<B>> {
    B::open(info).map(Gpu::new)
}

#[allow(dead_code, reason = "a build may have no GPU backend")]
fn with_allocator<B: Backend>(gpu: Gpu<B>) -> Started
where
    Gpu<B>: Into<Engine>,
{
    let allocator = gpu.allocator();
    (gpu.into(), allocator)
}
