//! `sparsefold inspect`.

mod cloud;
mod model;

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::{output, reading::FileOptions};

/// Show what a point-cloud file or a model holds
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A PLY, PCD, LAS, LAZ, E57, PTX, .npy, OBJ or raw .bin file, a table of text, or a .safetensors model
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
  sparsefold inspect sweeps.bin --columns 5 --value-type f16
  sparsefold inspect street.safetensors";

pub fn main(Arguments { file, json, options }: &Arguments) -> Result<()> {
    if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("safetensors")) {
        output::print(&model::report(file)?, *json)
    } else {
        output::print(&cloud::report(&options.open(file)?)?, *json)
    }
}
