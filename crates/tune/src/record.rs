//! The result of one search, as it is stored and exchanged.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sparsefold_core::{BackendKind, DeviceInfo, Gemm, Problem, Result, invalid, require};

use crate::Algorithm;

/// The fastest plan for a problem on a class of devices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// The backend's name.
    pub backend: String,
    /// The device's instruction set.
    pub architecture: String,
    /// Its multiprocessors, compute units or hardware threads.
    pub compute_units: u32,
    /// The run-time compiler's version, or nothing.
    pub compiler: String,
    /// A hash of the plans that competed and of their kernels' text.
    pub revision: String,
    /// The problem's key.
    pub problem: String,
    /// The winner's name, which has its solver, tiling, stages, and any split-K or sorting.
    pub plan: String,
    /// The bytes of workspace that the winner took.
    pub workspace: u64,
    /// The winner's time.
    pub microseconds: f64,
}

/// How a BLAS library computes a product, in that library's own numbers. Those that it lacks are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// The algorithm.
    pub algorithm: u32,
    /// Its tile.
    pub tile: u32,
    /// Its stages.
    pub stages: u32,
    /// The parts of a sum.
    pub split_k: u32,
    /// How those are added up.
    pub reduction: u32,
    /// The order of the tiles.
    pub swizzle: u32,
    /// Whatever else tells two algorithms apart.
    pub options: i64,
}

/// A library's fastest algorithm for a product on a class of devices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AlgorithmRecord {
    /// The backend's name.
    pub backend: String,
    /// The device's instruction set.
    pub architecture: String,
    /// Its multiprocessors or compute units.
    pub compute_units: u32,
    /// The library's name and version.
    pub library: String,
    /// The key of the [`Gemm`].
    pub product: String,
    /// See [`Settings::algorithm`].
    pub algorithm: u32,
    /// See [`Settings::tile`].
    pub tile: u32,
    /// See [`Settings::stages`].
    pub stages: u32,
    /// See [`Settings::split_k`].
    pub split_k: u32,
    /// See [`Settings::reduction`].
    pub reduction: u32,
    /// See [`Settings::swizzle`].
    pub swizzle: u32,
    /// See [`Settings::options`].
    pub options: i64,
    /// The bytes of workspace that the algorithm takes.
    pub workspace: u64,
    /// Its time.
    pub microseconds: f64,
}

impl AlgorithmRecord {
    pub(crate) fn new(
        device: &DeviceInfo,
        library: &str,
        gemm: &Gemm,
        winner: &Algorithm,
        time: Duration,
    ) -> Self {
        let Settings { algorithm, tile, stages, split_k, reduction, swizzle, options } = winner.settings;
        Self {
            backend: device.selector.backend.name().into(),
            architecture: device.architecture.clone(),
            compute_units: device.compute_units,
            library: library.into(),
            product: gemm.to_string(),
            algorithm,
            tile,
            stages,
            split_k,
            reduction,
            swizzle,
            options,
            workspace: winner.workspace as u64,
            microseconds: microseconds(time),
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        let Self { algorithm, tile, stages, split_k, reduction, swizzle, options, .. } = *self;
        Settings { algorithm, tile, stages, split_k, reduction, swizzle, options }
    }
}

pub(crate) fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// A record of either kind.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Entry {
    /// That of a problem's plan.
    Plan(Record),
    /// That of a product's algorithm.
    Algorithm(AlgorithmRecord),
}

impl Entry {
    /// Reads and checks a JSON object that comes from outside. Its backend, problem and plan may have any case.
    pub fn from_json(text: &str) -> Result<Self> {
        let entry =
            serde_json::from_str::<serde_json::Value>(text).and_then(|value| match value.get("library") {
                Some(_) => serde_json::from_value(value).map(Self::Algorithm),
                None => serde_json::from_value(value).map(Self::Plan),
            });
        let mut entry = entry.map_err(|error| invalid!("{error}"))?;
        let (Self::Plan(Record { backend, .. }) | Self::Algorithm(AlgorithmRecord { backend, .. })) =
            &mut entry;
        backend.make_ascii_lowercase();
        require!(
            backend == CUSTOM || BackendKind::ALL.iter().any(|kind| kind.name() == backend),
            "the backend is {backend:?}; it must be cpu, cuda, hip, opencl or {CUSTOM}"
        );
        if let Self::Plan(Record { backend, problem, plan, .. }) = &mut entry {
            *problem = problem.to_lowercase().parse::<Problem>()?.to_string();
            if backend != CUSTOM {
                plan.make_ascii_lowercase();
            }
            check_plan(plan, backend)?;
        }

        let (Self::Plan(Record { architecture, workspace, microseconds: time, .. })
        | Self::Algorithm(AlgorithmRecord { architecture, workspace, microseconds: time, .. })) = &entry;
        let mut names = vec![("architecture", architecture)];
        if let Self::Algorithm(record) = &entry {
            names.extend([("library", &record.library), ("product", &record.product)]);
        }
        for (field, value) in names {
            require!(
                !value.is_empty() && !value.contains(char::is_control),
                "the {field} is {value:?}; it must be a name"
            );
        }
        require!(
            i64::try_from(*workspace).is_ok(),
            "the workspace is {workspace} bytes; no device has so many"
        );
        require!(time.is_finite() && *time >= 0.0, "the time is {time}; it must not be negative");
        Ok(entry)
    }
}

/// The name of a user's own backend, whose solvers are not known here.
const CUSTOM: &str = BackendKind::Custom.name();

/// Fails for a name that no plan has. The record may be for any device, so only the name's form can be checked.
fn check_plan(plan: &str, backend: &str) -> Result<()> {
    /// A solver's name is one of these, and then any instruction family.
    const ALGORITHMS: [&str; 8] = [
        "implicit_gemm",
        "pair_gemm",
        "persistent",
        "two_of_four",
        "full_float",
        "depthwise",
        "direct",
        "gemm_blas",
    ];
    const VARIANTS: [&str; 4] = ["", "-kN", "-sorted", "-unsorted"];
    let (solver, tiling) = plan.split_once('/').unwrap_or((plan, ""));
    let is_solver = |algorithm: &&str| {
        solver.strip_prefix(algorithm).is_some_and(|family| family.is_empty() || family.starts_with('_'))
    };
    require!(
        backend == CUSTOM || ALGORITHMS.iter().any(is_solver),
        "the plan {plan:?} names no solver; one starts with {}",
        ALGORITHMS.join(", ")
    );
    let mut form =
        Vec::from_iter(tiling.chars().map(|letter| if letter.is_ascii_digit() { 'N' } else { letter }));
    form.dedup_by(|next, last| [*next, *last] == ['N'; 2]);
    let form = String::from_iter(form);
    let variant = form.strip_prefix("NxNxN-rNxN-sN").or(form.strip_prefix("library"));
    require!(
        variant.is_some_and(|variant| VARIANTS.contains(&variant)),
        "the plan is {plan:?}; it must be SOLVER/TILING, such as pair_gemm_mma/128x64x64-r32x64-s3"
    );
    Ok(())
}

#[cfg(test)]
impl Record {
    pub(crate) fn sample(compute_units: u32, rows: usize, plan: &str, microseconds: f64) -> Self {
        Self {
            backend: "cuda".into(),
            architecture: "sm_90".into(),
            compute_units,
            compiler: "13.0".into(),
            revision: "1".into(),
            problem: format!("forward/f16/g1/c64x64/k27/r{rows}"),
            plan: plan.into(),
            workspace: 4096,
            microseconds,
        }
    }
}
