//! `sparsefold conform`.

use std::{
    fmt,
    io::{self, IsTerminal, Write},
    num::NonZeroUsize,
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde::Serialize;
use sparsefold_conformance::{Options, Outcome, Tier, Verdict};

use crate::{facts::Facts, options::DeviceOptions, output};

/// Check a device's results against a float64 oracle, with every solver
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Run the cases whose names contain this; a whole name runs that case alone
    filter: Option<String>,
    #[command(flatten)]
    device: DeviceOptions,
    /// The last tier to include: small (for sanitizers), normal or slow
    #[arg(long, default_value_t = Tier::Normal)]
    tier: Tier,
    /// Include the huge cases, as --tier slow does
    #[arg(long, conflicts_with = "tier")]
    slow: bool,
    /// The cases that run at once [default: one for each processor, up to 16]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Name the cases without running them
    #[arg(long)]
    list: bool,
    /// Name each case on standard error as it ends
    #[arg(long)]
    verbose: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  sparsefold conform
  sparsefold conform --device cuda:0 --slow --json
  sparsefold conform pitfalls/duplicates";

#[derive(Serialize)]
struct Listing {
    cases: Vec<String>,
}

#[derive(Serialize)]
#[serde(transparent)]
struct Report {
    results: sparsefold_conformance::Report,
    #[serde(skip)]
    facts: Facts,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let mut options = Options::default();
    options.tier = if arguments.slow { Tier::Slow } else { arguments.tier };
    options.filter = arguments.filter.clone();
    options.threads = arguments.jobs;
    let cases: Vec<_> = options.select().iter().map(|case| case.name().to_owned()).collect();
    let (filter, tier) = (arguments.filter.as_deref().unwrap_or_default(), options.tier);
    ensure!(
        !cases.is_empty(),
        "no case up to the {tier} tier has {filter:?} in its name; --list shows the names"
    );
    if arguments.list {
        return output::print(&Listing { cases }, arguments.json);
    }

    let device = arguments.device.open()?;
    let mut done = 0;
    let results = sparsefold_conformance::run(&device, &options, |outcome| {
        done += 1;
        // Progress that cannot be shown is no reason to stop.
        let _ = show_progress(outcome, [done, cases.len()], arguments.verbose);
    });
    let report = Report { facts: Facts::new(device.info(), results.device.free_memory), results };
    output::print(&report, arguments.json)?;
    if let Some(first) = report.results.failures.first() {
        let (failed, selector) = (report.results.failed, device.selector());
        bail!(
            "{failed} of {done} cases failed; rerun one with `sparsefold conform --device {selector} {}`",
            first.case
        );
    }
    Ok(())
}

fn show_progress(outcome: &Outcome, [done, total]: [usize; 2], is_verbose: bool) -> io::Result<()> {
    let mut stderr = io::stderr();
    let verdict = match outcome.verdict {
        Verdict::Passed => "passed",
        Verdict::Skipped(_) => "skipped",
        Verdict::Failed(_) => "FAILED",
    };
    if is_verbose {
        writeln!(stderr, "[{done}/{total}] {} {verdict} in {:.2?}", outcome.case, outcome.elapsed)
    } else if stderr.is_terminal() {
        write!(stderr, "\r{done} of {total} cases{}", if done == total { "\n" } else { "" })
    } else {
        Ok(())
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cases.iter().try_for_each(|name| writeln!(f, "{name}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sparsefold_conformance::Report { device, tier, passed, failed, skipped, plans, .. } =
            &self.results;
        for skip in &self.results.skips {
            writeln!(f, "skipped {}: {}", skip.case, skip.reason)?;
        }
        for failure in &self.results.failures {
            writeln!(f, "FAILED {failure}")?;
        }
        writeln!(
            f,
            "{} ({}), up to the {tier} tier, with {} plans",
            device.selector,
            device.name,
            plans.len()
        )?;
        writeln!(f, "{}{passed} passed, {failed} failed, {skipped} skipped", self.facts)
    }
}
