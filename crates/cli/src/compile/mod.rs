//! `sparsefold compile`.

mod bundle;

use std::{
    fmt, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use rayon::prelude::*;
use serde::Serialize;
use sparsefold::{BackendKind, DType};
use sparsefold_gpu::{Compiler, Entry, catalog};
use sparsefold_io::write_atomically;

use crate::{
    output::{self, table},
    saving::save,
};

/// Build a GPU's kernels with no such card present: a model's into one bundle, or a sample of all for inspection
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// An NVIDIA (sm_89), AMD (gfx942) or Intel (dg2, pvc, bmg) architecture
    #[arg(long, value_name = "ARCHITECTURE")]
    target: String,
    /// Build every kernel that this model can need, so that it runs with no compiler
    #[arg(long, value_name = "FILE", requires = "out", conflicts_with = "only")]
    model: Option<PathBuf>,
    /// The type in which that model will run [default: its own]
    #[arg(long, requires = "model")]
    dtype: Option<DType>,
    /// The card's multiprocessors, for which plans are chosen. Any card of the architecture can run them [default: 132 for sm_90, or else 100]
    #[arg(long, value_name = "N", requires = "model", value_parser = value_parser!(u32).range(1..=1 << 16))]
    compute_units: Option<u32>,
    /// Write the model's bundle to this file, or else the binaries to this folder
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// Build only the programs whose names or plans contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  sparsefold compile --model street.safetensors --target sm_87 --compute-units 16 --out street.kernels
  sparsefold compile --target sm_89
  sparsefold compile --target gfx942 --only mfma --out kernels
  sparsefold compile --target bmg --json";

#[derive(Serialize)]
struct Report {
    target: String,
    compiler: String,
    kernels: Vec<Kernel>,
}

#[derive(Serialize)]
struct Kernel {
    program: &'static str,
    kernel: String,
    /// The program's name and all its macros.
    parameters: String,
    plan: Option<String>,
    file: Option<PathBuf>,
    registers: u32,
    spilled_bytes: u32,
    matrix_instructions: bool,
}

/// The target's compiler, and the extension of its binaries.
fn compiler_for(target: &str) -> Result<(Box<dyn Compiler>, &'static str)> {
    match target {
        #[cfg(feature = "cuda")]
        _ if target.starts_with("sm_") => {
            Ok((Box::new(sparsefold_cuda::CudaCompiler::offline(target)?), "cubin"))
        }
        #[cfg(feature = "hip")]
        _ if target.starts_with("gfx") => {
            Ok((Box::new(sparsefold_hip::HipCompiler::offline(target)?), "hsaco"))
        }
        #[cfg(feature = "opencl")]
        "dg2" | "pvc" | "bmg" => Ok((Box::new(sparsefold_opencl::Ocloc::offline(target)?), "zebin")),
        _ => bail!(
            "{target:?} is not a target of this build; use sm_N (feature cuda), gfxN (hip), or dg2, pvc or bmg (opencl)"
        ),
    }
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let Arguments { target, model, dtype, compute_units, out, only, json } = arguments;
    if let Some((model, file)) = model.as_ref().zip(out.as_ref()) {
        const H100_UNITS: u32 = 132;
        let backend = match target {
            _ if target.starts_with("sm_") => BackendKind::Cuda,
            _ if target.starts_with("gfx") => BackendKind::Hip,
            _ => bail!(
                "a bundle is for sm_N or gfxN, and not {target:?}; an OpenCL driver has its own compiler"
            ),
        };
        let compiler = &*compiler_for(target)?.0;
        let usual = if compiler.target().architecture == "sm_90" {
            H100_UNITS
        } else {
            compiler.target().compute_units
        };
        let card = bundle::Card { backend, compiler, compute_units: compute_units.unwrap_or(usual) };
        return output::print(&bundle::write(&card, model, *dtype, file)?, *json);
    }
    let (compiler, extension) = compiler_for(target)?;
    let only = only.as_deref().unwrap_or_default();
    let mut entries: Vec<_> = catalog(compiler.target())?.into_iter().enumerate().collect();
    entries.retain(|(_, entry)| {
        entry.program.name().contains(only) || entry.plan.is_some_and(|plan| plan.to_string().contains(only))
    });
    if entries.is_empty() {
        bail!("no program for {target} has {only:?} in its name; leave out --only to see them all");
    }
    if let Some(folder) = out {
        fs::create_dir_all(folder).with_context(|| format!("could not create {}", folder.display()))?;
    }
    let built = entries.par_iter().map(|(number, entry)| {
        let file = out
            .as_ref()
            .map(|folder| folder.join(format!("{number:02}-{}.{extension}", entry.program.name())));
        build(&*compiler, entry, file.as_deref())
    });
    let kernels = built.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    output::print(&Report { target: target.clone(), compiler: compiler.fingerprint().into(), kernels }, *json)
}

fn build(
    compiler: &dyn Compiler,
    Entry { program, plan }: &Entry,
    file: Option<&Path>,
) -> Result<Vec<Kernel>> {
    let binary = program.compile(compiler)?;
    if let Some(file) = file {
        save(file, |file| write_atomically(file, |file| file.write_all(&binary.code)))?;
    }
    let kernels = compiler.usage(&binary)?.into_iter().map(|usage| Kernel {
        program: program.name(),
        kernel: usage.kernel,
        parameters: program.to_string(),
        plan: plan.map(|plan| plan.to_string()),
        file: file.map(Path::to_owned),
        registers: usage.registers,
        spilled_bytes: usage.spilled_bytes,
        matrix_instructions: usage.matrix_instructions,
    });
    Ok(kernels.collect())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.kernels.iter().map(|kernel| {
            [
                kernel.plan.clone().unwrap_or_else(|| kernel.program.into()),
                kernel.kernel.clone(),
                kernel.registers.to_string(),
                kernel.spilled_bytes.to_string(),
                if kernel.matrix_instructions { "yes" } else { "no" }.into(),
            ]
        });
        f.write_str(&table(
            ["program", "kernel", ">registers", ">spilled bytes", "matrix instructions"],
            rows,
        ))?;
        let count = |test: fn(&Kernel) -> bool| self.kernels.iter().filter(|kernel| test(kernel)).count();
        let (matrix, spilling) =
            (count(|kernel| kernel.matrix_instructions), count(|kernel| kernel.spilled_bytes > 0));
        let (all, target) = (self.kernels.len(), &self.target);
        writeln!(f, "\n{all} kernels for {target}: {matrix} use matrix instructions, and {spilling} spill")
    }
}
