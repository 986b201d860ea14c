//! Finding, describing and opening devices.

use std::{
    ffi::CStr,
    ptr,
    sync::{Arc, OnceLock},
};

use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute::*};
use sparsefold_core::{
    BackendKind, Config, DeviceInfo, DeviceKind, Identity, Result, Selector, require, warn,
};
use sparsefold_gpu::{Compiler, Notices};

use crate::{
    CudaCompiler,
    compile::typical_shared_bytes,
    counters::Counters,
    library::{self, Version, driver, output},
    nvrtc::Nvrtc,
    solvers::has_tensor_cores,
};

/// One NVIDIA GPU.
pub struct Cuda {
    pub(crate) info: DeviceInfo,
    pub(crate) context: Context,
    pub(crate) compiler: CudaCompiler,
    pub(crate) counters: Counters,
    pub(crate) notices: OnceLock<Option<Notices>>,
}

/// The driver's version and the NVRTC that suits it, or else why there is none.
type Libraries = (Version, Result<Arc<Nvrtc>>);

pub(crate) fn libraries() -> Result<&'static Libraries> {
    static LIBRARIES: OnceLock<Result<Libraries>> = OnceLock::new();
    let load = || library::start().map(|driver| (driver, Nvrtc::find(driver.0).map(Arc::new)));
    LIBRARIES.get_or_init(load).as_ref().map_err(Clone::clone)
}

/// NVRTC 13 knows no card before Turing, so such a card gets NVRTC 12 if that is there too.
fn nvrtc_for(capability: i32, newest: Arc<Nvrtc>) -> Arc<Nvrtc> {
    static OLDER: OnceLock<Option<Arc<Nvrtc>>> = OnceLock::new();
    if newest.architectures.iter().any(|&known| known <= capability) {
        return newest;
    }
    OLDER.get_or_init(|| Nvrtc::find(12).ok().map(Arc::new)).clone().unwrap_or(newest)
}

/// A device that the started driver listed.
#[derive(Clone, Copy)]
struct Card(CUdevice);

impl Card {
    fn new(index: u32) -> Result<Self> {
        libraries()?;
        // SAFETY: the driver is started, and checks the index.
        unsafe { output(|device| driver!(cuDeviceGet(device, index as i32))).map(Self) }
    }

    fn attribute(self, attribute: sys::CUdevice_attribute) -> Result<u32> {
        // SAFETY: the device is valid, and the call writes the value.
        unsafe {
            output(|value| driver!(cuDeviceGetAttribute(value, attribute, self.0))).map(i32::cast_unsigned)
        }
    }

    /// The compute capability that the card is taken to have, and its own.
    fn capabilities(self) -> Result<[i32; 2]> {
        let major = self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let actual = (10 * major + self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as i32;
        let named = Config::get()?.architecture(BackendKind::Cuda);
        Ok([named.and_then(|name| name.strip_prefix("sm_")?.parse().ok()).unwrap_or(actual), actual])
    }

    fn compiler(self) -> Result<CudaCompiler> {
        let capabilities @ [taken, actual] = self.capabilities()?;
        let shared_bytes = self.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let compiler = CudaCompiler::new(
            libraries()?.1.clone().map(|newest| nvrtc_for(taken, newest)),
            capabilities,
            Config::get()?.compute_units(self.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?),
            if taken == actual { shared_bytes } else { shared_bytes.min(typical_shared_bytes(taken)) },
        )?;
        Ok(if has_tensor_cores(&self.name()?) { compiler } else { compiler.without_tensor_cores() })
    }

    fn name(self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the device is valid, and the name's length is given.
        unsafe { driver!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, self.0))? };
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    fn describe(self, index: u32) -> Result<DeviceInfo> {
        let ((driver_major, driver_minor), _) = libraries()?;
        // SAFETY: the device is valid, and the calls write their values.
        let (uuid, memory) = unsafe {
            (
                output(|uuid| driver!(cuDeviceGetUuid_v2(uuid, self.0)))?,
                output(|bytes| driver!(cuDeviceTotalMem_v2(bytes, self.0)))?,
            )
        };
        let compiler = self.compiler()?;
        let target = compiler.target();
        let selector = Selector { backend: BackendKind::Cuda, index };
        let mut info = DeviceInfo::new(selector, DeviceKind::Gpu, self.name()?, target.architecture.clone());
        info.compute_units = target.compute_units;
        info.memory = memory as u64;
        info.is_integrated = self.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
        info.max_group_size = self.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        info.matrix_units = crate::solvers::matrix_units(target);
        info.driver = Some(format!("CUDA {driver_major}.{driver_minor}"));
        info.compiler = compiler.describe();
        info.identity = Identity::new(
            Some(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])),
            Some([
                self.attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
                self.attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
                self.attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
            ]),
        );
        Ok(info)
    }
}

