//! `sparsefold bench`.

mod floor;
mod layer;
mod report;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum, value_parser};
use sparsefold::{Device, Pass, Plan, Rulebook};
use sparsefold_core::MAX_CHANNELS;
use sparsefold_net::Architecture;

use self::{
    floor::Rates,
    layer::Layer,
    report::{Measurement, Report, Trial},
};
use crate::{
    comparison::{download, tolerance, worst_error},
    options::{DeviceOptions, TypeOption},
    output::{self, milliseconds},
    scan::{VoxelOptions, load_sites},
    shapes::Shape,
};

/// Time one layer: its map and its convolution apart, beside the hardware's floor
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A scan, voxelised as for `second`, or a .npy of integer rows (batch, z, y, x) [default: a simulated sweep]
    #[arg(value_name = "SCAN|VOXELS.npy")]
    input: Option<PathBuf>,
    /// The channels that a submanifold layer reads and writes; several are timed in turn
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "64", value_parser = value_parser!(u32).range(1..=MAX_CHANNELS as i64))]
    channels: Vec<u32>,
    /// The kernel's size on every axis
    #[arg(long, value_name = "N", default_value_t = 3)]
    kernel: u32,
    /// Time these layers in their place: submanifold as 64x128/k3, strided as 32x64/k2/down, or inverse as 64x32/k2/up
    #[arg(long, value_name = "LAYER,...", value_delimiter = ',', conflicts_with_all = ["channels", "kernel"])]
    layers: Vec<Shape>,
    /// Which of the layer's products to time
    #[arg(long, value_enum, default_value_t = Passes::Forward)]
    pass: Passes,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    dtype: TypeOption,
    #[command(flatten)]
    voxels: VoxelOptions,
    /// Prune the weight to two non-zeros in four, so that sparse tensor cores can take it
    #[arg(long)]
    two_of_four: bool,
    /// Use this plan, named SOLVER/TILING
    #[arg(long, value_name = "NAME", conflicts_with_all = ["solver", "all_plans"])]
    plan: Option<String>,
    /// Use this solver's first plan; with --all-plans, time only its plans
    #[arg(long, value_name = "NAME")]
    solver: Option<String>,
    /// Time every plan, and check its output against the default plan's
    #[arg(long)]
    all_plans: bool,
    /// First search for each layer's fastest plan, and save it for later runs
    #[arg(long, conflicts_with_all = ["plan", "solver"])]
    tune: bool,
    /// The floor's arithmetic rate [default: 798 for 16-bit types on an H100, or else measured]
    #[arg(long, value_name = "TFLOP/S", value_parser = floor::parse_rate)]
    peak_tflops: Option<f64>,
    /// The floor's memory bandwidth [default: 3 for 16-bit types on an H100, or else measured]
    #[arg(long, value_name = "TB/S", value_parser = floor::parse_rate)]
    bandwidth: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  sparsefold bench
  sparsefold bench 000000.bin --channels 32,64,128 --pass all
  sparsefold bench 000000.bin --layers 4x16/k3,16x32/k3/down,32x16/k3/up
  sparsefold bench voxels.npy --device cuda:0 --dtype bf16 --all-plans --json
  sparsefold bench --channels 256 --dtype i8 --two-of-four --tune";

#[derive(Clone, Copy, ValueEnum)]
enum Passes {
    Forward,
    InputGradient,
    WeightGradient,
    All,
}

