//! The driver library: starting it, and reading its results.

use std::{ffi::CStr, mem::MaybeUninit, ptr, sync::OnceLock};

use cudarc::driver::sys::CUresult;
use libloading::Library;
use sparsefold_core::{BackendKind, Error, Result};

/// A CUDA version: major, minor.
pub(crate) type Version = (i32, i32);

const OLDEST_DRIVER: Version = (12, 0);

/// The driver's own name. A toolkit's folder of stubs has a `libcuda.so`, and no such file.
const DRIVER: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// Calls a driver function, and gives its status. cudarc only declares it, since its own loader prefers the stubs.
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        let declared: unsafe fn($($crate::library::status!(@type $argument)),*) -> _ = cudarc::driver::sys::$function;
        match *ADDRESS.get_or_init(|| $crate::library::address(stringify!($function))) {
            Some(address) => $crate::library::Declared::at(declared, address)($($argument),*),
            None => cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_FOUND,
        }
    }};
    (@type $argument:expr) => { _ };
}

/// Calls a driver function, and turns its status into a `Result`.
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::library::check(stringify!($function), $crate::library::status!($function($($argument),*)))
    };
}

pub(crate) use {driver, status};

/// The type of one of cudarc's wrappers.
pub(crate) trait Declared {
    /// The C function that it wraps.
    type Function;

    /// # Safety
    ///
    /// That function must lie at `address`.
    unsafe fn at(self, address: usize) -> Self::Function;
}

macro_rules! declared {
    () => {};
    ($first:ident $(, $rest:ident)*) => {
        impl<$first, $($rest),*> Declared for unsafe fn($first, $($rest),*) -> CUresult {
            type Function = unsafe extern "C" fn($first, $($rest),*) -> CUresult;

            unsafe fn at(self, address: usize) -> Self::Function {
                // SAFETY: the caller promises a function of this type.
                unsafe { std::mem::transmute::<usize, Self::Function>(address) }
            }
        }
        declared!($($rest),*);
    };
}

declared!(A, B, C, D, E, F, G, H, I, J, K);

/// Where a function of the driver lies, if there is a driver and it has one of this name.
pub(crate) fn address(name: &str) -> Option<usize> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: loading NVIDIA's driver runs only its initialisers. It is never unloaded, and the symbol is not called here.
    unsafe {
        let library = LIBRARY.get_or_init(|| Library::new(DRIVER).ok()).as_ref()?;
        library.get::<*const ()>(name.as_bytes()).ok().map(|symbol| *symbol as usize)
    }
}

pub(crate) fn check(call: &'static str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = ptr::null();
    // SAFETY: the driver is loaded, since it returned the status. It yields a static string or none.
    let text = unsafe {
        status!(cuGetErrorString(status, &mut text));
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
/// Every function that this crate uses is in the oldest driver that it accepts.
pub(crate) fn start() -> Result<Version> {
    let unavailable = |reason: String| BackendKind::Cuda.unavailable(reason);
    if address("cuInit").is_none() {
        return Err(unavailable(
            "NVIDIA's driver (libcuda) was not found; install version 525 or later".into(),
        ));
    }
    // SAFETY: the driver may be started any number of times, and the second call writes the version.
    unsafe {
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
