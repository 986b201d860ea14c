//! `sparsefold inspect`.

use std::{fmt, path::PathBuf};

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::{
    output::{self, table},
    reading::FileOptions,
};

/// Read a point-cloud file, and show its points' number, bounds and fields
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A PLY, PCD, LAS, LAZ, .npy, OBJ or raw .bin file, or a table of text
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: FileOptions,
}

const EXAMPLES: &str = "\
Examples:
  sparsefold inspect survey.laz
  sparsefold inspect points.csv --json
  sparsefold inspect sweeps.bin --columns 5 --value-type f16";

#[derive(Serialize)]
struct Report {
    points: usize,
    finite_points: usize,
    min: Option<[f64; 3]>,
    max: Option<[f64; 3]>,
    fields: Vec<String>,
}

const AXES: [&str; 3] = ["x", "y", "z"];

pub fn main(arguments: &Arguments) -> Result<()> {
    let cloud = arguments.options.read(&arguments.file)?;
    let (min, max) = cloud.bounds().map(|[min, max]| (min, max)).unzip();
    let fields = AXES.map(String::from).into_iter().chain(cloud.fields().iter().cloned()).collect();
    let report =
        Report { points: cloud.len() + cloud.dropped(), finite_points: cloud.len(), min, max, fields };
    output::print(&report, arguments.json)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} points, of which {} are finite", self.points, self.finite_points)?;
        writeln!(f, "Fields: {}", self.fields.join(", "))?;
        let Some((min, max)) = self.min.zip(self.max) else { return Ok(()) };
        let row = |axis: usize| [AXES[axis].into(), format!("{:.4}", min[axis]), format!("{:.4}", max[axis])];
        write!(f, "\n{}", table(["axis", ">min", ">max"], (0..3).map(row)))
    }
}
