//! What the host says about itself.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    num::NonZeroUsize,
    thread,
};

use sparsefold_core::{DeviceInfo, DeviceKind, Selector};

use crate::kernels;

pub fn hardware_threads() -> NonZeroUsize {
    thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

pub fn info() -> DeviceInfo {
    let architecture = env::consts::ARCH;
    let name = field("/proc/cpuinfo", "model name").unwrap_or_else(|| format!("{architecture} processor"));
    let mut info = DeviceInfo::new(Selector::CPU, DeviceKind::Cpu, name, architecture.into());
    info.compute_units = hardware_threads().get() as u32;
    info.memory = memory("MemTotal").unwrap_or(0);
    info.matrix_units = kernels::names();
    info
}

/// One of Linux's figures for the host's memory, in bytes.
pub fn memory(name: &str) -> Option<u64> {
    Some(field("/proc/meminfo", name)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// The value of the first `name: value` line, on systems that have the file.
fn field(path: &str, name: &str) -> Option<String> {
    BufReader::new(fs::File::open(path).ok()?).lines().map_while(Result::ok).find_map(|line| {
        let (key, value) = line.split_once(':')?;
        (key.trim() == name).then(|| value.trim().to_owned())
    })
}
