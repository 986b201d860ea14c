//! The driver library: starting it, and reading its results.

use std::{ffi::CStr, mem::MaybeUninit, ptr};

use cudarc::driver::sys::{self, CUresult};
use sparsefold_core::{BackendKind, Error, Result};

/// A CUDA version: major, minor.
pub(crate) type Version = (i32, i32);

const OLDEST_DRIVER: Version = (12, 0);

/// Calls a driver function, and turns its status into a `Result`.
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::library::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}

pub(crate) use driver;

pub(crate) fn check(call: &'static str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = ptr::null();
    // SAFETY: the driver is loaded, since it returned the status. It yields a static string or none.
    let text = unsafe {
        sys::cuGetErrorString(status, &mut text);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
    };
    let message = format!("{} (CUDA error {})", text.as_deref().unwrap_or("unknown error"), status as u32);
    Err(Error::Driver { backend: BackendKind::Cuda, call, message })
}

/// Returns what a call writes through its output pointer.
///
/// # Safety
///
/// `call` must initialise the value whenever it succeeds.
pub(crate) unsafe fn output<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr())?;
    // SAFETY: the caller promises that it was written.
    Ok(unsafe { value.assume_init() })
}

/// Loads and starts the driver, and returns its CUDA version.
///
/// cudarc panics on a missing library or symbol, so nothing may call the driver before this succeeds. Every
/// function that this crate uses is in the oldest driver that it accepts.
pub(crate) fn start() -> Result<Version> {
    let unavailable = |reason: String| BackendKind::Cuda.unavailable(reason);
    // SAFETY: loading NVIDIA's driver runs only its initialisers. Each symbol is probed before its first use.
    unsafe {
        let has = |symbol: &CStr| sys::culib().get::<*const ()>(symbol).is_ok();
        if !sys::is_culib_present()
            || ![c"cuInit", c"cuDriverGetVersion", c"cuGetErrorString"].into_iter().all(has)
        {
            return Err(unavailable(
                "NVIDIA's driver (libcuda) was not found; install version 525 or later".into(),
            ));
        }
        driver!(cuInit(0))
            .map_err(|error| unavailable(format!("{error}; check that nvidia-smi shows a GPU")))?;
        let number = output(|number| driver!(cuDriverGetVersion(number)))?;
        let version @ (major, minor) = (number / 1000, number % 1000 / 10);
        if version < OLDEST_DRIVER {
            return Err(unavailable(format!(
                "the driver is for CUDA {major}.{minor}; install version 525 or later"
            )));
        }
        Ok(version)
    }
}
