//! The environment variables, read once.

use std::{env, fmt::Display, num::NonZeroUsize, path::PathBuf, str::FromStr, sync::OnceLock};

use crate::{Result, Selector, invalid};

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
    /// `SPARSEFOLD_ROCM`: the folder of ROCm's libraries, in place of a search.
    pub rocm: Option<PathBuf>,
}

impl Config {
    /// The settings as they were at the first call. A bad value is an error that names its variable.
    pub fn get() -> Result<&'static Self> {
        static CONFIG: OnceLock<Result<Config>> = OnceLock::new();
        CONFIG.get_or_init(Self::read).as_ref().map_err(Clone::clone)
    }

    fn read() -> Result<Self> {
        Ok(Self {
            cache_dir: path("SPARSEFOLD_CACHE_DIR").or_else(|| Some(dirs::cache_dir()?.join("sparsefold"))),
            device: parsed("SPARSEFOLD_DEVICE")?,
            threads: parsed("SPARSEFOLD_THREADS")?,
            nvrtc: path("SPARSEFOLD_NVRTC"),
            rocm: path("SPARSEFOLD_ROCM"),
        })
    }
}

/// An empty variable counts as unset.
fn path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn parsed<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let Some(value) = path(name) else { return Ok(None) };
    let parsed = value.to_string_lossy().parse();
    parsed.map(Some).map_err(|error| invalid!("{name} is set to {value:?}: {error}; correct or unset it"))
}
