//! The options that say what a point-cloud file cannot say for itself.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use sparsefold_io::{Axes, Cause, OpenOptions, PointFile, Scalar, Unit};

#[derive(Args)]
pub struct FileOptions {
    /// The values of each point of a raw .bin file [default: 4, or 5 for .pcd.bin]
    #[arg(long, value_name = "N", help_heading = "Files")]
    columns: Option<usize>,
    /// The type of those values: f16, f32, f64, i16 and so on [default: f32]
    #[arg(long, value_name = "TYPE", help_heading = "Files")]
    value_type: Option<Scalar>,
    /// The decimal mark of a table of text: '.' or ',' [default: the one that its numbers show]
    #[arg(long, value_name = "MARK", value_parser = parse_mark, help_heading = "Files")]
    decimal: Option<char>,
    /// The columns of x, y and z, as three names or numbers from 1 [default: those with the usual names]
    #[arg(long, value_name = "X,Y,Z", help_heading = "Files")]
    xyz: Option<Axes>,
    /// The unit of the positions, or those of x and y and of z: m, cm, mm, ft, us-ft and so on [default: the
    /// file's, or else m]
    #[arg(long, value_name = "UNIT[,UNIT]", value_delimiter = ',', help_heading = "Files")]
    units: Vec<Unit>,
}

fn parse_mark(text: &str) -> Result<char> {
    text.parse().ok().filter(|mark| ['.', ','].contains(mark)).context("use --decimal . or --decimal ,")
}

impl FileOptions {
    pub fn open(&self, path: &Path) -> Result<PointFile<'static>> {
        let mut options = OpenOptions::default();
        let reader = &mut options.reader;
        (reader.columns, reader.scalar, reader.decimal) = (self.columns, self.value_type, self.decimal);
        options.axes = self.xyz.clone();
        options.units = match self.units[..] {
            [] => None,
            [unit] => Some([unit; 3]),
            [level, height] => Some([level, level, height]),
            _ => bail!("--units has {} values; give one, or that of x and y and that of z", self.units.len()),
        };
        options.open(path).map_err(|error| with_remedy(error.into()))
    }
}

/// Adds the option that settles a reader's doubt.
pub fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref().map(|error: &sparsefold_io::Error| &error.cause) {
        Some(Cause::Layout(_)) => anyhow!("{error}; state its layout with --columns and --value-type"),
        Some(Cause::Decimal(_)) => anyhow!("{error}; state it with --decimal . or --decimal ,"),
        Some(Cause::Axes(_)) => {
            anyhow!("{error}; name or number the columns of x, y and z, as in --xyz 2,3,4")
        }
        _ => error,
    }
}
