//! A device's description, as `devices` and `conform` print it.

use std::fmt;

use serde::{Deserialize, Serialize};
use sparsefold::DeviceInfo;

#[derive(Serialize, Deserialize)]
pub struct Facts {
    backend: String,
    architecture: String,
    integrated: bool,
    pci: Option<String>,
    compute_units: u32,
    max_group_size: u32,
    memory: u64,
    free_memory: Option<u64>,
    matrix_units: Vec<String>,
    types: Vec<String>,
    driver: Option<String>,
    compiler: Option<String>,
}

impl Facts {
    pub fn new(info: &DeviceInfo, free_memory: Option<u64>) -> Self {
        Self {
            backend: info.selector.backend.name().into(),
            architecture: info.architecture.clone(),
            integrated: info.is_integrated,
            pci: info.identity.pci_address(),
            compute_units: info.compute_units,
            max_group_size: info.max_group_size,
            memory: info.memory,
            free_memory,
            matrix_units: info.matrix_units.iter().map(ToString::to_string).collect(),
            types: info.types.iter().map(|dtype| dtype.name().into()).collect(),
            driver: info.driver.clone(),
            compiler: info.compiler.clone(),
        }
    }
}

/// Writes an indented line for a fact, unless it is empty.
pub fn write_line(f: &mut fmt::Formatter<'_>, name: &str, value: &str) -> fmt::Result {
    if value.is_empty() { Ok(()) } else { writeln!(f, "  {name:15}{value}") }
}

impl fmt::Display for Facts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gibibytes = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
        let lines = [
            ("architecture", Some(self.architecture.clone())),
            ("integrated", self.integrated.then(|| "yes".into())),
            ("PCI address", self.pci.clone()),
            ("compute units", Some(self.compute_units.to_string())),
            (
                "work-groups",
                (self.max_group_size > 0).then(|| format!("up to {} threads", self.max_group_size)),
            ),
            ("memory", (self.memory > 0).then(|| gibibytes(self.memory))),
            ("free memory", self.free_memory.map(gibibytes)),
            (
                if self.backend == "cpu" { "instructions" } else { "matrix units" },
                Some(self.matrix_units.join(", ")),
            ),
            ("types", Some(self.types.join(", "))),
            ("driver", self.driver.clone()),
            ("compiler", self.compiler.clone()),
        ];
        lines.into_iter().try_for_each(|(name, value)| write_line(f, name, &value.unwrap_or_default()))
    }
}
