//! Compiling for an Intel GPU that need not be present, with Intel's `ocloc`.

use std::{fs, io, process::Command};

use sparsefold_core::{BackendKind, Error, Result, invalid};
use sparsefold_gpu::{Binary, Compiler, Target, Usage};

use crate::{compile::Options, report, solvers::SubGroups};

/// Each family's name, and the sub-slices and narrowest sub-groups of a typical card.
const FAMILIES: [(&str, u32, u32); 3] = [("dg2", 32, 8), ("pvc", 64, 16), ("bmg", 20, 16)];

/// The `ocloc` on the search path, aimed at one family.
pub struct Ocloc {
    target: Target,
    options: Options,
    fingerprint: String,
}

impl Ocloc {
    /// A compiler for `dg2`, `pvc` or `bmg`.
    pub fn offline(architecture: &str) -> Result<Self> {
        let &(_, compute_units, lanes) =
            FAMILIES.iter().find(|(name, ..)| *name == architecture).ok_or_else(|| {
                invalid!(
                    "{architecture:?} is not an Intel target; use {}",
                    FAMILIES.map(|(name, ..)| name).join(", ")
                )
            })?;
        let (is_known, _) = run(Command::new("ocloc").args(["ids", architecture]))?;
        if !is_known {
            return Err(BackendKind::OpenCl
                .unavailable(format!("this ocloc does not know {architecture}; install a newer one")));
        }
        let (_, version) = run(Command::new("ocloc").arg("--version"))?;
        let solvers = SubGroups { lanes, have_xmx: true, have_block_loads: lanes == 16 }.solvers();
        let options =
            Options { rounds_division: true, xe_lanes: Some(lanes), is_llvmpipe: false, line_info: None };
        Ok(Self {
            options,
            target: Target::new(architecture, compute_units, 64 << 10).with_solvers(solvers),
            fingerprint: format!("ocloc {} {architecture} {}", version.trim(), options.text("")),
        })
    }
}

/// Whether the command succeeded, and all that it printed.
fn run(command: &mut Command) -> Result<(bool, String)> {
    let output = command.output().map_err(|error| {
        BackendKind::OpenCl
            .unavailable(format!("ocloc does not start ({error}); install intel-ocloc and put it on PATH"))
    })?;
    Ok((output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()))
}

impl Compiler for Ocloc {
    fn target(&self) -> &Target {
        &self.target
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn prelude(&self) -> &str {
        sparsefold_kernels_cl::PRELUDE
    }

    fn compile(&self, name: &str, text: &str) -> Result<Binary> {
        let architecture = &self.target.architecture;
        let failure =
            |log| Error::Compile { program: name.to_owned(), architecture: architecture.clone(), log };
        let no_file = |error: io::Error| failure(format!("a temporary file for ocloc: {error}"));
        let folder = tempfile::tempdir().map_err(no_file)?;
        fs::write(folder.path().join("kernel.cl"), text).map_err(no_file)?;
        let (succeeded, log) = run(Command::new("ocloc")
            .current_dir(&folder)
            .args(["compile", "-file", "kernel.cl", "-output", "kernel", "-output_no_suffix", "-exclude_ir"])
            .args(["-device", architecture, "-options", &self.options.text(name)]))?;
        if !succeeded {
            return Err(failure(log));
        }
        let code = fs::read(folder.path().join("kernel.bin")).map_err(no_file)?;
        Ok(Binary::new(code, log))
    }

    fn usage(&self, binary: &Binary) -> Result<Vec<Usage>> {
        report::usage(&binary.code)
    }
}
