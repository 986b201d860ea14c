//! What a compilation's log says about its kernels.

use sparsefold_gpu::Usage;

/// The lines to add to a log for the kernels that have matrix instructions, since ptxas does not say.
pub(crate) fn matrix_notes(ptx: &str) -> String {
    let entries = ptx.split(".entry ").skip(1);
    entries
        .filter(|entry| ["mma.sync", "mma.sp", "wgmma.mma_async"].iter().any(|name| entry.contains(name)))
        .map(|entry| matrix_note(entry.split('(').next().unwrap_or_default()))
        .collect()
}

fn matrix_note(kernel: &str) -> String {
    format!("'{kernel}' has matrix instructions\n")
}

/// Reads ptxas's verbose output, and those lines.
pub(crate) fn usage(log: &str) -> Vec<Usage> {
    let summary = |report: &str| {
        let kernel = report.split('\'').next().unwrap_or_default();
        let number_before = |words| report.split_once(words)?.0.rsplit(' ').next()?.parse().ok();
        Usage {
            kernel: kernel.into(),
            registers: number_before(" registers").unwrap_or(0),
            spilled_bytes: number_before(" bytes spill stores").unwrap_or(0),
            matrix_instructions: log.contains(&matrix_note(kernel)),
        }
    };
    log.split("Compiling entry function '").skip(1).map(summary).collect()
}
