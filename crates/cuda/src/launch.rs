//! Modules, streams and launches: the [`Backend`] itself.

use std::{ffi::CString, ptr, time::Duration};

use cudarc::driver::sys::{self, CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES};
use smallvec::SmallVec;
use sparsefold_core::{Buffer, DeviceInfo, Result, Stream, invalid};
use sparsefold_gpu::{Argument, Backend, Compiler, Discover, Graph, Launch, Node, Notices};

use crate::{
    Cuda,
    device::{self, Context},
    graph::Executable,
    library::{driver, output},
};

/// A loaded cubin.
pub struct Module(sys::CUmodule, Context);

/// An entry point of a [`Module`].
pub struct Kernel(pub(crate) sys::CUfunction);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}
// SAFETY: as above.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is loaded, and its kernels were dropped first.
        _ = self.1.run(|| unsafe { driver!(cuModuleUnload(self.0)) });
    }
}

struct Event(sys::CUevent, Context);

impl Event {
    /// # Safety
    ///
    /// The stream must be one of the context's.
    unsafe fn record(context: Context, stream: Stream) -> Result<Self> {
        // SAFETY: the context is current, and the first call writes the event.
        context.run(|| unsafe {
            let event = Self(output(|event| driver!(cuEventCreate(event, 0)))?, context);
            driver!(cuEventRecord(event.0, raw(stream)))?;
            Ok(event)
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event was created by `record`.
        _ = self.1.run(|| unsafe { driver!(cuEventDestroy_v2(self.0)) });
    }
}

pub(crate) fn raw(stream: Stream) -> sys::CUstream {
    ptr::with_exposed_provenance_mut(stream.0 as usize)
}

impl Discover for Cuda {
    fn enumerate() -> Result<Vec<DeviceInfo>> {
        device::enumerate()
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        device::open(info)
    }
}

// SAFETY: each method is the driver's call of that meaning, and the compiler is the vendor's own.
unsafe impl Backend for Cuda {
    type Module = Module;
    type Kernel = Kernel;

    const CHANGES_GRAPHS: bool = true;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn compiler(&self) -> &dyn Compiler {
        &self.compiler
    }

    fn free_memory(&self) -> Option<u64> {
        // SAFETY: the context is current, and the call writes both sizes.
        let free = || unsafe { output(|free| driver!(cuMemGetInfo_v2(free, &mut 0))) };
        self.context.run(free).ok().map(|bytes| bytes as u64)
    }

    unsafe fn load(&self, binary: &[u8]) -> Result<Module> {
        // SAFETY: the caller promises that the binary is NVRTC's, whole: a cubin, or PTX with its terminator.
        let module = self
            .context
            .run(|| unsafe { output(|module| driver!(cuModuleLoadData(module, binary.as_ptr().cast()))) })?;
        Ok(Module(module, self.context))
    }

    fn kernel(&self, module: &Module, name: &str, shared_bytes: u32) -> Result<Kernel> {
        let name = CString::new(name).map_err(|error| invalid!("{name}: {error}"))?;
        // SAFETY: the module is loaded, and the first call writes the function.
        self.context.run(|| unsafe {
            let function =
                output(|function| driver!(cuModuleGetFunction(function, module.0, name.as_ptr())))?;
            driver!(cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                shared_bytes as i32
            ))?;
            Ok(Kernel(function))
        })
    }

    unsafe fn launch(
        &self,
        stream: Stream,
        kernel: &Kernel,
        launch: Launch,
        arguments: &[Argument],
    ) -> Result<()> {
        let Launch { groups, threads, shared_bytes, .. } = launch;
        let mut pointers: SmallVec<[_; 36]> = arguments.iter().map(Argument::as_ptr).collect();
        let (pointers, none) = (pointers.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the caller vouches for the stream and the arguments, which the driver copies at once.
        self.context.run(|| unsafe {
            driver!(cuLaunchKernel(
                kernel.0,
                groups,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                raw(stream),
                pointers,
                none
            ))
        })
    }

    unsafe fn counter(&self, stream: Stream) -> Result<Option<Buffer>> {
        // SAFETY: the caller vouches for the stream.
        unsafe { self.counter_of(stream) }
    }

    fn release_counters(&self) {
        self.counters.clear();
    }

    fn notices(&self) -> Option<&Notices> {
        self.notices.get_or_init(|| crate::notices::allocate(self.context).ok()).as_ref()
    }

    unsafe fn graph(&self, nodes: &[Node<Kernel>]) -> Result<Option<Box<dyn Graph>>> {
        // SAFETY: the caller vouches for the nodes.
        Ok(Some(Box::new(unsafe { Executable::new(self.context, nodes)? })))
    }

    unsafe fn is_capturing(&self, stream: Stream) -> Result<bool> {
        // SAFETY: the caller vouches for the stream, and the call writes the status.
        let status = self
            .context
            .run(|| unsafe { output(|status| driver!(cuStreamIsCapturing(raw(stream), status))) });
        Ok(status? != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    unsafe fn upload(&self, stream: Stream, bytes: &[u8], buffer: u64) -> Result<()> {
        // SAFETY: the caller vouches for the buffer. The wait covers host memory that happens to be pinned,
        // which the driver would read later.
        self.context.run(|| unsafe {
            driver!(cuMemcpyHtoDAsync_v2(buffer, bytes.as_ptr().cast(), bytes.len(), raw(stream)))?;
            driver!(cuStreamSynchronize(raw(stream)))
        })
    }

    unsafe fn download(&self, stream: Stream, buffer: u64, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and the copy ends before the borrow does.
        self.context.run(|| unsafe {
            driver!(cuMemcpyDtoHAsync_v2(
                bytes.as_mut_ptr().cast(),
                buffer + start as u64,
                bytes.len(),
                raw(stream)
            ))?;
            driver!(cuStreamSynchronize(raw(stream)))
        })
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        self.context.run(|| unsafe { driver!(cuStreamSynchronize(raw(stream))) })
    }

    unsafe fn time(&self, stream: Stream, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        // SAFETY: the caller vouches for the stream, and both events are recorded before they are read.
        let milliseconds = unsafe {
            let start = Event::record(self.context, stream)?;
            work()?;
            let end = Event::record(self.context, stream)?;
            self.context.run(|| {
                driver!(cuEventSynchronize(end.0))?;
                output(|elapsed| driver!(cuEventElapsedTime(elapsed, start.0, end.0)))
            })?
        };
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}
