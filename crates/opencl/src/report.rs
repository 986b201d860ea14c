//! What one of Intel's binaries says about its kernels.

use sparsefold_core::{Result, invalid};
use sparsefold_gpu::Usage;

/// Reads the list of kernels in the `.ze_info` section, which is YAML.
pub(crate) fn usage(binary: &[u8]) -> Result<Vec<Usage>> {
    let code = String::from_utf8_lossy(binary);
    let list =
        code.lines().skip_while(|line| *line != "kernels:").skip(1).take_while(|line| line.starts_with(' '));
    let mut kernels = Vec::new();
    for (key, value) in list.filter_map(|line| line.split_once(':')) {
        let value = value.trim();
        let number = || value.parse().map_err(|_| invalid!("ocloc gives {} as {value:?}", key.trim()));
        match (key.trim(), kernels.last_mut()) {
            ("- name", _) => kernels.push(Usage {
                kernel: value.into(),
                registers: 0,
                spilled_bytes: 0,
                matrix_instructions: false,
            }),
            ("grf_count", Some(kernel)) => kernel.registers = number()?,
            ("spill_size", Some(kernel)) => kernel.spilled_bytes = number()?,
            ("has_dpas", Some(kernel)) => kernel.matrix_instructions = value == "true",
            _ => {}
        }
    }
    // The compiler adds an empty kernel of its own.
    kernels.retain(|usage| !usage.kernel.starts_with("Intel_Symbol_Table"));
    Ok(kernels)
}
