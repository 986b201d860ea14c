//! NVRTC: finding the library, and calling it.

use std::{
    env,
    ffi::{CStr, CString, c_char, c_int, c_void},
    fs,
    path::{Path, PathBuf},
    ptr,
};

use libloading::Library;
use sparsefold_core::{BackendKind, Config, Result};
use sparsefold_gpu::python_packages;

use crate::library::Version;

type Handle = *mut c_void;
type Strings = *const *const c_char;

/// The two functions that return one of a program's results: its size, then its bytes.
type Reader =
    (unsafe extern "C" fn(Handle, *mut usize) -> c_int, unsafe extern "C" fn(Handle, *mut u8) -> c_int);

/// What a compilation leaves. A failure leaves only the log, and a virtual architecture no cubin.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) cubin: Option<Vec<u8>>,
    pub(crate) ptx: Option<Vec<u8>>,
    pub(crate) log: String,
}

/// A loaded NVRTC.
pub(crate) struct Nvrtc {
    pub(crate) version: Version,
    /// The compute capabilities that it knows, such as 90.
    pub(crate) architectures: Vec<c_int>,
    create: unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    log: Reader,
    cubin: Reader,
    ptx: Reader,
}

impl Nvrtc {
    /// Loads the library that `SPARSEFOLD_NVRTC` names, or else the newest whose binaries a driver of the
    /// given major version runs.
    pub(crate) fn find(driver: c_int) -> Result<Self> {
        let unavailable = |reason: String| BackendKind::Cuda.unavailable(reason);
        if let Some(path) = &Config::get()?.nvrtc {
            return Self::load(path).map_err(|error| {
                unavailable(format!("SPARSEFOLD_NVRTC is {path:?}, which does not load: {error}"))
            });
        }
        let folders = folders();
        let mut paths = (11..=driver)
            .rev()
            .flat_map(|major| folders.iter().map(move |folder| folder.join(file_name(major))));
        paths.find_map(|path| Self::load(&path).ok()).ok_or_else(|| {
            let package = if driver == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
            unavailable(format!(
                "NVIDIA's run-time compiler ({}) was not found; run `pip install {package}`, install the CUDA \
                 toolkit, or set SPARSEFOLD_NVRTC to the library's path",
                file_name(driver)
            ))
        })
    }

    fn load(path: &Path) -> Result<Self, String> {
        // The error's cause has the loader's own words.
        let describe = |error: libloading::Error| {
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
        };
        // SAFETY: these are NVIDIA's libraries, with the signatures of nvrtc.h. Neither is ever unloaded, so
        // the function pointers stay valid.
        unsafe {
            let library = Library::new(path).map_err(describe)?;
            macro_rules! symbol {
                ($name:literal) => {
                    *library.get($name).map_err(describe)?
                };
            }
            let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int = symbol!("nvrtcVersion");
            let count: unsafe extern "C" fn(*mut c_int) -> c_int = symbol!("nvrtcGetNumSupportedArchs");
            let list: unsafe extern "C" fn(*mut c_int) -> c_int = symbol!("nvrtcGetSupportedArchs");
            let (mut major, mut minor, mut known) = (0, 0, 0);
            version(&mut major, &mut minor);
            count(&mut known);
            let mut architectures = vec![0; known as usize];
            list(architectures.as_mut_ptr());
            // NVRTC asks the loader for its builtins by name, which fails in a folder off the search path.
            std::mem::forget(Library::new(path.with_file_name(builtins_name((major, minor)))));
            let nvrtc = Self {
                version: (major, minor),
                architectures,
                create: symbol!("nvrtcCreateProgram"),
                compile: symbol!("nvrtcCompileProgram"),
                destroy: symbol!("nvrtcDestroyProgram"),
                log: (symbol!("nvrtcGetProgramLogSize"), symbol!("nvrtcGetProgramLog")),
                cubin: (symbol!("nvrtcGetCUBINSize"), symbol!("nvrtcGetCUBIN")),
                ptx: (symbol!("nvrtcGetPTXSize"), symbol!("nvrtcGetPTX")),
            };
            std::mem::forget(library);
            Ok(nvrtc)
        }
    }

    pub(crate) fn compile(&self, name: &CStr, text: &CStr, options: &[CString]) -> Output {
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the strings outlive the calls, each buffer has the size that NVRTC gave for it, and the
        // program is destroyed once, after its last use.
        unsafe {
            let mut program = ptr::null_mut();
            if (self.create)(&mut program, text.as_ptr(), name.as_ptr(), 0, ptr::null(), ptr::null()) != 0 {
                return Output { log: "NVRTC could not create the program".into(), ..Output::default() };
            }
            let read = |(size_of, copy): Reader| {
                let mut size = 0;
                size_of(program, &mut size);
                let mut bytes = vec![0; size];
                (size > 0 && copy(program, bytes.as_mut_ptr()) == 0).then_some(bytes)
            };
            let compiled = (self.compile)(program, options.len() as c_int, options.as_ptr()) == 0;
            let [cubin, ptx] = [self.cubin, self.ptx].map(|reader| compiled.then(|| read(reader)).flatten());
            let log =
                String::from_utf8_lossy(&read(self.log).unwrap_or_default()).trim_end_matches('\0').into();
            (self.destroy)(&mut program);
            Output { cubin, ptx, log }
        }
    }
}

fn file_name(major: c_int) -> String {
    match (major, cfg!(windows)) {
        // Every release from 11.2 to 11.8 has the name of the first.
        (11, true) => "nvrtc64_112_0.dll".into(),
        (11, false) => "libnvrtc.so.11.2".into(),
        (_, true) => format!("nvrtc64_{major}0_0.dll"),
        (_, false) => format!("libnvrtc.so.{major}"),
    }
}

fn builtins_name((major, minor): Version) -> String {
    if cfg!(windows) {
        format!("nvrtc-builtins64_{major}{minor}.dll")
    } else {
        format!("libnvrtc-builtins.so.{major}.{minor}")
    }
}

/// Where NVIDIA's libraries may be: the loader's own search path, NVIDIA's Python packages, and the CUDA toolkit.
pub(crate) fn folders() -> Vec<PathBuf> {
    let variables =
        |names: &[&str]| names.iter().filter_map(env::var_os).map(PathBuf::from).collect::<Vec<_>>();
    let children =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());

    // On Windows, torch keeps its own copies.
    let wheels = python_packages()
        .into_iter()
        .flat_map(|packages| children(packages.join("nvidia")).chain([packages.join("torch")]));

    let mut toolkits = variables(&["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]);
    toolkits.extend(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    let libraries =
        |root: PathBuf| ["lib", "lib64", "bin", "bin/x64", "bin/x86_64"].map(|folder| root.join(folder));
    let found =
        wheels.chain(toolkits).flat_map(libraries).filter(|folder| folder.is_absolute() && folder.is_dir());
    // The empty folder leaves the search to the loader, which also finds a copy that PyTorch has loaded.
    [PathBuf::new()].into_iter().chain(found).collect()
}
