//! `sparsefold run`.

use std::{fmt, num::NonZeroUsize, path::PathBuf, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;
use sparsefold::{DType, Device, Sites};
use sparsefold_net::{Architecture, LayerProfile, Network, Output};

use crate::{
    comparison::{download, norm, tolerance, worst_error},
    options::{DeviceOptions, TypeOption},
    output::{self, median, milliseconds, table},
    scan::{Scan, VoxelOptions, copy_coords},
};

/// Run a sparse network, with seeded weights, on a LiDAR scan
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
    /// Time this many passes after one to warm up, and report their median
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
    /// Also run in f32 on the CPU, and fail unless every coordinate and feature agrees
    #[arg(long)]
    verify: bool,
    /// Also show each layer's problem, its plan, and where that came from
    #[arg(long)]
    explain: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  sparsefold run
  sparsefold run 000000.bin --network centerpoint --device cuda:0 --verify
  sparsefold run 000000.bin --device cpu --threads 1 --repeat 9 --json
  sparsefold run 000000.bin --voxel-size 0.1 --range -40,-40,-3,40,40,1";

#[derive(Serialize)]
struct Report {
    device: String,
    device_name: String,
    network: &'static str,
    dtype: &'static str,
    points: usize,
    dropped_points: usize,
    grid: Vec<u32>,
    voxels: usize,
    rows: usize,
    channels: usize,
    norm: f64,
    milliseconds: f64,
    voxelize_milliseconds: f64,
    repeat: usize,
    layers: Vec<Layer>,
    #[serde(skip)]
    explain: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    verification: Option<Verification>,
}

#[derive(Serialize)]
struct Layer {
    name: String,
    kind: &'static str,
    rows: usize,
    channels: usize,
    solver: Option<&'static str>,
    tiling: Option<String>,
    problem: Option<String>,
    origin: Option<&'static str>,
    milliseconds: f64,
}

#[derive(Clone, Copy, Serialize)]
struct Verification {
    error: f64,
    tolerance: f64,
    passed: bool,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let device = arguments.device.open()?;
    let dtype = arguments.dtype.on(&device);
    let scan = Scan::load(arguments.scan.as_deref(), &arguments.voxels, arguments.network)?;
    let network = Network::seeded(&device, arguments.network, scan.cloud.columns(), dtype)?;

    // The first pass compiles kernels and fills the memory pool.
    let (sites, features) = scan.voxelize(&device, dtype)?;
    let outputs = network.run(&sites, &features);
    let output = outputs.map_err(|error| explain(error, &scan, arguments.network))?.swap_remove(0);
    let values = download(&device, &output.features)?;
    let norm = norm(&values);
    ensure!(
        norm.is_finite(),
        "the network's output overflows {dtype}; use a wider --dtype, or centre the scan on the origin"
    );

    let (mut voxelizing, mut running) = (Vec::new(), Vec::new());
    for _ in 0..arguments.repeat.get() {
        let start = Instant::now();
        let (sites, features) = scan.voxelize(&device, dtype)?;
        device.synchronize()?;
        voxelizing.push(start.elapsed());
        let start = Instant::now();
        network.run(&sites, &features)?;
        device.synchronize()?;
        running.push(start.elapsed());
    }
    let layers = network.profile(&Sites::new(copy_coords(&device, &sites)?, scan.grid)?, &features)?;
    let verification =
        arguments.verify.then(|| verify(arguments, &scan, &device, &output, &values)).transpose()?;

    let report = Report {
        device: device.selector().to_string(),
        device_name: device.info().name.clone(),
        network: arguments.network.name(),
        dtype: dtype.name(),
        points: scan.cloud.len(),
        dropped_points: scan.dropped,
        grid: scan.grid.shape().to_vec(),
        voxels: sites.rows(),
        rows: output.features.rows(),
        channels: output.features.columns(),
        norm,
        milliseconds: milliseconds(median(running)),
        voxelize_milliseconds: milliseconds(median(voxelizing)),
        repeat: arguments.repeat.get(),
        layers: layers.into_iter().map(Layer::from).collect(),
        explain: arguments.explain,
        verification,
    };
    output::print(&report, arguments.json)?;
    if let Some(Verification { error, tolerance, passed }) = verification {
        ensure!(
            passed,
            "the features differ from the CPU's by {error:.1e}, and {dtype} allows {tolerance:.0e}"
        );
    }
    Ok(())
}

/// Says which options made a grid that the network refuses.
fn explain(error: sparsefold::Error, scan: &Scan, network: Architecture) -> anyhow::Error {
    let shape = scan.grid.shape();
    match error {
        sparsefold::Error::Invalid(ref message) if message.contains("grid") => anyhow::Error::new(error)
            .context(format!(
                "{network} cannot run on the grid {shape:?} that --voxel-size and --range give"
            )),
        _ => error.into(),
    }
}

/// Compares a result with that of the CPU in `f32`, voxelising included.
fn verify(
    arguments: &Arguments,
    scan: &Scan,
    device: &Device,
    output: &Output,
    values: &[f32],
) -> Result<Verification> {
    let cpu = arguments.device.open_cpu()?;
    let network = Network::seeded(&cpu, arguments.network, scan.cloud.columns(), DType::F32)?;
    let (sites, features) = scan.voxelize(&cpu, DType::F32)?;
    let expected = network.run(&sites, &features).context("could not verify")?.swap_remove(0);

    let (rows, expected_rows) = (output.sites.rows(), expected.sites.rows());
    ensure!(rows == expected_rows, "the output has {rows} rows, and the CPU's has {expected_rows}");
    let coords = device.download::<i32>(output.sites.coords())?;
    let expected_coords = cpu.download::<i32>(expected.sites.coords())?;
    for (row, (site, expected)) in coords.chunks(4).zip(expected_coords.chunks(4)).enumerate() {
        ensure!(site == expected, "output row {row} is at {site:?}, and the CPU's is at {expected:?}");
    }
    let error = worst_error(values, &cpu.download(&expected.features)?, output.features.columns());
    let tolerance = tolerance(output.features.dtype());
    Ok(Verification { error, tolerance, passed: error <= tolerance })
}

impl From<LayerProfile> for Layer {
    fn from(LayerProfile { name, kind, rows, channels, choice, time, .. }: LayerProfile) -> Self {
        let (solver, tiling) =
            choice.map(|choice| (choice.plan.solver, choice.plan.tiling.to_string())).unzip();
        let (problem, origin) =
            choice.map(|choice| (choice.problem.to_string(), choice.origin.name())).unzip();
        Self { name, kind, rows, channels, solver, tiling, problem, origin, milliseconds: milliseconds(time) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, device_name, network, dtype, points, grid, voxels, rows, channels, norm, .. } =
            self;
        writeln!(f, "{network} in {dtype} on {device} ({device_name})")?;
        write!(f, "{points} points make {voxels} voxels in a grid of {grid:?}")?;
        writeln!(f, ", in {:.3} ms", self.voxelize_milliseconds)?;
        if self.dropped_points > 0 {
            writeln!(f, "{} more points were dropped, because they are not finite", self.dropped_points)?;
        }
        if *voxels == 0 {
            writeln!(f, "No point lies within the range; change it with --range")?;
        }
        let cells = self.layers.iter().map(|layer| {
            let [rows, channels] = [layer.rows, layer.channels].map(|count| count.to_string());
            let solver = layer.solver.unwrap_or("-").into();
            [
                layer.name.clone(),
                layer.kind.into(),
                rows,
                channels,
                solver,
                format!("{:.3}", layer.milliseconds),
            ]
        });
        writeln!(f, "\n{}", table(["layer", "kind", ">rows", ">channels", "solver", ">ms"], cells))?;
        if self.explain {
            let cells = self.layers.iter().filter_map(|layer| {
                let plan = format!("{}/{}", layer.solver?, layer.tiling.as_ref()?);
                Some([layer.name.clone(), layer.problem.clone()?, plan, layer.origin?.into()])
            });
            writeln!(f, "{}", table(["layer", "problem", "plan", "from"], cells))?;
        }
        writeln!(f, "Output: {rows} rows of {channels} channels, with norm {norm:.6e}")?;
        writeln!(f, "Time: {:.3} ms, map building included (median of {})", self.milliseconds, self.repeat)?;
        if let Some(Verification { error, tolerance, .. }) = self.verification {
            writeln!(
                f,
                "Against the CPU in f32: equal coords, and a worst error of {error:.1e} ({tolerance:.0e} allowed)"
            )?;
        }
        Ok(())
    }
}
