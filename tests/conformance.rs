//! A trial for each device and conformance case, named like `opencl:0/voxels/room`.
//!
//! A backend with no device shows as one ignored trial, which fails instead if `SPARSEFOLD_REQUIRE` lists the
//! backend, as in `opencl,hip`. The cases past `SPARSEFOLD_TIER` (`small`, `normal` or `slow`) are ignored.

use std::{env, error::Error, process::ExitCode};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use sparsefold::{Device, Selector, Unavailable};
use sparsefold_conformance::{Case, Options, Tier, Verdict};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let tier = env::var("SPARSEFOLD_TIER").map_or(Ok(Tier::default()), |tier| tier.parse())?;
    let required = env::var("SPARSEFOLD_REQUIRE").unwrap_or_default();
    let required = required.split_terminator(',').map(str::parse).collect::<Result<Vec<Selector>, _>>()?;
    let mut everything = Options::default();
    everything.tier = Tier::Slow;

    let inventory = sparsefold::devices()?;
    let mut trials = Vec::new();
    for Unavailable { backend, reason, .. } in inventory.unavailable {
        let is_required = required.iter().any(|selector| selector.backend == backend);
        let trial = Trial::test(format!("{backend}/is-present"), move || Err(reason.into()));
        trials.push(trial.with_ignored_flag(!is_required));
    }
    for info in &inventory.devices {
        for &selector in [info.selector].iter().chain(&info.aliases) {
            trials.extend(everything.select().into_iter().map(|case| {
                let (name, is_ignored) = (format!("{selector}/{}", case.name()), case.tier() > tier);
                Trial::ignorable_test(name, move || run(selector, &case)).with_ignored_flag(is_ignored)
            }));
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn run(selector: Selector, case: &Case) -> Result<Completion, Failed> {
    match case.run(&Device::open(selector)?).verdict {
        Verdict::Passed => Ok(Completion::Completed),
        Verdict::Skipped(reason) => Ok(Completion::ignored_with(reason)),
        Verdict::Failed(failures) => {
            Err(Vec::from_iter(failures.iter().map(ToString::to_string)).join("\n").into())
        }
    }
}
