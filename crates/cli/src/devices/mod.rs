//! `sparsefold devices`.

use std::fmt;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use sparsefold::DeviceInfo;

use crate::output;

/// List this machine's devices, and say why a backend is unavailable
#[derive(Args)]
#[command(after_help = "Examples:\n  sparsefold devices\n  sparsefold devices --json")]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    devices: Vec<Description>,
    unavailable: Vec<Unavailable>,
}

#[derive(Serialize)]
struct Description {
    selector: String,
    backend: &'static str,
    id: String,
    name: String,
    default: bool,
    aliases: Vec<String>,
    architecture: String,
    compute_units: u32,
    memory: u64,
    matrix_units: Vec<&'static str>,
    types: Vec<&'static str>,
    driver: Option<String>,
    compiler: Option<String>,
}

#[derive(Serialize)]
struct Unavailable {
    backend: &'static str,
    reason: String,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let inventory = sparsefold::devices()?;
    let describe = |info: DeviceInfo| Description {
        selector: info.selector.to_string(),
        backend: info.selector.backend.name(),
        id: info.id().to_string(),
        default: info.selector == inventory.default || info.aliases.contains(&inventory.default),
        aliases: info.aliases.iter().map(ToString::to_string).collect(),
        types: info.types.iter().map(|dtype| dtype.name()).collect(),
        name: info.name,
        architecture: info.architecture,
        compute_units: info.compute_units,
        memory: info.memory,
        matrix_units: info.matrix_units,
        driver: info.driver,
        compiler: info.compiler,
    };
    let explain = |missing: sparsefold::Unavailable| Unavailable {
        backend: missing.backend.name(),
        reason: missing.reason,
    };
    let report = Report {
        devices: inventory.devices.into_iter().map(describe).collect(),
        unavailable: inventory.unavailable.into_iter().map(explain).collect(),
    };
    output::print(&report, arguments.json)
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
            let facts = [
                ("id", device.id.clone()),
                ("also named", device.aliases.join(", ")),
                ("architecture", device.architecture.clone()),
                ("compute units", device.compute_units.to_string()),
                ("memory", if device.memory == 0 { String::new() } else { format!("{gibibytes:.1} GiB") }),
                ("matrix units", device.matrix_units.join(", ")),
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
