//! Lists the devices in child processes, since a vendor's runtime can crash or hang as it starts.

use std::{
    ffi::OsString,
    io::{self, Read, Seek, Write},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use sparsefold::BackendKind;

use super::{Report, Unavailable};

/// The report of all the backends that can be loaded together. Each other one is unavailable, with what it did.
pub(super) fn report(launcher: &[OsString], patience: Duration) -> Result<Report> {
    if let Ok(report) = attempt(launcher, BackendKind::ALL, patience)? {
        return Ok(report);
    }
    // The CPU loads no library, so a fault here is ours or the configuration's, and is an ordinary error.
    let (mut kept, mut broken) = (vec![BackendKind::Cpu], Vec::new());
    let mut report = Report::of(&kept)?;
    // Two runtimes may each work alone, and clash. So each is tried with those that have worked before it.
    for &backend in BackendKind::ALL.iter().filter(|&&backend| backend != BackendKind::Cpu) {
        match attempt(launcher, &[&kept, &[backend][..]].concat(), patience)? {
            Ok(wider) => {
                report = wider;
                kept.push(backend);
            }
            Err(fault) => broken.push(Unavailable {
                backend: backend.name().into(),
                reason: format!(
                    "its runtime {fault}; repair or remove it, or set SPARSEFOLD_DEVICE to another device"
                ),
            }),
        }
    }
    report.unavailable.extend(broken);
    Ok(report)
}

/// A child's report of some backends, or what became of the child.
fn attempt(
    launcher: &[OsString],
    backends: &[BackendKind],
    patience: Duration,
) -> Result<Result<Report, String>> {
    // Files never fill up as pipes do. A runtime may print on standard output, so the report goes elsewhere.
    let (answer, mut messages) = (tempfile::NamedTempFile::new()?, tempfile::tempfile()?);
    let (program, arguments) = launcher.split_first().context("could not find this program's own file")?;
    let mut child = Command::new(program)
        .args(arguments)
        .args([
            "devices",
            "--backends",
            &Vec::from_iter(backends.iter().map(|backend| backend.name())).join(","),
        ])
        .arg("--answer")
        .arg(answer.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(messages.try_clone()?)
        .spawn()
        .context("could not start a process to list the devices")?;
    let start = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if start.elapsed() > patience {
            child.kill()?;
            child.wait()?;
            return Ok(Err(format!("did not answer in {} s", patience.as_secs())));
        }
        thread::sleep(Duration::from_millis(5));
    };
    let mut said = Vec::new();
    messages.rewind()?;
    messages.read_to_end(&mut said)?;
    if let Ok(report) = serde_json::from_reader(answer.as_file()) {
        io::stderr().write_all(&said)?;
        return Ok(Ok(report));
    }
    let said = String::from_utf8_lossy(&said);
    let last_words =
        said.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!(", saying {line:?}"));
    Ok(Err(format!("ended the process ({status}){}", last_words.unwrap_or_default())))
}
