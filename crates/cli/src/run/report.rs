//! What `sparsefold run` prints.

use std::{fmt, fs, time::Duration};

use serde::Serialize;
use sparsefold_net::{LayerProfile, Plan};

use crate::output::{mebibytes, median, milliseconds, percentile, table};

/// What became of one scan.
#[derive(Serialize)]
pub struct Report {
    pub scan: Option<String>,
    pub device: String,
    pub device_name: String,
    pub devices: Vec<Share>,
    pub network: String,
    pub dtype: &'static str,
    pub points: u64,
    pub dropped_points: u64,
    pub withheld_points: u64,
    pub outside_points: u64,
    pub capped_points: u64,
    pub origin: [f64; 3],
    pub fields: Vec<String>,
    pub grid: Vec<u32>,
    pub tiles: usize,
    /// Why the network cannot be run in tiles.
    pub untiled: Option<String>,
    pub voxels: u64,
    pub rows: u64,
    pub channels: usize,
    pub norm: f64,
    #[serde(flatten)]
    pub latency: Latency,
    pub voxelize_milliseconds: f64,
    /// The most that tensors took on any one device, and the most that the process held in the host's memory.
    pub peak_bytes: usize,
    pub peak_host_bytes: Option<usize>,
    pub repeat: usize,
    pub layers: Vec<Layer>,
    #[serde(skip)]
    pub explain: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    pub classes: Vec<Class>,
    pub files: Vec<String>,
    pub warnings: Vec<String>,
}

/// What became of several.
#[derive(Default, Serialize)]
pub struct Summary {
    pub scans: Vec<Report>,
    pub failures: Vec<Failure>,
}

/// The work of one device.
#[derive(Serialize)]
pub struct Share {
    pub device: String,
    pub tiles: usize,
}

#[derive(Serialize)]
pub struct Failure {
    pub scan: Option<String>,
    pub error: String,
}

#[derive(Clone, Serialize)]
pub struct Class {
    pub name: String,
    pub color: String,
    pub points: u64,
}

#[derive(Serialize)]
pub struct Layer {
    name: String,
    kind: &'static str,
    rows: usize,
    channels: usize,
    solver: Option<&'static str>,
    tiling: Option<String>,
    problem: Option<String>,
    origin: Option<&'static str>,
    #[serde(flatten)]
    latency: Latency,
}

/// The median, the 99th percentile and the maximum of some passes.
#[derive(Clone, Copy, Serialize)]
pub struct Latency {
    milliseconds: f64,
    p99_milliseconds: f64,
    max_milliseconds: f64,
}

impl Latency {
    pub fn of(times: &[Duration]) -> Self {
        Self {
            milliseconds: milliseconds(median(times.into())),
            p99_milliseconds: milliseconds(percentile(times, 99)),
            max_milliseconds: milliseconds(percentile(times, 100)),
        }
    }
}

/// The process's peak of resident memory, which only Linux tells.
pub fn peak_host_bytes() -> Option<usize> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

#[derive(Clone, Copy, Serialize)]
pub struct Verification {
    pub error: f64,
    pub tolerance: f64,
    pub passed: bool,
}

impl Layer {
    pub fn new(
        &LayerProfile { ref name, kind, rows, channels, choice, .. }: &LayerProfile,
        times: &[Duration],
    ) -> Self {
        let name_of = |plan: Plan| (plan.solver, plan.to_string().split_off(plan.solver.len() + 1));
        let (solver, tiling) = choice.map(|choice| name_of(choice.plan)).unzip();
        let (problem, origin) =
            choice.map(|choice| (choice.problem.to_string(), choice.origin.name())).unzip();
        Self {
            name: name.clone(),
            kind,
            rows,
            channels,
            solver,
            tiling,
            problem,
            origin,
            latency: Latency::of(times),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, device_name, network, dtype, points, grid, voxels, rows, channels, norm, .. } =
            self;
        writeln!(f, "{network} in {dtype} on {device} ({device_name})")?;
        write!(f, "{points} points make {voxels} voxels in a grid of {grid:?}")?;
        writeln!(f, ", in {:.3} ms", self.voxelize_milliseconds)?;
        if self.tiles > 1 {
            let shares = self.devices.iter().map(|Share { device, tiles }| format!("{tiles} on {device}"));
            let shares = Vec::from_iter(shares).join(", ");
            writeln!(
                f,
                "They ran in {} tiles ({shares}); the layers below are those of the first",
                self.tiles
            )?;
        }
        if let Some(why) = &self.untiled {
            writeln!(f, "The scan is not tiled, because {why}")?;
        }
        if self.origin != [0.0; 3] {
            writeln!(f, "The network sees {:?} as its origin", self.origin)?;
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
                format!("{:.3}", layer.latency.milliseconds),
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
        let Latency { milliseconds: median, p99_milliseconds: p99, max_milliseconds: max } = self.latency;
        writeln!(f, "Time: {median:.3} ms, map building included (median of {})", self.repeat)?;
        if self.repeat > 1 {
            writeln!(f, "Slowest: {p99:.3} ms at the 99th percentile, and {max:.3} ms at most")?;
        }
        write!(f, "Peak memory: {:.1} MiB of tensors", mebibytes(self.peak_bytes))?;
        match self.peak_host_bytes {
            Some(bytes) => writeln!(f, ", and {:.1} MiB for the process on the host", mebibytes(bytes)),
            None => writeln!(f),
        }?;
        if let Some(Verification { error, tolerance, .. }) = self.verification {
            writeln!(
                f,
                "Against the CPU in f32: equal coords, and a worst error of {error:.1e} ({tolerance:.0e} allowed)"
            )?;
        }
        write!(f, "{}", classes(&self.classes))?;
        self.files.iter().try_for_each(|file| writeln!(f, "Wrote {file}"))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Report { network, dtype, device, device_name, classes: first, .. }) = self.scans.first()
        else {
            return Ok(());
        };
        writeln!(f, "{network} in {dtype} on {device} ({device_name})\n")?;
        let cells = self.scans.iter().map(|report| {
            let counts = [report.points, report.dropped_points, report.voxels, report.rows];
            let [points, dropped, voxels, rows] = counts.map(|count| count.to_string());
            let (scan, time) =
                (report.scan.clone().unwrap_or_default(), format!("{:.3}", report.latency.milliseconds));
            [scan, points, dropped, voxels, rows, time, report.files.join(", ")]
        });
        write!(f, "{}", table(["scan", ">points", ">dropped", ">voxels", ">rows", ">ms", "written"], cells))?;
        let total = |(label, class): (usize, &Class)| Class {
            points: self.scans.iter().map(|report| report.classes[label].points).sum(),
            ..class.clone()
        };
        write!(f, "{}", classes(&first.iter().enumerate().map(total).collect::<Vec<_>>()))
    }
}

/// The legend of the colours, after an empty line.
fn classes(classes: &[Class]) -> String {
    let row = |(label, Class { name, color, points }): (usize, &Class)| {
        [label.to_string(), name.escape_debug().to_string(), color.clone(), points.to_string()]
    };
    match classes {
        [] => String::new(),
        _ => format!(
            "\n{}",
            table([">label", "class", "colour", ">points"], classes.iter().enumerate().map(row))
        ),
    }
}
