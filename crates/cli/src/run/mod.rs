//! `sparsefold run`.

mod report;
mod result;
mod targets;

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use report::{Class, Failure, Layer, Report, Summary, Verification};
use sparsefold::{DType, Device, Sites};
use sparsefold_net::{Network, Output, OutputKind};
use targets::{Target, targets};

use crate::{
    comparison::{download, norm, tolerance, worst_error},
    output::{self, median, milliseconds},
    saving::save,
    scan::{Input, Scan, copy_coords},
    workload::{Job, Workload},
};

/// Run an exported model, or a built-in network, on point clouds
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    workload: Workload,
    /// Write the result as .ply, .npy or a bird's-eye .png. {} stands for the scan's name. May be repeated
    #[arg(long, short, value_name = "FILE")]
    out: Vec<PathBuf>,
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
  sparsefold run 000000.bin --model street.safetensors --out labels.ply --out labels.png
  sparsefold run scans/*.pcd --model street.safetensors --out {}-labels.npy
  sparsefold run 000000.bin --network centerpoint --device cuda:0 --verify
  sparsefold run 000000.bin --device cpu --threads 1 --repeat 9 --json
  sparsefold run survey.laz --network unet --voxel-size 0.5";

pub fn main(arguments: &Arguments) -> Result<()> {
    let workload = &arguments.workload;
    let mut scans: Vec<_> = workload.scans.iter().map(|path| Some(path.as_path())).collect();
    scans.resize(scans.len().max(1), None);
    let targets = targets(&arguments.out, &scans)?;
    let (job, device) = (workload.load()?, workload.device.open()?);
    let mut runner = Runner { arguments, dtype: job.dtype(&device), job, device, network: None };

    if let [path] = scans[..] {
        let report = runner.run(&runner.job.scan(path)?, path, &targets[0])?;
        output::print(&report, arguments.json)?;
        return check(&report);
    }
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} scans, {eta} left {wide_msg}")?;
    let progress =
        ProgressBar::new(scans.len() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    let mut summary = Summary::default();
    for (&path, targets) in scans.iter().zip(&targets) {
        let name = path.map(shown);
        progress.set_message(name.clone().unwrap_or_default());
        // One bad file does not cost the others their results.
        let outcome = runner.job.scan(path).and_then(|scan| runner.run(&scan, path, targets));
        match outcome.and_then(|report| check(&report).map(|()| report)) {
            Ok(report) => summary.scans.push(report),
            Err(error) => summary.failures.push(Failure { scan: name, error: format!("{error:#}") }),
        }
        progress.inc(1);
    }
    drop(progress);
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
    device: Device,
    dtype: DType,
    /// The last scan's network, and the channels of that scan.
    network: Option<(Network, usize)>,
}

/// One pass from points to outputs.
struct Pass {
    input: Input,
    outputs: Vec<Output>,
    voxelizing: Duration,
    running: Duration,
}

impl Runner<'_> {
    fn run(&mut self, scan: &Scan, path: Option<&Path>, targets: &[Target]) -> Result<Report> {
        let network = match self.network.take() {
            Some((network, channels)) if channels == scan.channels() => network,
            _ => {
                let network = self.job.network(&self.device, scan, self.dtype)?;
                // The first pass compiles kernels and fills the memory pool.
                self.pass(&network, scan)?;
                network
            }
        };
        let report = self.report(&network, scan, path, targets);
        self.network = Some((network, scan.channels()));
        report
    }

    fn pass(&self, network: &Network, scan: &Scan) -> Result<Pass> {
        let start = Instant::now();
        let input = scan.voxelize(&self.device, self.dtype)?;
        self.device.synchronize()?;
        let voxelizing = start.elapsed();
        let outputs =
            network.run(&input.sites, &input.features).map_err(|error| self.explain(error, &input))?;
        self.device.synchronize()?;
        Ok(Pass { input, outputs, voxelizing, running: start.elapsed() - voxelizing })
    }

    /// Says which options made a grid that the network refuses.
    fn explain(&self, error: sparsefold::Error, input: &Input) -> anyhow::Error {
        let (network, shape) = (self.arguments.workload.name(), input.sites.grid().shape());
        match error {
            sparsefold::Error::Invalid(ref message) if message.contains("grid") => anyhow::Error::new(error)
                .context(format!(
                    "{network} cannot run on the grid {shape:?} that --voxel-size and --range give"
                )),
            _ => error.into(),
        }
    }

    fn report(
        &self,
        network: &Network,
        scan: &Scan,
        path: Option<&Path>,
        targets: &[Target],
    ) -> Result<Report> {
        let Self { arguments, device, dtype, .. } = self;
        let mut times = Vec::new();
        for _ in 1..arguments.repeat.get() {
            times.push(self.pass(network, scan).map(|pass| (pass.voxelizing, pass.running))?);
        }
        let Pass { input, outputs, voxelizing, running } = self.pass(network, scan)?;
        let (voxelizing, running) = times.into_iter().chain([(voxelizing, running)]).unzip();
        let (output, values) = (&outputs[0], download(device, &outputs[0].features)?);
        let norm = norm(&values);
        ensure!(
            norm.is_finite(),
            "the network's output overflows {dtype}; use a wider --dtype, or keep its input small with --origin and --fields"
        );

        let mut layers = Vec::new();
        if arguments.workload.scans.len() < 2 || arguments.explain {
            let sites = Sites::new(copy_coords(device, &input.sites)?, *input.sites.grid())?;
            layers.extend(network.profile(&sites, &input.features)?.into_iter().map(Layer::from));
        }
        let verification = arguments.verify.then(|| self.verify(scan, &outputs)).transpose()?;
        let targets = if verification.is_none_or(|verification| verification.passed) { targets } else { &[] };
        let classes = deliver(network, scan, &input, output, &values, targets)?;

        Ok(Report {
            scan: path.map(shown),
            device: device.selector().to_string(),
            device_name: device.info().name.clone(),
            network: arguments.workload.name(),
            dtype: dtype.name(),
            points: scan.cloud.len(),
            dropped_points: scan.cloud.dropped(),
            outside_points: device.download::<i32>(&input.ids)?.iter().filter(|&&id| id < 0).count(),
            origin: scan.origin,
            fields: scan.cloud.fields().into(),
            grid: input.sites.grid().shape().into(),
            voxels: input.sites.rows(),
            rows: output.sites.rows(),
            channels: network.outputs()[0].channels,
            norm,
            milliseconds: milliseconds(median(running)),
            voxelize_milliseconds: milliseconds(median(voxelizing)),
            repeat: arguments.repeat.get(),
            layers,
            explain: arguments.explain,
            verification,
            classes,
            files: targets.iter().map(|target| shown(&target.path)).collect(),
        })
    }

    /// Compares every output with that of the CPU in `f32`, voxelising included.
    fn verify(&self, scan: &Scan, outputs: &[Output]) -> Result<Verification> {
        let cpu = self.arguments.workload.device.open_cpu()?;
        let (network, input) = (self.job.network(&cpu, scan, DType::F32)?, scan.voxelize(&cpu, DType::F32)?);
        let expected = network.run(&input.sites, &input.features).context("could not verify")?;
        let mut error = 0f64;
        for (output, expected) in outputs.iter().zip(expected) {
            let (rows, expected_rows) = (output.sites.rows(), expected.sites.rows());
            ensure!(rows == expected_rows, "the output has {rows} rows, and the CPU's has {expected_rows}");
            let coords = self.device.download::<i32>(output.sites.coords())?;
            let (expected_coords, width) =
                (cpu.download::<i32>(expected.sites.coords())?, output.sites.coords().columns());
            for (row, (site, expected)) in coords.chunks(width).zip(expected_coords.chunks(width)).enumerate()
            {
                ensure!(
                    site == expected,
                    "output row {row} is at {site:?}, and the CPU's is at {expected:?}"
                );
            }
            let (values, expected) =
                (download(&self.device, &output.features)?, download(&cpu, &expected.features)?);
            error = error.max(worst_error(&values, &expected, output.features.columns()));
        }
        let tolerance = tolerance(self.dtype);
        Ok(Verification { error, tolerance, passed: error <= tolerance })
    }
}

/// Writes the first output's files, and counts the points of each of its classes.
fn deliver(
    network: &Network,
    scan: &Scan,
    input: &Input,
    output: &Output,
    values: &[f32],
    targets: &[Target],
) -> Result<Vec<Class>> {
    let (names, is_sparse) = (network.classes(), network.outputs()[0].kind == OutputKind::Sparse);
    ensure!(
        is_sparse || targets.is_empty(),
        "--out writes points, and the model's first output is pooled or dense"
    );
    if !is_sparse || names.is_empty() && targets.is_empty() {
        return Ok(Vec::new());
    }
    let cloud = result::points(network.device(), scan, input, output, values, names.is_empty())?;
    for Target { path, format } in targets {
        save(path, |path| format.write(path, &cloud, result::point_color))?;
    }
    let class = |(label, name): (usize, &String)| Class {
        name: name.clone(),
        color: result::color_name(label),
        points: 0,
    };
    let mut classes: Vec<_> = names.iter().enumerate().map(class).collect();
    for label in cloud.values().chunks(cloud.fields().len()).filter_map(result::label) {
        classes.get_mut(label).into_iter().for_each(|class| class.points += 1);
    }
    Ok(classes)
}
