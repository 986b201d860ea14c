//! `sparsefold db`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use sparsefold_core::Config;
use sparsefold_tune::{Database, Record, table_text};

use crate::output::{self, table};

/// Show, move or delete the plans that searches have saved
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show the records
    List,
    /// Print one JSON record a line
    Export {
        /// Print a table instead, as SPARSEFOLD_TABLE takes it
        #[arg(long)]
        table: bool,
    },
    /// Add the records that `export` printed: all of them, or none if one is bad
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Delete every record
    Clear,
}

const EXAMPLES: &str = "\
Examples:
  sparsefold db list
  sparsefold db export > records.jsonl
  sparsefold db import records.jsonl
  sparsefold db export --table > site.txt";

pub fn main(arguments: &Arguments) -> Result<()> {
    let folder = Config::get()?.cache_dir.as_deref();
    let database = Database::in_folder(folder.context("there is no cache folder; set SPARSEFOLD_CACHE_DIR")?);
    let path = database.path().display();
    output::write(&match &arguments.action {
        Action::List => {
            let records = database.records()?;
            let heading = format!("{} records in {path}\n", records.len());
            if records.is_empty() { heading } else { heading + "\n" + &list(records) }
        }
        Action::Export { table: true } => table_text(&database.records()?),
        Action::Export { table: false } => {
            let line = |record| Ok(serde_json::to_string(record)? + "\n");
            database.records()?.iter().map(line).collect::<Result<_>>()?
        }
        Action::Import { file } => {
            let records = read(file).with_context(|| format!("could not import {}", file.display()))?;
            database.save(&records)?;
            format!("Imported {} records into {path}\n", records.len())
        }
        Action::Clear => format!("Deleted {} records from {path}\n", database.clear()?),
    })
}

fn list(records: Vec<Record>) -> String {
    let rows = records.into_iter().map(|record| {
        let device = format!("{}/{}/{}", record.backend, record.architecture, record.compute_units);
        let (workspace, time) = (record.workspace.to_string(), format!("{:.1}", record.microseconds));
        [device, record.compiler, record.problem, record.plan, workspace, time]
    });
    table(["device", "compiler", "problem", "plan", ">workspace", ">us"], rows)
}

fn read(file: &Path) -> Result<Vec<Record>> {
    let text =
        if file == Path::new("-") { io::read_to_string(io::stdin()) } else { fs::read_to_string(file) }?;
    let parse = |line| -> Result<Record> {
        let record: Record = serde_json::from_str(line)?;
        record.validate()?;
        Ok(record)
    };
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    lines.map(|(number, line)| parse(line).with_context(|| format!("line {number}"))).collect()
}
