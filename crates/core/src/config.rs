//! The environment variables, read once.

use std::{
    env,
    fmt::Display,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    str::FromStr,
    sync::OnceLock,
};

use crate::{BackendKind, Policy, Result, Search, Selector, invalid, plan::switch};

/// The process's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// `SPARSEFOLD_CACHE_DIR`, or else a folder in the user's cache folder, if there is one.
    pub cache_dir: Option<PathBuf>,
    /// `SPARSEFOLD_DEVICE`: the default device, in place of the best one.
    pub device: Option<Selector>,
    /// `SPARSEFOLD_THREADS`: the threads that the CPU uses, in place of one for each processor.
    pub threads: Option<NonZeroUsize>,
    /// `SPARSEFOLD_NVRTC`: the NVRTC library to load, in place of a search.
    pub nvrtc: Option<PathBuf>,
    /// `SPARSEFOLD_CUBLASLT`: the cuBLASLt library to load, in place of a search.
    pub cublaslt: Option<PathBuf>,
    /// `SPARSEFOLD_ROCM`: the folder of ROCm's libraries, in place of a search.
    pub rocm: Option<PathBuf>,
    /// `SPARSEFOLD_TABLE`: a site's table of plans, which comes before the shipped one.
    pub table: Option<PathBuf>,
    /// `SPARSEFOLD_SEARCH`: the least that a policy searches, unless it is locked.
    pub search: Search,
    /// The policy with which each device is opened.
    pub policy: Policy,
    /// `SPARSEFOLD_CACHE_LIMIT`, which counts MiB: the bytes to which the kernel cache is trimmed.
    pub cache_limit: u64,
    /// `SPARSEFOLD_DUMP_DIR`: a folder that gets the text and binary of each kernel that is loaded.
    pub dump_dir: Option<PathBuf>,
    /// `SPARSEFOLD_LINE_INFO`: whether kernels are compiled with their line numbers.
    pub line_info: bool,
    /// `SPARSEFOLD_ARCHITECTURE`: what one backend's devices are taken to be.
    architecture: Option<(BackendKind, String)>,
    /// `SPARSEFOLD_COMPUTE_UNITS`: how many each GPU is taken to have.
    compute_units: Option<NonZeroU32>,
    /// `SPARSEFOLD_GROUP_SIZE`: the most threads that a work-group is taken to have room for.
    pub group_size: Option<NonZeroU32>,
}

impl Config {
    /// The settings as they were at the first call. A bad value is an error that names its variable.
    pub fn get() -> Result<&'static Self> {
        static CONFIG: OnceLock<Result<Config>> = OnceLock::new();
        CONFIG.get_or_init(Self::read).as_ref().map_err(Clone::clone)
    }

    /// The architecture that a backend's devices are taken to have, in place of their own.
    pub fn architecture(&self, backend: BackendKind) -> Option<&str> {
        self.architecture.as_ref().filter(|(named, _)| *named == backend).map(|(_, name)| name.as_str())
    }

    /// The compute units that a GPU is taken to have.
    pub fn compute_units(&self, actual: u32) -> u32 {
        self.compute_units.map_or(actual, NonZeroU32::get)
    }

    fn read() -> Result<Self> {
        Ok(Self {
            cache_dir: path("SPARSEFOLD_CACHE_DIR").or_else(|| Some(dirs::cache_dir()?.join("sparsefold"))),
            device: parsed("SPARSEFOLD_DEVICE")?,
            threads: parsed("SPARSEFOLD_THREADS")?,
            nvrtc: path("SPARSEFOLD_NVRTC"),
            cublaslt: path("SPARSEFOLD_CUBLASLT"),
            rocm: path("SPARSEFOLD_ROCM"),
            table: path("SPARSEFOLD_TABLE"),
            search: parsed("SPARSEFOLD_SEARCH")?.unwrap_or(Search::Off),
            policy: policy()?,
            cache_limit: parsed::<u64>("SPARSEFOLD_CACHE_LIMIT")?.unwrap_or(1024).saturating_mul(1 << 20),
            dump_dir: path("SPARSEFOLD_DUMP_DIR"),
            line_info: converted("SPARSEFOLD_LINE_INFO", switch)?.unwrap_or(false),
            architecture: converted("SPARSEFOLD_ARCHITECTURE", architecture)?,
            compute_units: parsed("SPARSEFOLD_COMPUTE_UNITS")?,
            group_size: parsed("SPARSEFOLD_GROUP_SIZE")?,
        })
    }
}

fn policy() -> Result<Policy> {
    let mut policy = Policy::default();
    for name in Policy::VARIABLES {
        converted(&format!("SPARSEFOLD_{}", name.to_uppercase()), |value| policy.set(name, value))?;
    }
    Ok(policy)
}

/// An empty variable counts as unset.
fn path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn parsed<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    converted(name, str::parse)
}

fn converted<T, E: Display>(name: &str, convert: impl FnOnce(&str) -> Result<T, E>) -> Result<Option<T>> {
    let Some(value) = path(name) else { return Ok(None) };
    let parsed = convert(&value.to_string_lossy());
    parsed.map(Some).map_err(|error| invalid!("{name} is set to {value:?}: {error}; correct or unset it"))
}

fn architecture(value: &str) -> Result<(BackendKind, String), &'static str> {
    let is_capability =
        |name: &str| name.strip_prefix("sm_").is_some_and(|number| number.parse::<u8>().is_ok());
    match value.split_once(':') {
        Some(("cuda", name)) if is_capability(name) => Ok((BackendKind::Cuda, name.into())),
        Some(("hip", name)) if name.starts_with("gfx") => Ok((BackendKind::Hip, name.into())),
        Some(("opencl", name)) if !name.is_empty() => Ok((BackendKind::OpenCl, name.into())),
        _ => Err("it must be like cuda:sm_80, hip:gfx942 or opencl:bmg"),
    }
}
