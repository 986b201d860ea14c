//! sparsefold's backend for any OpenCL 1.2 device. The loader is opened at run time.
//!
//! A buffer's address is its `cl_mem`, and a stream is an in-order `cl_command_queue` of the device's context.

mod compile;
mod device;
mod group_size;
mod launch;
mod library;
mod memory;
mod ocloc;
mod report;
mod solvers;

use std::time::Duration;

use opencl3::{
    command_queue::{self, CL_QUEUE_PROFILING_ENABLE, CommandQueue},
    context::Context,
    device::Device,
    kernel::Kernel,
    program::Program,
    types::cl_command_queue,
};
use parking_lot::Mutex;
use sparsefold_core::{DeviceInfo, Result, Stream};
use sparsefold_gpu::{Argument, Backend, Compiler, Discover, Launch};

pub use crate::ocloc::Ocloc;
use crate::{compile::DriverCompiler, library::Call};

/// One opened OpenCL device.
pub struct OpenCl {
    info: DeviceInfo,
    default_queue: CommandQueue,
    /// A queue that is otherwise idle, so that an allocation waits for nobody's work.
    allocation_queue: CommandQueue,
    /// It owns the context, so it is dropped after the queues.
    compiler: DriverCompiler,
}

impl OpenCl {
    fn queue(&self, stream: Stream) -> cl_command_queue {
        if stream == Stream::default() { self.default_queue.get() } else { stream.0 as cl_command_queue }
    }
}

fn create_queue(context: &Context, device: Device) -> Result<CommandQueue> {
    // SAFETY: the context is the device's. The later call with properties does not exist in OpenCL 1.2.
    let queue =
        unsafe { command_queue::create_command_queue(context.get(), device.id(), CL_QUEUE_PROFILING_ENABLE) };
    Ok(CommandQueue::new(queue.called("clCreateCommandQueue")?, 1))
}

impl Discover for OpenCl {
    fn enumerate() -> Result<Vec<DeviceInfo>> {
        (0..).zip(library::devices()?).map(|(index, device)| device::describe(index, device)).collect()
    }

    fn open(info: &DeviceInfo) -> Result<Self> {
        let device = library::device(info.selector)?;
        let context = Context::from_device(&device).called("clCreateContext")?;
        Ok(Self {
            info: info.clone(),
            default_queue: create_queue(&context, device)?,
            allocation_queue: create_queue(&context, device)?,
            compiler: DriverCompiler::new(context, device, info)?,
        })
    }
}

// SAFETY: each method is the driver's call of that meaning, and the compiler is the driver's own.
unsafe impl Backend for OpenCl {
    type Module = Program;
    /// A kernel object holds its arguments, so it serves one launch at a time.
    type Kernel = Mutex<Kernel>;

    const HAS_POINTERS: bool = false;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn compiler(&self) -> &dyn Compiler {
        &self.compiler
    }

    unsafe fn load(&self, binary: &[u8]) -> Result<Program> {
        self.compiler.load(binary)
    }

    fn kernel(&self, module: &Program, name: &str, _: u32) -> Result<Self::Kernel> {
        let kernel = Kernel::create(module, name).called("clCreateKernel")?;
        if group_size::depends_on_kernel(self.compiler.device) {
            group_size::check(&kernel, name, self.compiler.device)?;
        }
        Ok(Mutex::new(kernel))
    }

    fn free_memory(&self) -> Option<u64> {
        device::free_memory(self.compiler.device)
    }

    unsafe fn launch(
        &self,
        stream: Stream,
        kernel: &Self::Kernel,
        launch: Launch,
        arguments: &[Argument],
    ) -> Result<()> {
        // SAFETY: the caller's promises are the same.
        unsafe { launch::enqueue(self.queue(stream), &kernel.lock(), launch, arguments) }
    }

    unsafe fn upload(&self, stream: Stream, bytes: &[u8], buffer: u64) -> Result<()> {
        // SAFETY: the caller's promises are the same.
        unsafe { memory::write(self.queue(stream), bytes, buffer) }
    }

    unsafe fn download(&self, stream: Stream, buffer: u64, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promises are the same.
        unsafe { memory::read(self.queue(stream), buffer, start, bytes) }
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        command_queue::finish(self.queue(stream)).called("clFinish")
    }

    unsafe fn time(&self, stream: Stream, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        // SAFETY: the caller's promise is the same.
        unsafe { launch::time(self.queue(stream), work) }
    }
}
