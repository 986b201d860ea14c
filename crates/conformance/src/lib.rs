//! Checks that a device computes what sparsefold promises.
//!
//! Each [`Case`] drives the public API and compares the results with an `f64` oracle that shares no code with
//! any backend. Small integers must come out exactly; other data gets a tolerance that follows from its type
//! and the length of each sum. Every solver is forced in turn, and all memory is poisoned and fenced.
//!
//! ```
//! use sparsefold::Device;
//! use sparsefold_conformance::{Options, run};
//!
//! let mut options = Options::default();
//! options.filter = Some("pitfalls/duplicates".into());
//! let report = run(&Device::named("cpu")?, &options, |outcome| println!("{}", outcome.case));
//! assert_eq!((report.passed, report.failed), (1, 0));
//! # Ok::<(), sparsefold::Error>(())
//! ```

mod array;
mod case;
mod cases;
mod chain;
mod convolution;
mod guard;
mod layer;
mod oracle;
mod report;
mod scene;
mod trial;

use std::{num::NonZeroUsize, thread};

pub use case::{Case, Outcome, Tier, Verdict};
use parking_lot::Mutex;
pub use report::{Description, Failure, Mismatch, Report, Skip};
use sparsefold::Device;

/// Which cases to run, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The last tier to include.
    pub tier: Tier,
    /// Keeps the cases whose names contain this. A whole name selects that case alone, whatever its tier.
    pub filter: Option<String>,
    /// The cases that run at once: by default one for each processor, up to 16.
    pub threads: Option<NonZeroUsize>,
}

impl Options {
    /// The cases that these options select.
    pub fn select(&self) -> Vec<Case> {
        let filter = self.filter.as_deref().unwrap_or_default();
        let mut cases = cases::all();
        match cases.iter().position(|case| case.name() == filter) {
            Some(named) => return vec![cases.swap_remove(named)],
            None => cases.retain(|case| case.tier() <= self.tier && case.name().contains(filter)),
        }
        cases
    }
}

/// Runs the selected cases, going on after failures, and calls `progress` as each one ends.
pub fn run(device: &Device, options: &Options, progress: impl FnMut(&Outcome) + Send) -> Report {
    let processors = || thread::available_parallelism().map_or(1, |processors| processors.get().min(16));
    let threads = options.threads.map_or_else(processors, NonZeroUsize::get);
    let cases = options.select();
    let queue = Mutex::new(cases.iter());
    let results = Mutex::new((Report::new(device, options.tier), progress));
    let next = || queue.lock().next();
    thread::scope(|scope| {
        for _ in 0..threads.min(cases.len()) {
            scope.spawn(|| {
                while let Some(case) = next() {
                    let outcome = case.run(device);
                    let (report, progress) = &mut *results.lock();
                    progress(&outcome);
                    report.record(outcome);
                }
            });
        }
    });
    results.into_inner().0
}
