//! Modules, streams and launches: the [`Backend`] itself.

use std::{
    ffi::{CString, c_int, c_void},
    ptr,
    time::Duration,
};

use sparsefold_core::{DeviceInfo, Result, Stream, invalid, require};
use sparsefold_gpu::{Argument, Backend, Compiler, Discover, Graph, Launch, Node};

use crate::{
    Hip,
    device::{self, Card},
    graph::Executable,
    library::{DEVICE_TO_HOST, HOST_TO_DEVICE, Handle, call, output},
    memory::pointer,
};

/// A loaded code object.
pub struct Module {
    handle: Handle,
    card: Card,
    /// The runtime may go on reading the image that it was given.
    _image: Box<[u8]>,
}

/// An entry point of a [`Module`].
pub struct Kernel(pub(crate) Handle);

// SAFETY: the runtime's handles may be used from any thread.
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
        _ = self.card.run(|rocm| unsafe { call!(rocm, hipModuleUnload(self.handle)) });
    }
}

struct Event(Handle, Card);

impl Event {
    /// # Safety
    ///
    /// The stream must be one of the card's.
    unsafe fn record(card: Card, stream: Stream) -> Result<Self> {
        // SAFETY: the first call writes the event.
        card.run(|rocm| unsafe {
            let event = Self(output(|event| call!(rocm, hipEventCreate(event)))?, card);
            call!(rocm, hipEventRecord(event.0, pointer(stream.0))).map(|()| event)
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event was created by `record`.
        _ = self.1.run(|rocm| unsafe { call!(rocm, hipEventDestroy(self.0)) });
    }
}

pub(crate) fn check_size(Launch { groups, threads, .. }: Launch) -> Result<()> {
    require!(
        groups.checked_mul(threads).is_some(),
        "a launch of {groups} work-groups of {threads} is past HIP's limit of 2^32 threads; split the batch"
    );
    Ok(())
}

impl Hip {
    /// Copies in the stream's order and waits, so that the host's memory is free again.
    ///
    /// # Safety
    ///
    /// The stream must be this device's, and both ends must hold `bytes`, where `kind` says that they are.
    unsafe fn copy(
        &self,
        stream: Stream,
        to: *mut c_void,
        from: *const c_void,
        bytes: usize,
        kind: c_int,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the arguments.
        self.card.run(|rocm| unsafe {
            call!(rocm, hipMemcpyAsync(to, from, bytes, kind, pointer(stream.0)))?;
            call!(rocm, hipStreamSynchronize(pointer(stream.0)))
        })
    }
}

impl Discover for Hip {
    fn enumerate() -> Result<Vec<DeviceInfo>> {
        device::enumerate()
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        device::open(info)
    }
}

// SAFETY: each method is the driver's call of that meaning, and the compiler is the vendor's own.
unsafe impl Backend for Hip {
    type Module = Module;
    type Kernel = Kernel;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn compiler(&self) -> &dyn Compiler {
        &self.compiler
    }

    fn free_memory(&self) -> Option<u64> {
        // SAFETY: the call writes both sizes.
        let free = self.card.run(|rocm| unsafe { output(|free| call!(rocm, hipMemGetInfo(free, &mut 0))) });
        free.ok().map(|bytes| bytes as u64)
    }

    unsafe fn load(&self, binary: &[u8]) -> Result<Module> {
        let image = Box::<[u8]>::from(binary);
        // SAFETY: the caller promises that the image is hipRTC's, whole. It lives as long as the module.
        let handle = self.card.run(|rocm| unsafe {
            output(|module| call!(rocm, hipModuleLoadData(module, image.as_ptr().cast())))
        })?;
        Ok(Module { handle, card: self.card, _image: image })
    }

    /// HIP gives a kernel all of the LDS without being asked.
    fn kernel(&self, module: &Module, name: &str, _: u32) -> Result<Kernel> {
        let name = CString::new(name).map_err(|error| invalid!("{name}: {error}"))?;
        // SAFETY: the module is loaded, and the call writes the function.
        self.card.run(|rocm| unsafe {
            output(|function| call!(rocm, hipModuleGetFunction(function, module.handle, name.as_ptr())))
                .map(Kernel)
        })
    }

    unsafe fn launch(
        &self,
        stream: Stream,
        kernel: &Kernel,
        launch: Launch,
        arguments: &[Argument],
    ) -> Result<()> {
        let Launch { groups, threads, shared_bytes: lds, .. } = launch;
        check_size(launch)?;
        let mut pointers: Vec<_> = arguments.iter().map(Argument::as_ptr).collect();
        let (stream, pointers, none) = (pointer(stream.0), pointers.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the caller vouches for the stream and the arguments, which the runtime copies at once.
        self.card.run(|rocm| unsafe {
            call!(
                rocm,
                hipModuleLaunchKernel(kernel.0, groups, 1, 1, threads, 1, 1, lds, stream, pointers, none)
            )
        })
    }

    unsafe fn graph(&self, nodes: &[Node<Kernel>]) -> Result<Option<Box<dyn Graph>>> {
        // SAFETY: the caller vouches for the nodes.
        Ok(Some(Box::new(unsafe { Executable::new(self.card, nodes)? })))
    }

    unsafe fn is_capturing(&self, stream: Stream) -> Result<bool> {
        // SAFETY: the caller vouches for the stream, and the call writes the status, which is 0 for none.
        let status = self.card.run(|rocm| unsafe {
            output(|status| call!(rocm, hipStreamIsCapturing(pointer(stream.0), status)))
        });
        Ok(status? != 0)
    }

    unsafe fn upload(&self, stream: Stream, bytes: &[u8], buffer: u64) -> Result<()> {
        // SAFETY: the caller vouches for the stream and the buffer.
        unsafe { self.copy(stream, pointer(buffer), bytes.as_ptr().cast(), bytes.len(), HOST_TO_DEVICE) }
    }

    unsafe fn download(&self, stream: Stream, buffer: u64, start: usize, bytes: &mut [u8]) -> Result<()> {
        let from = pointer(buffer + start as u64);
        // SAFETY: the caller vouches for the stream and the range.
        unsafe { self.copy(stream, bytes.as_mut_ptr().cast(), from, bytes.len(), DEVICE_TO_HOST) }
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        self.card.run(|rocm| unsafe { call!(rocm, hipStreamSynchronize(pointer(stream.0))) })
    }

    unsafe fn time(&self, stream: Stream, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        // SAFETY: the caller vouches for the stream, and both events are recorded before they are read.
        let milliseconds = unsafe {
            let start = Event::record(self.card, stream)?;
            work()?;
            let end = Event::record(self.card, stream)?;
            self.card.run(|rocm| {
                call!(rocm, hipEventSynchronize(end.0))?;
                output(|elapsed| call!(rocm, hipEventElapsedTime(elapsed, start.0, end.0)))
            })?
        };
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}
