//! `sparsefold db`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use encoding_rs_io::DecodeReaderBytesBuilder;
use sparsefold_core::Config;
use sparsefold_tune::{AlgorithmRecord, Database, Entry, Record, table_text};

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
            let (records, algorithms) = (database.records()?, database.algorithms()?);
            let heading = format!("{} records in {path}\n", records.len() + algorithms.len());
            let plans = (!records.is_empty()).then(|| list(records));
            let algorithms = (!algorithms.is_empty()).then(|| list_algorithms(algorithms));
            Vec::from_iter([heading].into_iter().chain(plans).chain(algorithms)).join("\n")
        }
        Action::Export { table: true } => table_text(&database.records()?),
        Action::Export { table: false } => {
            let (plans, algorithms) = (database.records()?.into_iter(), database.algorithms()?.into_iter());
            let entries = plans.map(Entry::Plan).chain(algorithms.map(Entry::Algorithm));
            entries.map(|entry| Ok(serde_json::to_string(&entry)? + "\n")).collect::<Result<_>>()?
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

fn list_algorithms(records: Vec<AlgorithmRecord>) -> String {
    let rows = records.into_iter().map(|record| {
        let AlgorithmRecord { algorithm, tile, stages, split_k, reduction, swizzle, workspace, .. } = record;
        let device = format!("{}/{}/{}", record.backend, record.architecture, record.compute_units);
        let settings = format!("{algorithm}: tile {tile}, stages {stages}, split {split_k}, reduction {reduction}, swizzle {swizzle}");
        [device, record.library, record.product, settings, workspace.to_string(), format!("{:.1}", record.microseconds)]
    });
    table(["device", "library", "product", "algorithm", ">workspace", ">us"], rows)
}

fn read(file: &Path) -> Result<Vec<Entry>> {
    let source: Box<dyn Read> =
        if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    // PowerShell redirects output as UTF-16, with a byte-order mark.
    let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(source);
    let (mut text, mut entries) = (BufReader::new(text), Vec::new());
    for number in 1.. {
        // No record is nearly this long, so the start of a longer line is enough to refuse it.
        let mut line = String::new();
        if text.by_ref().take(1 << 20).read_line(&mut line)? == 0 {
            break;
        }
        if !line.trim().is_empty() {
            let remedy = || format!("line {number} is not a record as `sparsefold db export` prints one");
            entries.push(Entry::from_json(&line).with_context(remedy)?);
        }
    }
    Ok(entries)
}
