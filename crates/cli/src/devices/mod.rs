//! `sparsefold devices`.

mod isolation;

use std::{fmt, fs, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};
use sparsefold::{BackendKind, DeviceInfo, Selector};

use crate::output;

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
    backend: String,
    id: String,
    name: String,
    default: bool,
    aliases: Vec<String>,
    architecture: String,
    integrated: bool,
    pci: Option<String>,
    compute_units: u32,
    max_group_size: u32,
    memory: u64,
    matrix_units: Vec<String>,
    types: Vec<String>,
    driver: Option<String>,
    compiler: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Unavailable {
    backend: String,
    reason: String,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let Some(answer) = &arguments.answer else {
        return output::print(&isolation::report(Duration::from_secs(arguments.timeout))?, arguments.json);
    };
    let backends = Vec::from_iter(arguments.backends.iter().map(|selector| selector.backend));
    Ok(fs::write(answer, serde_json::to_vec(&Report::of(&backends)?)?)?)
}

impl Report {
    /// Loads the backends into this process.
    fn of(backends: &[BackendKind]) -> Result<Self> {
        let inventory = sparsefold::devices_of(backends)?;
        let describe = |info: DeviceInfo| Description {
            selector: info.selector.to_string(),
            backend: info.selector.backend.name().into(),
            id: info.id().to_string(),
            default: info.selector == inventory.default || info.aliases.contains(&inventory.default),
            aliases: info.aliases.iter().map(ToString::to_string).collect(),
            types: info.types.iter().map(|dtype| dtype.name().into()).collect(),
            name: info.name,
            architecture: info.architecture,
            integrated: info.is_integrated,
            pci: info.identity.pci_address(),
            compute_units: info.compute_units,
            max_group_size: info.max_group_size,
            memory: info.memory,
            matrix_units: info.matrix_units.into_iter().map(String::from).collect(),
            driver: info.driver,
            compiler: info.compiler,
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
            let gibibytes = device.memory as f64 / f64::from(1 << 30);
            let threads = device.max_group_size;
            let facts = [
                ("id", device.id.clone()),
                ("also named", device.aliases.join(", ")),
                ("architecture", device.architecture.clone()),
                ("integrated", if device.integrated { "yes" } else { "" }.into()),
                ("PCI address", device.pci.clone().unwrap_or_default()),
                ("compute units", device.compute_units.to_string()),
                (
                    "work-groups",
                    if threads == 0 { String::new() } else { format!("up to {threads} threads") },
                ),
                ("memory", if device.memory == 0 { String::new() } else { format!("{gibibytes:.1} GiB") }),
                (
                    if device.backend == "cpu" { "instructions" } else { "matrix units" },
                    device.matrix_units.join(", "),
                ),
                ("types", device.types.join(", ")),
                ("driver", device.driver.clone().unwrap_or_default()),
                ("compiler", device.compiler.clone().unwrap_or_default()),
            ];
            for (name, value) in facts.iter().filter(|(_, value)| !value.is_empty()) {
                writeln!(f, "  {name:15}{value}")?;
            }
            writeln!(f)?;
        }
        let mut missing = self.unavailable.iter();
        missing
            .try_for_each(|Unavailable { backend, reason }| writeln!(f, "{backend} is unavailable: {reason}"))
    }
}
