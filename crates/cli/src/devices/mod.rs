//! `sparsefold devices`.

mod isolation;

use std::{ffi::OsString, fmt, fs, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};
use sparsefold::{BackendKind, Device, DeviceInfo, Selector};

use crate::{
    facts::{Facts, write_line},
    output,
};

/// List this machine's devices, and say why a backend is unavailable
#[derive(Args)]
#[command(after_help = "Examples:\n  sparsefold devices\n  sparsefold devices --json")]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Give up on a backend whose runtime has not answered after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// In a child process, the backends to load
    #[arg(long, hide = true, value_delimiter = ',', requires = "answer")]
    backends: Vec<Selector>,
    /// In a child process, the file for the report
    #[arg(long, hide = true)]
    answer: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Report {
    devices: Vec<Description>,
    unavailable: Vec<Unavailable>,
}

#[derive(Serialize, Deserialize)]
struct Description {
    selector: String,
    id: String,
    name: String,
    default: bool,
    aliases: Vec<String>,
    #[serde(flatten)]
    facts: Facts,
}

#[derive(Serialize, Deserialize)]
struct Unavailable {
    backend: String,
    reason: String,
}

pub fn main(arguments: &Arguments, launcher: &[OsString]) -> Result<()> {
    let Some(answer) = &arguments.answer else {
        return output::print(
            &isolation::report(launcher, Duration::from_secs(arguments.timeout))?,
            arguments.json,
        );
    };
    let backends = Vec::from_iter(arguments.backends.iter().map(|selector| selector.backend));
    Ok(fs::write(answer, serde_json::to_vec(&Report::of(&backends)?)?)?)
}

impl Report {
    /// Loads the backends into this process.
    fn of(backends: &[BackendKind]) -> Result<Self> {
        let inventory = sparsefold::devices_of(backends)?;
        // A card that cannot be opened, such as one that another process holds exclusively, is still listed.
        let free_memory = |selector| Device::open(selector).ok()?.free_memory();
        let describe = |info: DeviceInfo| Description {
            selector: info.selector.to_string(),
            id: info.id().to_string(),
            default: info.selector == inventory.default || info.aliases.contains(&inventory.default),
            aliases: info.aliases.iter().map(ToString::to_string).collect(),
            facts: Facts::new(&info, free_memory(info.selector)),
            name: info.name,
        };
        let explain = |missing: sparsefold::Unavailable| Unavailable {
            backend: missing.backend.name().into(),
            reason: missing.reason,
        };
        Ok(Self {
            devices: inventory.devices.into_iter().map(describe).collect(),
            unavailable: inventory.unavailable.into_iter().map(explain).collect(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for device in &self.devices {
            writeln!(
                f,
                "{}: {}{}",
                device.selector,
                device.name,
                if device.default { " (default)" } else { "" }
            )?;
            write_line(f, "id", &device.id)?;
            write_line(f, "also named", &device.aliases.join(", "))?;
            writeln!(f, "{}", device.facts)?;
        }
        let mut missing = self.unavailable.iter();
        missing
            .try_for_each(|Unavailable { backend, reason }| writeln!(f, "{backend} is unavailable: {reason}"))
    }
}