/// Describes the cards that NVRTC compiles for. If there is none, the first one's error is the reason.
pub(crate) fn enumerate() -> Result<Vec<DeviceInfo>> {
    libraries()?.1.clone()?;
    // SAFETY: the driver is started, and the call writes the count.
    let count = unsafe { output(|count| driver!(cuDeviceGetCount(count)))? };
    let cards: Vec<_> = (0..count as u32).map(|index| Card::new(index)?.describe(index)).collect();
    if cards.iter().any(Result::is_ok) {
        for error in cards.iter().filter_map(|card| card.as_ref().err()) {
            warn!("an NVIDIA GPU is left out: {error}");
        }
        return Ok(cards.into_iter().flatten().collect());
    }
    let none = || BackendKind::Cuda.unavailable("the driver reports no GPU; check CUDA_VISIBLE_DEVICES");
    Err(cards.into_iter().find_map(Result::err).unwrap_or_else(none))
}

impl Cuda {
    /// Opens a card whether or not there is a compiler for it, to run a bundle's kernels.
    #[doc(hidden)]
    pub fn open_without_compiler(index: u32) -> Result<Self> {
        open(&Card::new(index)?.describe(index)?)
    }
}

pub(crate) fn open(info: &DeviceInfo) -> Result<Cuda> {
    let selector = info.selector;
    let card = Card::new(selector.index)?;
    let [taken, actual] = card.capabilities()?;
    require!(
        taken <= actual,
        "SPARSEFOLD_ARCHITECTURE names sm_{taken}, whose code {selector} cannot run; name sm_{actual} or an older one"
    );
    // SAFETY: the device is valid, and the call writes the context.
    let context = unsafe { output(|context| driver!(cuDevicePrimaryCtxRetain(context, card.0)))? };
    Ok(Cuda {
        info: info.clone(),
        context: Context(context),
        compiler: card.compiler()?,
        counters: Counters::default(),
        notices: OnceLock::new(),
    })
}

/// A primary context. It is never released, so modules and memory can be freed at any time.
#[derive(Clone, Copy)]
pub(crate) struct Context(sys::CUcontext);

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Runs `work` with this context current, and then restores the thread's own.
    pub(crate) fn run<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Pop;
        impl Drop for Pop {
            fn drop(&mut self) {
                // SAFETY: this undoes the push below, on the same thread.
                _ = unsafe { driver!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) };
            }
        }
        // SAFETY: the context is retained for good, and the call writes the current one.
        let _pushed = unsafe {
            let is_current = output(|current| driver!(cuCtxGetCurrent(current)))? == self.0;
            (!is_current).then(|| driver!(cuCtxPushCurrent_v2(self.0)).map(|()| Pop)).transpose()?
        };
        work()
    }

    /// The same, for an allocation. In the usual mode that would spoil a capture that another thread has under way.
    pub(crate) fn run_beside_captures<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the context is current, and the second call restores the thread's mode.
        self.run(|| unsafe {
            driver!(cuThreadExchangeStreamCaptureMode(&mut mode))?;
            let result = work();
            driver!(cuThreadExchangeStreamCaptureMode(&mut mode)).and(result)
        })
    }
}
