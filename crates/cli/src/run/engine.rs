//! A network on each device, and the timing and checking of its passes.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use sparsefold::{DType, Device, DeviceKind, Sites};
use sparsefold_net::{Locality, Model, Network, NotLocal, Output};

use super::{
    Arguments,
    report::{Layer, Verification},
};
use crate::{
    comparison::{download, norm, tolerance, worst_error},
    output::median,
    scan::{Input, Scan, copy_coords},
};

pub struct Engine<'a> {
    arguments: &'a Arguments,
    /// The values of the points that it was made for.
    pub channels: usize,
    pub locality: Result<Locality, NotLocal>,
    /// One for each device.
    pub networks: Vec<Network>,
    /// The same in `f32` on the CPU, for `--verify`.
    reference: Option<Network>,
    is_warm: AtomicBool,
}

/// What is measured of one tile, or of several together.
#[derive(Default)]
pub struct Measures {
    pub voxelizing: Duration,
    /// The time of each pass.
    pub running: Vec<Duration>,
    /// The rows of the first output, and the sum of their values' squares.
    pub rows: u64,
    pub squares: f64,
    pub layers: Vec<Layer>,
    pub verification: Option<Verification>,
}

impl Measures {
    pub fn add(&mut self, other: Self) {
        self.voxelizing += other.voxelizing;
        self.running.resize(other.running.len(), Duration::ZERO);
        self.running.iter_mut().zip(other.running).for_each(|(sum, time)| *sum += time);
        self.rows += other.rows;
        self.squares += other.squares;
        self.layers.extend(other.layers);
        let both = self.verification.into_iter().chain(other.verification);
        self.verification = both.max_by(|a, b| b.passed.cmp(&a.passed).then(a.error.total_cmp(&b.error)));
    }
}

/// Makes a network's input on a device, in a type.
pub type Prepare<'a> = dyn Fn(&Device, DType) -> Result<Input> + 'a;

/// A pass's input, its first output, and that one's values.
pub struct Finished {
    pub input: Input,
    pub output: Output,
    pub values: Vec<f32>,
    pub measures: Measures,
}

struct Pass {
    input: Input,
    outputs: Vec<Output>,
    times: (Duration, Duration),
}

impl<'a> Engine<'a> {
    pub fn new(
        arguments: &'a Arguments,
        model: &Model,
        scan: &Scan,
        devices: &[Device],
        dtype: DType,
    ) -> Result<Self> {
        let networks = devices.iter().map(|device| Ok(Network::new(device, model, dtype)?));
        let reference =
            || anyhow::Ok(Network::new(&arguments.workload.device.open_cpu()?, model, DType::F32)?);
        Ok(Self {
            arguments,
            channels: scan.channels(),
            locality: model.locality(),
            networks: networks.collect::<Result<_>>()?,
            reference: arguments.verify.then(reference).transpose()?,
            is_warm: false.into(),
        })
    }

    /// Runs the first network, unless it has run. That compiles kernels and fills the memory pool.
    pub fn warm_up(&self, prepare: &Prepare<'_>) -> Result<()> {
        let network = &self.networks[0];
        // A GPU records the second pass, to replay it in later ones.
        let passes = if network.device().info().kind == DeviceKind::Gpu { 2 } else { 1 };
        let passes = if self.is_warm.swap(true, Ordering::Relaxed) { 0 } else { passes };
        (0..passes).try_for_each(|_| self.pass(network, prepare).map(drop))
    }

