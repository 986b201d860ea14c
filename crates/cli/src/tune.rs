//! `sparsefold tune`.

use std::{
    collections::HashMap,
    fmt,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use sparsefold::{Choice, Device, Pass, Search};
use sparsefold_net::{Architecture, Network, Random, Step};

use crate::{
    options::{DeviceOptions, TypeOption},
    output::{self, milliseconds, table},
    scan::{Scan, VoxelOptions},
};

/// Find the fastest plan for each layer of a network, and save it for later runs
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A KITTI .bin or nuScenes .pcd.bin file [default: a simulated sweep]
    scan: Option<PathBuf>,
    /// second, centerpoint or unet
    #[arg(long, default_value_t = Architecture::Second)]
    network: Architecture,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    dtype: TypeOption,
    #[command(flatten)]
    voxels: VoxelOptions,
    /// Tune the two gradient passes too, for training
    #[arg(long)]
    gradients: bool,
    /// Share about this much time among the problems [default: as long as all plans take]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    budget: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  sparsefold tune
  sparsefold tune 000000.bin --network centerpoint --device cuda:0 --gradients
  sparsefold tune --network unet --budget 30";

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[derive(Serialize)]
struct Report {
    device: String,
    network: &'static str,
    dtype: &'static str,
    seconds: f64,
    problems: Vec<Outcome>,
}

/// There are no times if the problem's output could not show a wrong plan.
#[derive(Serialize)]
struct Outcome {
    problem: String,
    layers: usize,
    plans: usize,
    before_plan: String,
    before_origin: &'static str,
    before_milliseconds: Option<f64>,
    plan: String,
    milliseconds: Option<f64>,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let start = Instant::now();
    let device = arguments
        .device
        .open()?
        .with_policy(|policy| (policy.search, policy.search_locked) = (Search::Off, true));
    let dtype = arguments.dtype.on(&device);
    let scan = Scan::load(arguments.scan.as_deref(), &arguments.voxels, arguments.network)?;
    let network = Network::seeded(&device, arguments.network, scan.cloud.columns(), dtype)?;
    let (sites, features) = scan.voxelize(&device, dtype)?;
    ensure!(sites.rows() > 0, "there are no voxels to tune on; check the file, --voxel-size and --range");
    let passes = [Pass::Forward, Pass::InputGradient, Pass::WeightGradient];
    let passes = &passes[..if arguments.gradients { 3 } else { 1 }];

    // The problems that are left, each with the number of layers that pose it.
    let mut pending = HashMap::new();
    network.visit(&sites, &features, |step| {
        passes.iter().try_for_each(|&pass| {
            *pending.entry(device.choice(pass, step.rulebook, &step.layer)?.problem).or_default() += 1;
            Ok(())
        })
    })?;

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
    let progress = ProgressBar::new(pending.len() as u64).with_style(style);
    let mut problems = Vec::new();
    network.visit(&sites, &features, |step| {
        for &pass in passes {
            let before = device.choice(pass, step.rulebook, &step.layer)?;
            let Some(layers) = pending.remove(&before.problem) else { continue };
            progress.set_message(before.problem.to_string());
            let share =
                |budget: Duration| budget.saturating_sub(start.elapsed()) / (pending.len() as u32 + 1);
            let searching = device.with_policy(|policy| {
                (policy.search, policy.deterministic) = (Search::Always, false);
                policy.budget = arguments.budget.map(share).or(policy.budget);
            });
            compute(&searching, pass, step)?;
            problems.push(Outcome::new(layers, before, device.choice(pass, step.rulebook, &step.layer)?));
            progress.inc(1);
        }
        Ok(())
    })?;
    progress.finish_and_clear();

    let report = Report {
        device: device.selector().to_string(),
        network: arguments.network.name(),
        dtype: dtype.name(),
        seconds: start.elapsed().as_secs_f64(),
        problems,
    };
    output::print(&report, arguments.json)
}

fn compute(device: &Device, pass: Pass, step: &Step<'_>) -> sparsefold::Result<()> {
    let &Step { rulebook, input, ref layer, output } = step;
    // This deviation keeps a weight's gradient within the range of `f16`.
    let upstream =
        || Random::new(0).tensor(device, output.dtype(), output.shape(), (output.rows() as f32).powf(-0.5));
    match pass {
        Pass::InputGradient => device.input_gradient(rulebook, &upstream()?, layer),
        Pass::WeightGradient => device.weight_gradient(rulebook, input, &upstream()?, 1),
        _ => device.convolve(rulebook, input, layer),
    }
    .map(drop)
}

impl Outcome {
    fn new(layers: usize, before: Choice, after: Choice) -> Self {
        Self {
            problem: after.problem.to_string(),
            layers,
            plans: after.timings.map_or(0, |timings| timings.plans),
            before_plan: before.plan.to_string(),
            before_origin: before.origin.name(),
            before_milliseconds: after.timings.and_then(|timings| timings.before).map(milliseconds),
            plan: after.plan.to_string(),
            milliseconds: after.timings.map(|timings| milliseconds(timings.after)),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, network, dtype, seconds, problems } = self;
        writeln!(f, "{} problems of {network} in {dtype} on {device}, in {seconds:.1} s\n", problems.len())?;
        let rows = problems.iter().map(|outcome| {
            let [layers, plans] = [outcome.layers, outcome.plans].map(|count| count.to_string());
            let [before, after] = [outcome.before_milliseconds, outcome.milliseconds]
                .map(|time| time.map_or_else(|| "-".into(), |time| format!("{time:.4}")));
            [outcome.problem.clone(), layers, plans, before, after, outcome.plan.clone()]
        });
        writeln!(f, "{}", table(["problem", ">layers", ">plans", ">before ms", ">after ms", "plan"], rows))?;
        let totals = problems.iter().filter_map(|outcome| {
            Some(
                [outcome.before_milliseconds?, outcome.milliseconds?]
                    .map(|time| time * outcome.layers as f64),
            )
        });
        let [before, after] = totals.fold([0.0; 2], |sum, times| [sum[0] + times[0], sum[1] + times[1]]);
        writeln!(f, "All layers, without map building: {before:.3} ms before, {after:.3} ms after")
    }
}
