//! `sparsefold run`.

mod delivery;
mod engine;
mod labels;
mod palette;
mod report;
mod spool;
mod targets;
mod tiled;
mod warnings;
mod whole;

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use clap::Args;
use delivery::Delivery;
use engine::{Engine, Measures};
use labels::Labels;
use report::{Failure, Latency, Report, Share, Summary, Verification, peak_host_bytes};
use sparsefold::{Device, Grid, KernelBundle, Meter};
use sparsefold_io::PointCloud;
use targets::{Target, targets};

use crate::{
    output::{self, milliseconds},
    progress::Progress,
    scan::Scan,
    workload::{Job, Workload},
};

/// Run an exported model, or a built-in network, on point clouds
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    workload: Workload,
    /// The model's bundle, from `sparsefold compile --model`. With it the GPU needs no compiler
    #[arg(long, value_name = "FILE", requires = "model")]
    kernels: Option<PathBuf>,
    /// Write the result as .las, .laz, .pcd, .csv, .ply, .npy or a bird's-eye .png. {} stands for the scan's name. May be repeated
    #[arg(long, short, value_name = "FILE")]
    out: Vec<PathBuf>,
    /// Keep every point and field in .ply and .npy files too
    #[arg(long, requires = "out")]
    keep_all: bool,
    /// Also write labels into a LAS file's classification, by a table such as ground=2,structure=building
    #[arg(long, value_name = "CLASS=CODE,...", value_delimiter = ',', requires = "out")]
    classification: Vec<String>,
    /// The most voxels in a tile, without its margin [default: up to a million, by the network's width]
    #[arg(long, value_name = "N", help_heading = "Voxels")]
    tile_voxels: Option<NonZeroUsize>,
    /// Time this many passes after one to warm up, and report their median, 99th percentile and maximum
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
    /// Time each layer in as many passes, and not just in one
    #[arg(long)]
    profile: bool,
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
  sparsefold run 000000.bin --model street.safetensors --out labels.ply --out labels.png
  sparsefold run scans/*.pcd --model street.safetensors --out {}-labels.npy
  sparsefold run 000000.bin --network centerpoint --device cuda:0 --verify
  sparsefold run 000000.bin --device cpu --threads 1 --repeat 9 --json
  sparsefold run survey.laz --model aerial.safetensors --out labelled.laz --classification ground=2
  sparsefold run survey.laz --network unet --voxel-size 0.5 --device cuda:0,cuda:1";

pub fn main(arguments: &Arguments) -> Result<()> {
    let workload = &arguments.workload;
    let mut scans: Vec<_> = workload.scans.iter().map(|path| Some(path.as_path())).collect();
    scans.resize(scans.len().max(1), None);
    let targets = targets(&arguments.out, &scans)?;
    let job = workload.load()?;
    let bundle = arguments.kernels.as_ref().map(KernelBundle::load).transpose()?;
    let (devices, meters) = workload.device.open_all(bundle.as_ref())?.iter().map(Device::metered).unzip();
    let mut runner = Runner { arguments, job, devices, meters, engine: None };

    if let [path] = scans[..] {
        let report = runner.run(path, &targets[0], &Progress::new())?;
        output::print(&report, arguments.json)?;
        check(&report)?;
        report.warnings.iter().for_each(|warning| sparsefold_core::warn!("{warning}"));
        return Ok(());
    }
    let mut summary = Summary::default();
    for (number, (&path, targets)) in scans.iter().zip(&targets).enumerate() {
        let name = path.map(shown).unwrap_or_default();
        let progress = Progress::new().titled(format!("scan {} of {}, {name}", number + 1, scans.len()));
        // One bad file does not cost the others their results.
        let outcome = runner.run(path, targets, &progress);
        drop(progress);
        match outcome.and_then(|report| check(&report).map(|()| report)) {
            Ok(report) => {
                report.warnings.iter().for_each(|warning| sparsefold_core::warn!("{name}: {warning}"));
                summary.scans.push(report);
            }
            Err(error) => summary.failures.push(Failure { scan: Some(name), error: format!("{error:#}") }),
        }
    }
    output::print(&summary, arguments.json)?;
    let line =
        |Failure { scan, error }: &Failure| format!("\n  {}: {error}", scan.as_deref().unwrap_or_default());
    let (failed, lines) = (summary.failures.len(), summary.failures.iter().map(line).collect::<String>());
    ensure!(failed == 0, "{failed} of {} scans failed:{lines}", scans.len());
    Ok(())
}

fn shown(path: &Path) -> String {
    path.display().to_string()
}

fn check(report: &Report) -> Result<()> {
    let Some(Verification { error, tolerance, passed }) = report.verification else { return Ok(()) };
    ensure!(
        passed,
        "the features differ from the CPU's by {error:.1e}, and {} allows {tolerance:.0e}",
        report.dtype
    );
    Ok(())
}

struct Runner<'a> {
    arguments: &'a Arguments,
    job: Job<'a>,
    devices: Vec<Device>,
    meters: Vec<Arc<Meter>>,
    /// That of the last scan.
    engine: Option<Engine<'a>>,
}

/// What running a network over a scan gives, in one pass or in tiles.
struct Outcome {
    grid: Grid,
    voxels: u64,
    /// The tiles that each device ran.
    tiles: Vec<usize>,
    measures: Measures,
    /// The kept points that lie outside the range, and those within it that the cap on voxels left out.
    outside: u64,
    capped: u64,
    /// The points that lie beyond the model's own range, on an axis whose coordinate it reads.
    unfamiliar: u64,
    /// The middles of the output's cells, if its rows are those and not the scan's voxels.
    cells: Option<PointCloud>,
}

impl Runner<'_> {
    fn run(&mut self, path: Option<&Path>, targets: &[Target], progress: &Progress) -> Result<Report> {
        let arguments = self.arguments;
        let scan = self.job.scan(path, progress)?;
        let engine = match self.engine.take().filter(|engine| engine.channels == scan.channels()) {
            Some(engine) => engine,
            None => Engine::new(
                arguments,
                &*self.job.model(&scan)?,
                &scan,
                &self.devices,
                self.job.dtype(&self.devices[0]),
            )?,
        };
        let engine = &*self.engine.insert(engine);
        let network = &engine.networks[0];
        let delivery = Delivery::new(arguments, network, &scan, targets)?;

        let mut labels = Labels::new(network, !targets.is_empty());
        let outcome = match tiled::Plan::new(&scan, engine, arguments.tile_voxels)? {
            Some(plan) => plan.run(&scan, engine, &mut labels, progress)?,
            None => whole::run(&scan, engine, &mut labels, progress)?,
        };
        let mut warnings = warnings::of(&scan, engine, &outcome, &arguments.workload.voxels)?;
        let Outcome { grid, voxels, tiles, measures, outside, capped, cells, .. } = outcome;
        let is_sound = measures.verification.is_none_or(|verification| verification.passed);
        if is_sound {
            warnings.extend(delivery.write(cells, &labels, progress)?);
        }

        let (device, Scan { summary, withheld, .. }) = (&self.devices[0], &scan);
        let share = |(device, &tiles): (&Device, _)| Share { device: device.selector().to_string(), tiles };
        Ok(Report {
            scan: path.map(shown),
            device: device.selector().to_string(),
            device_name: device.info().name.clone(),
            devices: self.devices.iter().zip(&tiles).map(share).collect(),
            network: arguments.workload.name(),
            dtype: network.dtype().name(),
            points: summary.kept,
            dropped_points: summary.points - summary.kept - withheld,
            withheld_points: *withheld,
            outside_points: outside,
            capped_points: capped,
            origin: scan.frame.origin,
            fields: scan.fields.iter().map(|&field| scan.file.header().fields[field].name.clone()).collect(),
            grid: grid.shape().into(),
            tiles: tiles.iter().sum(),
            untiled: engine.locality.as_ref().err().map(ToString::to_string),
            voxels,
            rows: measures.rows,
            channels: network.outputs()[0].channels,
            norm: measures.squares.sqrt(),
            latency: Latency::of(&measures.running),
            peak_bytes: self.meters.iter().map(|meter| meter.peak_bytes()).fold(0, usize::max),
            peak_host_bytes: peak_host_bytes(),
            voxelize_milliseconds: milliseconds(measures.voxelizing),
            repeat: arguments.repeat.get(),
            layers: measures.layers,
            explain: arguments.explain,
            verification: measures.verification,
            classes: labels.classes(network.classes()),
            files: targets.iter().filter(|_| is_sound).map(|target| shown(&target.path)).collect(),
            warnings,
        })
    }
}
