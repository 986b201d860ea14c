//! The part of cuBLASLt's interface that is used, as `cublasLt.h` declares it in CUDA 12 and 13.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    path::Path,
    ptr,
};

use libloading::Library;
use sparsefold_core::{BackendKind, Config, Error, Result};

use crate::nvrtc::folders;

pub(super) type Handle = *mut c_void;
pub(super) type Opaque = [u64; 8];
type Setter = unsafe extern "C" fn(Handle, c_int, *const c_void, usize) -> c_int;
type Destructor = unsafe extern "C" fn(Handle) -> c_int;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct HeuristicResult {
    pub(super) algorithm: Opaque,
    pub(super) workspace: usize,
    pub(super) status: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

macro_rules! functions {
    ($($name:ident: $type:ty,)+) => {
        /// A loaded cuBLASLt.
        #[expect(non_snake_case, reason = "the names are the library's")]
        pub(super) struct Functions {
            $(pub(super) $name: $type,)+
        }

        impl Functions {
            fn load(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: this is NVIDIA's library, with the header's signatures. It is never unloaded.
                unsafe {
                    let library = Library::new(path)?;
                    let functions = Self { $($name: *library.get(stringify!($name))?,)+ };
                    std::mem::forget(library);
                    Ok(functions)
                }
            }
        }
    };
}

functions! {
    cublasLtGetVersion: unsafe extern "C" fn() -> usize,
    cublasLtGetStatusString: unsafe extern "C" fn(c_int) -> *const c_char,
    cublasLtCreate: unsafe extern "C" fn(*mut Handle) -> c_int,
    cublasLtMatrixLayoutCreate: unsafe extern "C" fn(*mut Handle, c_int, u64, u64, i64) -> c_int,
    cublasLtMatrixLayoutSetAttribute: Setter,
    cublasLtMatrixLayoutDestroy: Destructor,
    cublasLtMatmulDescCreate: unsafe extern "C" fn(*mut Handle, c_int, c_int) -> c_int,
    cublasLtMatmulDescSetAttribute: Setter,
    cublasLtMatmulDescDestroy: Destructor,
    cublasLtMatmulPreferenceCreate: unsafe extern "C" fn(*mut Handle) -> c_int,
    cublasLtMatmulPreferenceSetAttribute: Setter,
    cublasLtMatmulPreferenceDestroy: Destructor,
    cublasLtMatmulAlgoConfigGetAttribute: unsafe extern "C" fn(*const Opaque, c_int, *mut c_void, usize, *mut usize) -> c_int,
    cublasLtMatmulAlgoGetHeuristic: unsafe extern "C" fn(
        Handle, Handle, Handle, Handle, Handle, Handle, Handle, c_int, *mut HeuristicResult, *mut c_int,
    ) -> c_int,
    // Device pointers and the stream are 64-bit integers here.
    cublasLtMatmul: unsafe extern "C" fn(
        Handle, Handle, *const f32, u64, Handle, u64, Handle, *const f32, u64, Handle, u64, Handle, *const Opaque,
        u64, usize, u64,
    ) -> c_int,
}

impl Functions {
    /// Loads the library that `SPARSEFOLD_CUBLASLT` names, or else the newest that a driver of this major version runs.
    pub(super) fn find(driver: c_int) -> Result<Self> {
        if let Some(path) = &Config::get()?.cublaslt {
            return Self::load(path).map_err(|error| {
                let reason = format!("SPARSEFOLD_CUBLASLT is {path:?}, which does not load: {error}");
                sparsefold_core::warn!("{reason}");
                BackendKind::Cuda.unavailable(reason)
            });
        }
        let name = |major| {
            if cfg!(windows) { format!("cublasLt64_{major}.dll") } else { format!("libcublasLt.so.{major}") }
        };
        let folders = folders();
        let mut paths =
            (12..=driver).rev().flat_map(|major| folders.iter().map(move |folder| folder.join(name(major))));
        let found = paths.find_map(|path| Self::load(&path).ok());
        found.ok_or_else(|| BackendKind::Cuda.unavailable(format!("{} was not found", name(driver))))
    }

    pub(super) fn check(&self, call: &'static str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the library has a static string for any status.
        let text = unsafe { CStr::from_ptr((self.cublasLtGetStatusString)(status)) }.to_string_lossy();
        Err(Error::Driver {
            backend: BackendKind::Cuda,
            call,
            message: format!("{text} (cuBLAS status {status})"),
        })
    }
}

/// A descriptor of a matrix, a product or preferences.
pub(super) struct Descriptor<'a> {
    pub(super) handle: Handle,
    functions: &'a Functions,
    set: Setter,
    destroy: Destructor,
}

impl<'a> Descriptor<'a> {
    fn new(
        functions: &'a Functions,
        set: Setter,
        destroy: Destructor,
        create: impl FnOnce(*mut Handle) -> c_int,
    ) -> Result<Self> {
        let mut handle = ptr::null_mut();
        functions.check("creating a cuBLASLt descriptor", create(&mut handle))?;
        Ok(Self { handle, functions, set, destroy })
    }

    /// A column-major matrix.
    pub(super) fn matrix(
        lt: &'a Functions,
        dtype: c_int,
        [rows, columns]: [usize; 2],
        pitch: usize,
    ) -> Result<Self> {
        // SAFETY: the call writes the handle.
        Self::new(lt, lt.cublasLtMatrixLayoutSetAttribute, lt.cublasLtMatrixLayoutDestroy, |handle| unsafe {
            (lt.cublasLtMatrixLayoutCreate)(handle, dtype, rows as u64, columns as u64, pitch as i64)
        })
    }

    pub(super) fn product(lt: &'a Functions, compute: c_int, scale: c_int) -> Result<Self> {
        // SAFETY: the call writes the handle.
        Self::new(lt, lt.cublasLtMatmulDescSetAttribute, lt.cublasLtMatmulDescDestroy, |handle| unsafe {
            (lt.cublasLtMatmulDescCreate)(handle, compute, scale)
        })
    }

    pub(super) fn preferences(lt: &'a Functions) -> Result<Self> {
        // SAFETY: the call writes the handle.
        Self::new(
            lt,
            lt.cublasLtMatmulPreferenceSetAttribute,
            lt.cublasLtMatmulPreferenceDestroy,
            |handle| unsafe { (lt.cublasLtMatmulPreferenceCreate)(handle) },
        )
    }

    /// Sets an attribute. It is an error if the value's size is not the attribute's.
    pub(super) fn with<T: Copy>(self, attribute: c_int, value: T) -> Result<Self> {
        // SAFETY: the setter is this descriptor's, and reads only the bytes that it is told of.
        let status =
            unsafe { (self.set)(self.handle, attribute, ptr::from_ref(&value).cast(), size_of::<T>()) };
        self.functions.check("setting a cuBLASLt attribute", status).map(|()| self)
    }
}

impl Drop for Descriptor<'_> {
    fn drop(&mut self) {
        // SAFETY: the destructor is this descriptor's, and queued work does not refer to it.
        unsafe { (self.destroy)(self.handle) };
    }
}
