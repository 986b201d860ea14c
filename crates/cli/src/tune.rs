//! `sparsefold tune`.

use std::{
    collections::HashMap,
    fmt,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::{ArgAction, Args, value_parser};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use sparsefold::{Choice, Convolution, DType, Device, Pass, Rulebook, Search, Tensor};
use sparsefold_net::Network;

use crate::{
    operands::features,
    output::{self, milliseconds, table},
    progress::Progress,
    scan::{Input, load_sites},
    shapes::{self, Shape},
    workload::{Job, Workload},
};

/// Find the fastest plan for each layer of a network, and save it for later runs
#[derive(Args)]
#[command(after_help = EXAMPLES, mut_arg("scans", |scans| scans.num_args(1).action(ArgAction::Set)))]
pub struct Arguments {
    #[command(flatten)]
    workload: Workload,
    /// Tune these layers in place of the network's, such as 64x128/k3, 32x64/k2/down or 64x32/k2/up
    #[arg(long, value_name = "LAYER,...", value_delimiter = ',', conflicts_with = "model")]
    layers: Vec<Shape>,
    /// Tune each of them on about so many voxels, by halving or repeating the scan's [default: as they are]
    #[arg(long, value_name = "N,...", value_delimiter = ',', requires = "layers", value_parser = value_parser!(u32).range(1..=1 << 24))]
    rows: Vec<u32>,
    /// Tune the two gradient passes too, for training
    #[arg(long)]
    gradients: bool,
    /// Share about this much time among the problems [default: no limit]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    budget: Option<Duration>,
    /// Compile and time every plan, and not only those whose shape of tile does well
    #[arg(long, conflicts_with = "budget")]
    all_plans: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  sparsefold tune
  sparsefold tune 000000.bin --network centerpoint --device cuda:0 --gradients
  sparsefold tune --network unet --budget 30
  sparsefold tune --layers 48x80/k1,64x128/k3/down,32x32/k5 --rows 4000,250000";

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

#[derive(Serialize)]
struct Report {
    device: String,
    /// None for single layers.
    network: Option<String>,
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
    standings: Vec<Standing>,
}

#[derive(Serialize)]
struct Standing {
    plan: String,
    milliseconds: f64,
    layout_milliseconds: f64,
}

/// A layer that is to be tuned, and its input.
struct Subject<'a> {
    rulebook: &'a Rulebook,
    layer: Convolution<'a>,
    input: &'a Tensor,
    outputs: usize,
}

type Visitor<'a> = &'a mut dyn FnMut(&Subject<'_>) -> sparsefold::Result<()>;
/// Shows every layer to a visitor.
type Tour<'a> = Box<dyn Fn(Visitor<'_>) -> Result<()> + 'a>;

const NO_VOXELS: &str = "there are no voxels to tune on; check the file, --voxel-size and --range";

fn network_tour<'a>(job: &Job<'_>, path: Option<&Path>, device: &Device, dtype: DType) -> Result<Tour<'a>> {
    let scan = job.scan(path, &Progress::new())?;
    let network = Network::new(device, &*job.model(&scan)?, dtype)?;
    let Input { sites, features, .. } = scan.voxelize(&scan.rows(&Progress::new())?, device, dtype)?;
    ensure!(sites.rows() > 0, NO_VOXELS);
    Ok(Box::new(move |visit| {
        network.visit(&sites, &features, |step| {
            let outputs = step.output.columns();
            visit(&Subject { rulebook: step.rulebook, layer: step.layer, input: step.input, outputs })
        })?;
        Ok(())
    }))
}

