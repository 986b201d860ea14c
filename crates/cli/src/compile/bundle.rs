//! `sparsefold compile --model`: every kernel that one model can need.
//!
//! The network runs on a GPU that is not there, at every size and in every way that a real one may run it. Which
//! programs a run loads depends on its rows only through their power of two.

use std::{
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;
use sparsefold::{
    BackendKind, DType, Device, Error, Form, Grid, KernelBundle, Pass, Pipeline, Plan, Scan, Sites,
};
use sparsefold_core::{FieldKind, MAX_ROWS, PointField, PointLayout, Problem};
use sparsefold_gpu::{Absent, BundleSubject, Compiler};
use sparsefold_io::write_atomically;
use sparsefold_net::{Model, Network};

use crate::{output::mebibytes, progress::Progress, saving::save};

#[derive(Serialize)]
pub struct Report {
    target: String,
    compiler: String,
    compute_units: u32,
    dtype: &'static str,
    programs: usize,
    bytes: usize,
    file: PathBuf,
}

/// A card to compile for.
pub struct Card<'a> {
    pub backend: BackendKind,
    pub compiler: &'a dyn Compiler,
    pub compute_units: u32,
}

pub fn write(card: &Card<'_>, path: &Path, dtype: Option<DType>, file: &Path) -> Result<Report> {
    let (model, absent) = (Model::load(path)?, Absent::new(card.backend, card.compiler, card.compute_units));
    let dtype = dtype.unwrap_or(model.dtype());
    let plans = rehearse(&absent, &model, dtype)?;

    let (programs, progress) = (absent.programs(), Progress::new());
    progress.start("compiling", Some(programs.len() as u64));
    let compile = |(text, name): (String, String)| {
        let binary = card.compiler.compile(&name, &text)?;
        progress.advance(1);
        Ok((text, binary.code))
    };
    let programs = programs.into_par_iter().map(compile).collect::<Result<Vec<_>>>()?;

    let name = path.file_name().unwrap_or_default().to_string_lossy().into();
    let (subject, count) = (BundleSubject { name, checksum: model.checksum(), dtype }, programs.len());
    let bytes = KernelBundle::new(subject, card.backend.name(), absent.target(), plans, programs).to_bytes();
    save(file, |file| write_atomically(file, |file| file.write_all(&bytes)))?;
    Ok(Report {
        target: absent.target().architecture.clone(),
        compiler: card.compiler.fingerprint().into(),
        compute_units: absent.target().compute_units,
        dtype: dtype.name(),
        programs: count,
        bytes: bytes.len(),
        file: file.into(),
    })
}

/// Has the absent GPU ask for every program, and returns each problem's plan.
fn rehearse(absent: &Absent, model: &Model, dtype: DType) -> Result<HashMap<Problem, Plan>> {
    /// Past so many rows, a refusal is taken to be one of a GPU's limits, which real scans would meet too.
    const SURELY_ALLOWED: usize = 1 << 16;
    let device = Device::absent(absent.clone())?;
    let network = Arc::new(Network::new(&device, model, dtype)?);
    // No program depends on the grid's size. This one has as many cells as a bitmap may.
    let grid = match model.voxelization() {
        Some(voxelization) => *voxelization.grid(),
        None => Grid::new(1, &vec![1 << (30 / model.axes()); model.axes()])?,
    };
    let input = |rows: usize| {
        absent.set_rows(rows as u32);
        let sites = Sites::new(device.zeros(DType::I32, &[rows, 1 + grid.axes()])?, grid)?;
        Ok::<_, Error>((sites, device.zeros(dtype, &[rows, model.channels()])?))
    };

    let mut plans = HashMap::new();
    for rows in (0..=MAX_ROWS.ilog2()).map(|power| 1 << power) {
        let visited = input(rows).and_then(|(sites, features)| {
            network.visit(&sites, &features, |step| {
                let choice = device.choice(Pass::Forward, step.rulebook, &step.layer)?;
                plans.insert(choice.problem, choice.plan);
                Ok(())
            })
        });
        match visited {
            Err(Error::Invalid(_)) if rows > SURELY_ALLOWED => break,
            visited => visited.with_context(|| {
                format!("the model cannot run on {rows} voxels in the grid {:?}", grid.shape())
            })?,
        };
    }
    // Maps are built in two ways each. A second run is recorded, and copies its input and results.
    for way in [false, true] {
        let device =
            device.with_policy(|policy| (policy.sort_rows, policy.direct_table) = (Some(way), Some(way)));
        for _ in 0..2 {
            let (sites, features) = input(2)?;
            network.run_in(device.context(), &sites, &features)?;
        }
    }
    for &from in DType::FLOATS {
        let tensor = device.zeros(from, &[1])?;
        DType::FLOATS.iter().try_for_each(|&to| device.cast(&tensor, to).map(drop))?;
    }
    if let Some(voxelization) = model.voxelization() {
        let layout = PointLayout::new(
            4,
            vec![PointField { offset: 0, size: 4, kind: FieldKind::Float }; voxelization.columns()],
        )?;
        voxelization
            .voxelize(&device, &device.unpack_points(&device.zeros(DType::I8, &[2, 4])?, &layout)?)?;
    }
    // A network that cannot be a pipeline needs none of its kernels.
    if let Ok(blueprint) = network.blueprint(Form::Voxels { grid, dtype, channels: model.channels() }, 2) {
        let (sites, features) = input(2)?;
        Pipeline::new(&device, blueprint, Scan::Voxels([sites.coords(), &features]))?;
    }
    Ok(plans)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { target, compute_units, dtype, programs, bytes, file, .. } = self;
        let (size, file) = (mebibytes(*bytes), file.display());
        writeln!(
            f,
            "Wrote {file}: {programs} programs in {size:.1} MiB, for {dtype} on {target} with {compute_units} compute units"
        )
    }
}
