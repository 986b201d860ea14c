//! What `sparsefold run` prints.

use std::fmt;

use serde::Serialize;
use sparsefold_net::{LayerProfile, Plan};

use crate::output::{milliseconds, table};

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
    pub milliseconds: f64,
    pub voxelize_milliseconds: f64,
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
    milliseconds: f64,
}

#[derive(Clone, Copy, Serialize)]
pub struct Verification {
    pub error: f64,
    pub tolerance: f64,
    pub passed: bool,
}

impl From<LayerProfile> for Layer {
    fn from(LayerProfile { name, kind, rows, channels, choice, time, .. }: LayerProfile) -> Self {
        let name_of = |plan: Plan| (plan.solver, plan.to_string().split_off(plan.solver.len() + 1));
        let (solver, tiling) = choice.map(|choice| name_of(choice.plan)).unzip();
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
                (report.scan.clone().unwrap_or_default(), format!("{:.3}", report.milliseconds));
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