impl Passes {
    fn each(self) -> &'static [Pass] {
        match self {
            Self::Forward => &[Pass::Forward],
            Self::InputGradient => &[Pass::InputGradient],
            Self::WeightGradient => &[Pass::WeightGradient],
            Self::All => &[Pass::Forward, Pass::InputGradient, Pass::WeightGradient],
        }
    }
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let device = arguments.device.open()?;
    let dtype = arguments.dtype.on(&device);
    let sites = load_sites(arguments.input.as_deref(), &arguments.voxels, Architecture::Second, &device)?;
    ensure!(sites.rows() > 0, "there are no voxels to time; check the file, --voxel-size and --range");
    let squares =
        arguments.channels.iter().map(|&channels| Shape::square(channels as usize, arguments.kernel));
    let shapes = if arguments.layers.is_empty() { squares.collect() } else { arguments.layers.clone() };
    let pairs = count_pairs(&device, &shapes[0].rulebook(&device, &sites)?)?;
    let rates = Rates::find(&device, dtype, arguments.peak_tflops, arguments.bandwidth)?;

    let mut results = Vec::new();
    for &shape in &shapes {
        let layer = Layer::new(&device, &sites, shape, dtype, arguments.two_of_four)?;
        let pairs = count_pairs(&device, layer.rulebook())?;
        for &pass in arguments.pass.each() {
            let name = pass.name();
            let standings = if arguments.tune { layer.search(pass)? } else { Vec::new() };
            let all_plans = layer.plans(pass)?;
            let plans = select(arguments, &all_plans).with_context(|| format!("{name} of {shape}"))?;
            let time = layer.time(pass, plans[0])?;
            let map_time = (pass == Pass::Forward).then(|| layer.time_with_map(plans[0])).transpose()?;
            results.push(Measurement {
                layer: shape.to_string(),
                channels: shape.channels[0],
                output_channels: shape.channels[1],
                rows: layer.rulebook().output().rows(),
                pairs,
                pass: name,
                plan: plans[0].to_string(),
                milliseconds: milliseconds(time),
                map_milliseconds: map_time.map(|both| milliseconds(both.saturating_sub(time))),
                floor_milliseconds: rates.floor_milliseconds(layer.flops(pairs), layer.least_traffic(pairs)),
                tflops: layer.flops(pairs) / time.as_secs_f64() / 1e12,
                plans: if arguments.all_plans {
                    race(&layer, pass, all_plans[0], &plans)?
                } else {
                    standings.into_iter().map(Trial::timed).collect()
                },
            });
        }
    }
    let report = Report {
        device: device.selector().to_string(),
        device_name: device.info().name.clone(),
        dtype: dtype.name(),
        kernel: shapes[0].kernel,
        voxels: sites.rows(),
        pairs,
        rates,
        results,
    };
    output::print(&report, arguments.json)?;
    let failed =
        report.results.iter().flat_map(|result| &result.plans).filter(|trial| trial.failure.is_some());
    let failed = failed.count();
    ensure!(failed == 0, "{failed} plans failed; `sparsefold conform` says more about this device");
    Ok(())
}

fn count_pairs(device: &Device, rulebook: &Rulebook) -> Result<usize> {
    Ok(device.download::<i32>(&device.table(rulebook)?)?.into_iter().filter(|&source| source >= 0).count())
}

/// The plans that the options allow, of which there is at least one.
fn select(arguments: &Arguments, plans: &[Plan]) -> Result<Vec<Plan>> {
    if let Some(plan) = plans.iter().find_map(|plan| plan.with_name(arguments.plan.as_ref()?)) {
        return Ok(vec![plan]);
    }
    let (what, wanted, name): (_, _, fn(&Plan) -> String) = match (&arguments.plan, &arguments.solver) {
        (Some(plan), _) => ("plan", plan, Plan::to_string),
        (_, Some(solver)) => ("solver", solver, |plan| plan.solver.into()),
        _ => return Ok(plans.to_vec()),
    };
    let selected: Vec<_> = plans.iter().copied().filter(|plan| name(plan) == *wanted).collect();
    if selected.is_empty() {
        let mut known: Vec<_> = plans.iter().map(name).collect();
        known.sort();
        known.dedup();
        bail!("there is no {what} named {wanted:?}; use one of {}", known.join(", "));
    }
    Ok(selected)
}

/// Checks and times each plan. The fastest comes first, and those that failed come last.
fn race(layer: &Layer, pass: Pass, default: Plan, plans: &[Plan]) -> Result<Vec<Trial>> {
    let expected = layer.compute(pass, default)?;
    let (columns, tolerance) = (expected.columns(), tolerance(expected.dtype()));
    let expected = download(layer.device(), &expected)?;
    let try_plan = |plan| {
        let error = worst_error(&download(layer.device(), &layer.compute(pass, plan)?)?, &expected, columns);
        ensure!(
            error <= tolerance,
            "it differs from the default plan by {error:.1e}; {tolerance:.0e} is allowed"
        );
        Ok((milliseconds(layer.time(pass, plan)?), error))
    };
    let trial = |&plan: &Plan| {
        let outcome = try_plan(plan);
        let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let (milliseconds, error) = outcome.ok().unzip();
        Trial { plan: plan.to_string(), default: plan == default, milliseconds, error, failure }
    };
    let mut trials: Vec<_> = plans.iter().map(trial).collect();
    let time = |trial: &Trial| trial.milliseconds.unwrap_or(f64::INFINITY);
    trials.sort_by(|a, b| time(a).total_cmp(&time(b)));
    Ok(trials)
}
