//! The options that say what a point-cloud file cannot say for itself.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use sparsefold_io::{Cause, PointCloud, Reader, Scalar};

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
}

fn parse_mark(text: &str) -> Result<char> {
    text.parse().ok().filter(|mark| ['.', ','].contains(mark)).context("use --decimal . or --decimal ,")
}

impl FileOptions {
    pub fn read(&self, path: &Path) -> Result<PointCloud> {
        let mut reader = Reader::default();
        (reader.columns, reader.scalar, reader.decimal) = (self.columns, self.value_type, self.decimal);
        reader.read(path).map_err(|error| match error.cause {
            Cause::Layout(_) => anyhow!("{error}; state its layout with --columns and --value-type"),
            Cause::Decimal(_) => anyhow!("{error}; state it with --decimal . or --decimal ,"),
            _ => error.into(),
        })
    }
}