    /// Times and checks a network on one input. Only `own_rows` of the output count, if the rest are a margin.
    pub fn run(
        &self,
        network: &Network,
        prepare: &Prepare<'_>,
        own_rows: Option<usize>,
        is_first: bool,
    ) -> Result<Finished> {
        let (arguments, device) = (self.arguments, network.device());
        let mut times = Vec::new();
        for _ in 1..arguments.repeat.get() {
            times.push(self.pass(network, prepare)?.times);
        }
        let Pass { input, mut outputs, times: last } = self.pass(network, prepare)?;
        let (voxelizing, running) = times.into_iter().chain([last]).unzip();
        let first = &outputs[0];
        let values = match own_rows {
            Some(rows) => download(device, &first.features.first_rows(rows))?,
            None => download(device, &first.features)?,
        };
        let norm = norm(&values);
        ensure!(
            norm.is_finite(),
            "the network's output overflows {}; use a wider --dtype, or keep its input small with --origin and --fields",
            network.dtype()
        );

        let is_shown = arguments.workload.scans.len() < 2 || arguments.explain || arguments.profile;
        let layers = if is_first && is_shown { self.profile(network, &input)? } else { Vec::new() };
        let verification =
            self.reference.as_ref().map(|reference| verify(network, &outputs, reference, prepare));
        let measures = Measures {
            voxelizing: median(voxelizing),
            running,
            rows: own_rows.unwrap_or(first.sites.rows()) as u64,
            squares: norm * norm,
            layers,
            verification: verification.transpose()?,
        };
        Ok(Finished { input, output: outputs.swap_remove(0), values, measures })
    }

    /// Times each layer, in one pass or with `--profile` in as many as the network was timed.
    fn profile(&self, network: &Network, input: &Input) -> Result<Vec<Layer>> {
        let pass = |_| {
            let sites = Sites::new(copy_coords(network.device(), &input.sites)?, *input.sites.grid())?;
            network.profile(&sites, &input.features)
        };
        let passes = if self.arguments.profile { self.arguments.repeat.get() } else { 1 };
        let passes = (0..passes).map(pass).collect::<Result<Vec<_>, _>>()?;
        let times = |layer: usize| Vec::from_iter(passes.iter().map(|pass| pass[layer].time));
        Ok(passes[0].iter().enumerate().map(|(number, layer)| Layer::new(layer, &times(number))).collect())
    }

    fn pass(&self, network: &Network, prepare: &Prepare<'_>) -> Result<Pass> {
        let (device, start) = (network.device(), Instant::now());
        let input = prepare(device, network.dtype())?;
        device.synchronize()?;
        let voxelizing = start.elapsed();
        let outputs =
            network.run(&input.sites, &input.features).map_err(|error| self.explain(error, &input))?;
        device.synchronize()?;
        Ok(Pass { input, outputs, times: (voxelizing, start.elapsed() - voxelizing) })
    }

    /// Says which options made an input that the network refuses.
    fn explain(&self, error: sparsefold::Error, input: &Input) -> anyhow::Error {
        let (network, shape, rows) =
            (self.arguments.workload.name(), input.sites.grid().shape(), input.sites.rows());
        let context = match &error {
            sparsefold::Error::Invalid(message) if message.contains("grid") => {
                format!("{network} cannot run on the grid {shape:?} that --voxel-size and --range give")
            }
            sparsefold::Error::OutOfMemory { .. } if self.locality.is_ok() => {
                format!("{rows} voxels do not fit at once; lower --tile-voxels")
            }
            _ => return error.into(),
        };
        anyhow::Error::new(error).context(context)
    }
}

/// Compares every output with the reference's, whose input is made on its own device.
fn verify(
    network: &Network,
    outputs: &[Output],
    reference: &Network,
    prepare: &Prepare<'_>,
) -> Result<Verification> {
    let (device, cpu) = (network.device(), reference.device());
    let input = prepare(cpu, DType::F32)?;
    let expected = reference.run(&input.sites, &input.features).context("could not verify")?;
    let mut error = 0f64;
    for (output, expected) in outputs.iter().zip(expected) {
        let (rows, expected_rows) = (output.sites.rows(), expected.sites.rows());
        ensure!(rows == expected_rows, "the output has {rows} rows, and the CPU's has {expected_rows}");
        let coords = device.download::<i32>(output.sites.coords())?;
        let (expected_coords, width) =
            (cpu.download::<i32>(expected.sites.coords())?, output.sites.coords().columns());
        for (row, (site, expected)) in coords.chunks(width).zip(expected_coords.chunks(width)).enumerate() {
            ensure!(site == expected, "output row {row} is at {site:?}, and the CPU's is at {expected:?}");
        }
        let (values, expected) = (download(device, &output.features)?, download(cpu, &expected.features)?);
        error = error.max(worst_error(&values, &expected, output.features.columns()));
    }
    let tolerance = tolerance(network.dtype());
    Ok(Verification { error, tolerance, passed: error <= tolerance })
}