fn shapes_tour<'a>(arguments: &'a Arguments, device: &'a Device, dtype: DType) -> Result<Tour<'a>> {
    let workload = &arguments.workload;
    let sites = load_sites(workload.first_scan(), &workload.voxels, workload.network, device)?;
    ensure!(sites.rows() > 0, NO_VOXELS);
    let resized = arguments.rows.iter().map(|&rows| shapes::resized(device, &sites, rows as usize));
    let scenes =
        if arguments.rows.is_empty() { vec![sites.clone()] } else { resized.collect::<Result<_>>()? };
    Ok(Box::new(move |visit| {
        for (shape, sites) in
            arguments.layers.iter().flat_map(|shape| scenes.iter().map(move |sites| (shape, sites)))
        {
            let rulebook = &shape.rulebook(device, sites)?;
            let weight = shape.weight(device, rulebook, dtype)?;
            let input = &features(device, dtype, [rulebook.input().rows(), weight.shape()[2]], 1.0)?;
            visit(&Subject { rulebook, layer: Convolution::new(&weight), input, outputs: weight.rows() })?;
        }
        Ok(())
    }))
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let start = Instant::now();
    let workload = &arguments.workload;
    let job = workload.load()?;
    let device = workload
        .device
        .open()?
        .with_policy(|policy| (policy.search, policy.search_locked) = (Search::Off, true));
    let dtype = job.dtype(&device);
    let is_network = arguments.layers.is_empty();
    let tour = if is_network {
        network_tour(&job, workload.first_scan(), &device, dtype)
    } else {
        shapes_tour(arguments, &device, dtype)
    }?;
    let passes = [Pass::Forward, Pass::InputGradient, Pass::WeightGradient];
    let passes = &passes[..if arguments.gradients { 3 } else { 1 }];

    // The problems that are left, each with the number of layers that pose it.
    let mut pending = HashMap::new();
    tour(&mut |step| {
        passes.iter().try_for_each(|&pass| {
            *pending.entry(device.choice(pass, step.rulebook, &step.layer)?.problem).or_default() += 1;
            Ok(())
        })
    })?;

    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
    let progress = ProgressBar::new(pending.len() as u64).with_style(style);
    if arguments.all_plans || arguments.budget.or(device.context().policy().budget).is_none() {
        progress.set_message("compiling");
        device.compile_plans(&Vec::from_iter(pending.keys().copied()), arguments.all_plans)?;
    }
    let mut problems = Vec::new();
    tour(&mut |step| {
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
            problems.push(Outcome::new(
                &device,
                layers,
                before,
                device.choice(pass, step.rulebook, &step.layer)?,
            ));
            progress.inc(1);
        }
        Ok(())
    })?;
    progress.finish_and_clear();

    let report = Report {
        device: device.selector().to_string(),
        network: is_network.then(|| workload.name()),
        dtype: dtype.name(),
        seconds: start.elapsed().as_secs_f64(),
        problems,
    };
    output::print(&report, arguments.json)
}

fn compute(device: &Device, pass: Pass, subject: &Subject<'_>) -> sparsefold::Result<()> {
    let &Subject { rulebook, input, ref layer, outputs } = subject;
    let rows = rulebook.output().rows();
    // This deviation keeps a weight's gradient within the range of `f16`.
    let upstream = || features(device, input.dtype(), [rows, outputs], (rows as f32).powf(-0.5));
    match pass {
        Pass::InputGradient => device.input_gradient(rulebook, &upstream()?, &layer.without_chain()),
        Pass::WeightGradient => {
            let groups = device.choice(pass, rulebook, layer)?.problem.channels.groups;
            device.weight_gradient(rulebook, input, &upstream()?, groups)
        }
        _ => device.convolve(rulebook, input, layer),
    }
    .map(drop)
}

impl Outcome {
    fn new(device: &Device, layers: usize, before: Choice, after: Choice) -> Self {
        Self {
            problem: after.problem.to_string(),
            layers,
            plans: after.timings.map_or(0, |timings| timings.plans),
            before_plan: before.plan.to_string(),
            before_origin: before.origin.name(),
            before_milliseconds: after.timings.and_then(|timings| timings.before).map(milliseconds),
            plan: after.plan.to_string(),
            milliseconds: after.timings.map(|timings| milliseconds(timings.after)),
            standings: Vec::from_iter(device.standings(&after.problem).iter().map(|standing| Standing {
                plan: standing.plan.to_string(),
                milliseconds: milliseconds(standing.call),
                layout_milliseconds: milliseconds(standing.layout),
            })),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, network, dtype, seconds, problems } = self;
        let network = network.as_deref().unwrap_or("single layers");
        writeln!(f, "{} problems of {network} in {dtype} on {device}, in {seconds:.1} s\n", problems.len())?;
        let rows = problems.iter().map(|outcome| {
            let [layers, plans] = [outcome.layers, outcome.plans].map(|count| count.to_string());
            let [before, after] = [outcome.before_milliseconds, outcome.milliseconds]
                .map(|time| time.map_or_else(|| "-".into(), |time| format!("{time:.4}")));
            let loss = outcome.before_milliseconds.zip(outcome.milliseconds);
            let loss = loss.map_or_else(
                || "-".into(),
                |(before, after)| format!("{:.0}%", 100.0 * (before / after - 1.0)),
            );
            [outcome.problem.clone(), layers, plans, before, after, loss, outcome.plan.clone()]
        });
        writeln!(
            f,
            "{}",
            table(
                ["problem", ">layers", ">plans", ">before ms", ">after ms", ">was slower by", "plan"],
                rows
            )
        )?;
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
