//! What a run found, in a form that can be sent in.

use std::{collections::BTreeSet, env::consts, fmt};

use serde::Serialize;
use sparsefold::Device;

use crate::{Outcome, Tier, Verdict};

/// The results of one run on one device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// sparsefold's version.
    pub version: &'static str,
    /// The device.
    pub device: Description,
    /// The last tier that was included.
    pub tier: Tier,
    /// The number of cases that passed.
    pub passed: usize,
    /// The number of cases that failed.
    pub failed: usize,
    /// The number of cases that do not apply to the device.
    pub skipped: usize,
    /// Every plan that some case forced.
    pub plans: BTreeSet<String>,
    /// What went wrong. One case may fail in several ways.
    pub failures: Vec<Failure>,
    /// The cases that were skipped.
    pub skips: Vec<Skip>,
}

/// A device and its software. It holds no serial number, UUID or host name.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Description {
    /// The name that selected it.
    pub selector: String,
    /// The vendor's name for it.
    pub name: String,
    /// Its instruction set.
    pub architecture: String,
    /// Its multiprocessors, compute units or hardware threads.
    pub compute_units: u32,
    /// Its memory in bytes.
    pub memory: u64,
    /// The bytes of it that were free when the run began, if the driver tells.
    pub free_memory: Option<u64>,
    /// Whether it is a GPU that shares the host's memory.
    pub integrated: bool,
    /// Its PCI address, which is its place in the machine.
    pub pci: Option<String>,
    /// The most threads that a work-group may have, or 0 if it runs no kernels.
    pub max_group_size: u32,
    /// The matrix or vector instruction families in use.
    pub matrix_units: Vec<&'static str>,
    /// The driver's version.
    pub driver: Option<String>,
    /// The run-time compiler's version.
    pub compiler: Option<String>,
    /// The host's processor family and operating system.
    pub host: String,
}

/// One thing that went wrong.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The case's name. As a filter it reruns that case alone.
    pub case: String,
    /// The plan that was forced, if any.
    pub plan: Option<String>,
    /// Which result was wrong, or the error.
    pub message: String,
    /// The first wrong element, if values were compared.
    pub element: Option<Mismatch>,
}

/// An element that differs from the oracle's. The values are text, because JSON has no NaN.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// Its position in the tensor.
    pub index: Vec<usize>,
    /// The oracle's value.
    pub expected: String,
    /// The device's value. NaN usually means that it was never written, or came from a stray read.
    pub actual: String,
    /// The difference that was allowed.
    pub tolerance: f64,
}

/// A case that does not apply.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Skip {
    /// The case's name.
    pub case: String,
    /// Why not.
    pub reason: String,
}

impl Report {
    pub(crate) fn new(device: &Device, tier: Tier) -> Self {
        let info = device.info().clone();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            device: Description {
                selector: info.selector.to_string(),
                name: info.name,
                architecture: info.architecture,
                compute_units: info.compute_units,
                memory: info.memory,
                free_memory: device.free_memory(),
                integrated: info.is_integrated,
                pci: info.identity.pci_address(),
                max_group_size: info.max_group_size,
                matrix_units: info.matrix_units,
                driver: info.driver,
                compiler: info.compiler,
                host: format!("{}-{}", consts::ARCH, consts::OS),
            },
            tier,
            passed: 0,
            failed: 0,
            skipped: 0,
            plans: BTreeSet::new(),
            failures: Vec::new(),
            skips: Vec::new(),
        }
    }

    pub(crate) fn record(&mut self, outcome: Outcome) {
        self.plans.extend(outcome.plans);
        match outcome.verdict {
            Verdict::Passed => self.passed += 1,
            Verdict::Skipped(reason) => {
                self.skipped += 1;
                self.skips.push(Skip { case: outcome.case, reason });
            }
            Verdict::Failed(failures) => {
                self.failed += 1;
                self.failures.extend(failures);
            }
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.case)?;
        if let Some(plan) = &self.plan {
            write!(f, " with {plan}")?;
        }
        write!(f, ": {}", self.message)?;
        if let Some(Mismatch { index, expected, actual, tolerance }) = &self.element {
            write!(f, "; {index:?} is {actual}, not {expected}")?;
            if *tolerance > 0.0 {
                write!(f, " within {tolerance:.1e}")?;
            }
        }
        Ok(())
    }
}
