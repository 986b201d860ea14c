//! A backend of your own. This one wraps a built-in backend and counts its launches, and then takes the small tier of
//! the conformance suite.
//!
//! `SPARSEFOLD_DEVICE` chooses the device to wrap. Without a GPU, install an OpenCL runtime and set it to `opencl:0`.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use sparsefold::{
    BackendKind, Device, DeviceInfo, Error, Result, Stream,
    backend::{Argument, Backend, Compiler, Cuda, Discover, Heap, Hip, Launch, OpenCl},
};
use sparsefold_conformance::{Options, Tier};

static LAUNCHES: AtomicUsize = AtomicUsize::new(0);

struct Counting<B>(B);

// SAFETY: the memory is the wrapped backend's.
unsafe impl<B: Backend> Heap for Counting<B> {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        self.0.allocate(bytes)
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        // SAFETY: the caller's promises are those that the wrapped backend needs.
        unsafe { self.0.free(address, bytes) }
    }
}

// SAFETY: the wrapped backend does all the work.
#[expect(unsafe_op_in_unsafe_fn, reason = "each method passes its caller's promises on unchanged")]
unsafe impl<B: Backend> Backend for Counting<B> {
    type Module = B::Module;
    type Kernel = B::Kernel;

    const HAS_POINTERS: bool = B::HAS_POINTERS;

    fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    fn compiler(&self) -> &dyn Compiler {
        self.0.compiler()
    }

    unsafe fn load(&self, binary: &[u8]) -> Result<B::Module> {
        self.0.load(binary)
    }

    fn kernel(&self, module: &B::Module, name: &str, shared_bytes: u32) -> Result<B::Kernel> {
        self.0.kernel(module, name, shared_bytes)
    }

    unsafe fn launch(
        &self,
        stream: Stream,
        kernel: &B::Kernel,
        launch: Launch,
        arguments: &[Argument],
    ) -> Result<()> {
        LAUNCHES.fetch_add(1, Relaxed);
        self.0.launch(stream, kernel, launch, arguments)
    }

    unsafe fn upload(&self, stream: Stream, bytes: &[u8], buffer: u64) -> Result<()> {
        self.0.upload(stream, bytes, buffer)
    }

    unsafe fn download(&self, stream: Stream, buffer: u64, start: usize, bytes: &mut [u8]) -> Result<()> {
        self.0.download(stream, buffer, start, bytes)
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        self.0.synchronize(stream)
    }

    unsafe fn time(&self, stream: Stream, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        self.0.time(stream, work)
    }
}

fn counting<B: Discover>(info: &DeviceInfo) -> Result<Device> {
    Device::from_backend(Counting(B::open(info)?))
}

fn main() -> Result<()> {
    let wrapped = Device::best()?;
    let device = match wrapped.selector().backend {
        BackendKind::Cuda => counting::<Cuda>(wrapped.info())?,
        BackendKind::Hip => counting::<Hip>(wrapped.info())?,
        BackendKind::OpenCl => counting::<OpenCl>(wrapped.info())?,
        other => {
            return Err(Error::Invalid(format!(
                "{other} launches no kernels; set SPARSEFOLD_DEVICE to a GPU, or to opencl:0"
            )));
        }
    };

    let ones = device.upload(&[1.0f32; 4], &[2, 2])?;
    assert_eq!(device.download::<f32>(&device.add(&ones, &ones)?)?, [2.0; 4]);
    assert_eq!(LAUNCHES.load(Relaxed), 1);

    let mut options = Options::default();
    options.tier = Tier::Small;
    let report = sparsefold_conformance::run(&device, &options, |_| ());
    assert!(report.failed == 0 && report.passed > 0, "{:#?}", report.failures);
    let (own, wrapped, launches) = (device.selector(), wrapped.selector(), LAUNCHES.load(Relaxed));
    println!("{own}, which wraps {wrapped}, passed {} cases in {launches} launches", report.passed);
    Ok(())
}
