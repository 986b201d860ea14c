//! ROCm's libraries: loading them, and reading their results.

mod declarations;
#[cfg(test)]
mod headers;
mod search;

use std::{
    ffi::{CStr, c_int},
    fmt,
    mem::MaybeUninit,
    path::PathBuf,
    sync::OnceLock,
};

pub(crate) use declarations::*;
use libloading::Library;
use search::Part;
use sparsefold_core::{BackendKind, Config, Error, Result};

/// HIP's version, whose first two numbers are ROCm's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) i32, pub(crate) i32, pub(crate) i32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// One installation of ROCm.
pub(crate) struct Rocm {
    pub(crate) runtime: Runtime,
    /// A machine that only runs bundles may have none.
    compiler: Result<(Hiprtc, Comgr)>,
    pub(crate) version: Version,
}

/// Calls a function of a [`Rocm`]'s runtime, and turns its status into a `Result`.
macro_rules! call {
    ($rocm:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $rocm.runtime.check(stringify!($function), ($rocm.runtime.$function)($($argument),*))
    };
}

pub(crate) use call;

impl Rocm {
    /// The process's ROCm, which needs no GPU to load.
    pub(crate) fn get() -> Result<&'static Self> {
        let rocm = Self::runtime()?;
        rocm.compiler().map(|_| rocm)
    }

    /// The same, unless it is plain that there is no GPU for it.
    pub(crate) fn for_a_gpu() -> Result<&'static Self> {
        if search::is_worth_loading(Config::get()?.rocm.as_deref()) {
            return Self::get();
        }
        let reason = "AMD's kernel driver (/dev/kfd) is absent; install ROCm 6 or 7, and give any container that device";
        Err(BackendKind::Hip.unavailable(reason))
    }

    /// The process's ROCm, whether or not it has a compiler.
    pub(crate) fn runtime() -> Result<&'static Self> {
        static ROCM: OnceLock<Result<Rocm>> = OnceLock::new();
        ROCM.get_or_init(Self::load).as_ref().map_err(Clone::clone)
    }

    pub(crate) fn compiler(&self) -> Result<&(Hiprtc, Comgr)> {
        self.compiler.as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let configured = Config::get()?.rocm.as_deref();
        let missing = |library: &str, cause: String| {
            let place =
                configured.map(|folder| format!(" (SPARSEFOLD_ROCM is {folder:?})")).unwrap_or_default();
            BackendKind::Hip.unavailable(format!(
                "ROCm's {library} {cause}{place}; install ROCm 6 or 7, or set SPARSEFOLD_ROCM to the folder of \
                 its libraries"
            ))
        };
        let runtime = first_usable(Part::Runtime.paths(configured), Runtime::resolve)
            .map_err(|cause| missing("runtime (libamdhip64)", cause))?;
        let mut number = 0;
        // SAFETY: the call writes the number.
        runtime.check("hipRuntimeGetVersion", unsafe { (runtime.hipRuntimeGetVersion)(&mut number) })?;
        let version = Version(number / 10_000_000, number / 100_000 % 100, number % 100_000);
        let hiprtc = first_usable(Part::Hiprtc(version).paths(configured), Hiprtc::resolve)
            .map_err(|cause| missing("run-time compiler (libhiprtc)", cause));
        let comgr = first_usable(Part::Comgr(version).paths(configured), Comgr::resolve)
            .map_err(|cause| missing("code object manager (libamd_comgr)", cause));
        Ok(Self { runtime, compiler: hiprtc.and_then(|hiprtc| Ok((hiprtc, comgr?))), version })
    }
}

/// The functions of the first library that has them all, or else why there is none.
fn first_usable<T>(
    paths: Vec<PathBuf>,
    resolve: fn(Library) -> Result<T, libloading::Error>,
) -> Result<T, String> {
    let mut cause = None;
    for path in paths {
        // SAFETY: loading one of ROCm's libraries runs only its initialisers.
        let library = unsafe { Library::new(&path) };
        let exists = library.is_ok() || (path.is_absolute() && path.exists());
        match library.and_then(resolve) {
            Ok(functions) => return Ok(functions),
            Err(error) if exists && cause.is_none() => {
                // The error's source has the loader's own words.
                let words = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                cause = Some(format!("is too old or does not load: {words}"));
            }
            Err(_) => {}
        }
    }
    Err(cause.unwrap_or_else(|| "was not found".into()))
}

impl Runtime {
    pub(crate) fn check(&self, call: &'static str, status: c_int) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: neither call has preconditions, and the second yields a static string or none.
        let text = unsafe {
            // The runtime remembers a thread's failure, and PyTorch would take it for its own.
            (self.hipGetLastError)();
            let text = (self.hipGetErrorString)(status);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        };
        let message = format!("{} (HIP error {status})", text.as_deref().unwrap_or("unknown error"));
        Err(Error::Driver { backend: BackendKind::Hip, call, message })
    }
}

/// Returns what a call writes through its output pointer, over zeros.
///
/// # Safety
///
/// All zeros, and whatever `call` writes, must be valid values of `T`.
pub(crate) unsafe fn output<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::zeroed();
    call(value.as_mut_ptr())?;
    // SAFETY: the caller promises that the value is valid.
    Ok(unsafe { value.assume_init() })
}
