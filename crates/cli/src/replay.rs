//! `sparsefold replay`.

use std::{fmt, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use serde::Serialize;
use sparsefold::{Convolution, DType, Device, Pass, Plan, Policy, Tensor};
use sparsefold_core::{Channels, Problem};
use sparsefold_net::Random;
use sparsefold_tune::Failure;

use crate::{
    comparison::{download, tolerance, worst_error},
    operands::{prune, round},
    options::DeviceOptions,
    output,
};

/// Run a saved convolution that failed, on seeded values, and compare it with the CPU in f32
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A file from SPARSEFOLD_FAILURE_DIR
    file: PathBuf,
    #[command(flatten)]
    device: DeviceOptions,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  SPARSEFOLD_FAILURE_DIR=failures python train.py
  sparsefold replay failures/forward-f16-g1-c64x64-k27-r65536-4711.json --device cuda:0";

#[derive(Serialize)]
struct Report {
    problem: String,
    failed_on: String,
    failed_with: String,
    device: String,
    plan: String,
    error: f64,
    tolerance: f64,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let failure = Failure::read(&arguments.file)?;
    let problem: Problem = failure.problem.parse()?;
    let device = arguments.device.open()?.with_policy(|policy| policy.tf32 = problem.tf32);
    let (plan, actual) = compute(&device, &failure, &problem)?;

    let cpu = arguments.device.open_cpu()?.with_policy(|policy| *policy = Policy::default());
    let exact = if problem.dtype == DType::I8 { DType::I8 } else { DType::F32 };
    let (_, expected) = compute(&cpu, &failure, &Problem { dtype: exact, ..problem })?;
    let error = worst_error(&download(&device, &actual)?, &download(&cpu, &expected)?, actual.columns());
    let tolerance = tolerance(if problem.tf32 { DType::F16 } else { problem.dtype });
    let report = Report {
        problem: failure.problem,
        failed_on: failure.device,
        failed_with: failure.error,
        device: device.selector().to_string(),
        plan: plan.to_string(),
        error,
        tolerance,
    };
    output::print(&report, arguments.json)?;
    ensure!(
        error <= tolerance,
        "the output differs from the CPU's by {error:.1e}; {tolerance:.0e} is allowed"
    );
    Ok(())
}

/// Runs the pass with the plan that failed, if this device has it.
fn compute(device: &Device, failure: &Failure, problem: &Problem) -> Result<(Plan, Tensor)> {
    let rulebook = &failure.rulebook.restore(|coords, shape| device.upload(coords, shape))?;
    let &Problem { pass, dtype, channels, two_of_four, .. } = problem;
    let Channels { groups, input, output } =
        if pass == Pass::InputGradient { channels.reversed() } else { channels };
    let [inputs, outputs] = [input, output].map(|channels| channels.saturating_mul(groups));

    // These deviations keep every pass within the range of `f16`.
    let (mut random, offsets, rows) = (Random::new(0), rulebook.offsets(), rulebook.output().rows());
    let deviations = [(offsets as f32 * input as f32).powf(-0.5), 1.0, (rows as f32).powf(-0.25)];
    let mut weight = random.tensor(device, DType::F32, &[outputs, offsets, input], deviations[0])?;
    if two_of_four {
        weight = prune(device, &weight)?;
    }
    let weight = device.pack(round(device, &weight, deviations[0], dtype)?)?;
    let mut seeded = |shape: [usize; 2], deviation| {
        round(device, &random.tensor(device, DType::F32, &shape, deviation)?, deviation, dtype)
    };
    let features = seeded([rulebook.input().rows(), inputs], deviations[1])?;
    let upstream = seeded([rows, outputs], deviations[2])?;

    let layer = if two_of_four { Convolution::packed(&weight) } else { Convolution::new(weight.dense()) };
    let layer = layer.with_groups(groups);
    let failed = device
        .plans(pass, rulebook, &layer)?
        .into_iter()
        .find_map(|plan| plan.with_name(failure.plan.as_ref()?));
    let device = device.with_policy(|policy| (policy.plan, policy.failure_dir) = (failed, None));
    let result = match pass {
        Pass::InputGradient => device.input_gradient(rulebook, &upstream, &layer),
        Pass::WeightGradient => device.weight_gradient(rulebook, &features, &upstream, groups),
        _ => device.convolve(rulebook, &features, &layer),
    }?;
    Ok((device.choice(pass, rulebook, &layer)?.plan, result))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { problem, failed_on, failed_with, device, plan, error, tolerance } = self;
        writeln!(f, "{problem} failed on {failed_on}: {failed_with}")?;
        writeln!(f, "On {device}, {plan} has a worst error of {error:.1e} ({tolerance:.0e} allowed)")
    }
}
