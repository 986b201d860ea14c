//! The `sparsefold` command. Each subcommand has a module of its name.
//!
//! It is a library only so that the Python package can carry the command too. Nothing here is stable.

#![forbid(unsafe_code)]

mod asprs;
mod bench;
mod comparison;
mod compile;
mod completions;
mod conform;
mod db;
mod devices;
mod facts;
mod inspect;
mod operands;
mod options;
mod output;
mod progress;
mod reading;
mod replay;
mod run;
mod saving;
mod scan;
mod shapes;
mod tune;
mod workload;

use std::{
    ffi::OsString,
    io::{self, Write},
};

use clap::{CommandFactory, Parser};

/// Sparse convolution for every vendor's GPU and for the CPU
#[derive(Parser)]
#[command(name = "sparsefold", bin_name = "sparsefold", version, after_help = EXAMPLES)]
enum Command {
    Devices(devices::Arguments),
    Run(run::Arguments),
    Inspect(inspect::Arguments),
    Bench(bench::Arguments),
    Tune(tune::Arguments),
    Db(db::Arguments),
    Replay(replay::Arguments),
    Conform(conform::Arguments),
    Compile(compile::Arguments),
    Completions(completions::Arguments),
}

const EXAMPLES: &str = "\
Examples:
  sparsefold run                 A network on a simulated LiDAR sweep
  sparsefold inspect scan.pcd    What a point-cloud file holds
  sparsefold devices             What this machine can run on
  sparsefold help bench          A command's options and examples";

/// Runs a command line, which starts with the program's name, and returns its exit status. Help and mistakes in the
/// arguments end the process.
///
/// `launcher` is the program and the first arguments that start the command in another process.
pub fn main(line: Vec<OsString>, launcher: &[OsString]) -> u8 {
    let outcome = match Command::parse_from(line) {
        Command::Devices(arguments) => devices::main(&arguments, launcher),
        Command::Run(arguments) => run::main(&arguments),
        Command::Inspect(arguments) => inspect::main(&arguments),
        Command::Bench(arguments) => bench::main(&arguments),
        Command::Tune(arguments) => tune::main(&arguments),
        Command::Db(arguments) => db::main(&arguments),
        Command::Replay(arguments) => replay::main(&arguments),
        Command::Conform(arguments) => conform::main(&arguments),
        Command::Compile(arguments) => compile::main(&arguments),
        Command::Completions(arguments) => completions::main(&arguments, Command::command()),
    };
    let Err(error) = outcome else { return 0 };
    // If standard error is closed too, the status is all that is left to say it.
    let _ = writeln!(io::stderr(), "error: {error:#}");
    1
}
