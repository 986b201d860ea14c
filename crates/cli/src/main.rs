//! The `sparsefold` command as a program of its own.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    let launcher = Vec::from_iter(env::current_exe().map(Into::into));
    sparsefold_cli::main(env::args_os().collect(), &launcher).into()
}
