//! `sparsefold completions`.

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

use crate::output;

/// Print a script that completes sparsefold's commands and options in a shell
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The shell that will read it
    shell: Shell,
}

const EXAMPLES: &str = "\
Examples:
  source <(sparsefold completions bash)
  sparsefold completions zsh > ~/.zfunc/_sparsefold
  sparsefold completions fish > ~/.config/fish/completions/sparsefold.fish";

pub fn main(arguments: &Arguments, mut command: Command) -> Result<()> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "sparsefold", &mut script);
    output::write(&String::from_utf8(script)?)
}
