//! The result of one search, as it is stored and exchanged.

use serde::{Deserialize, Serialize};
use sparsefold_core::{Problem, Result, require};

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

impl Record {
    /// Checks a record that comes from outside.
    pub fn validate(&self) -> Result<()> {
        self.problem.parse::<Problem>()?;
        for (field, value) in [("backend", &self.backend), ("architecture", &self.architecture)] {
            require!(
                !value.is_empty() && !value.contains(char::is_control),
                "the {field} is {value:?}; it must be a name"
            );
        }
        let (plan, time) = (&self.plan, self.microseconds);
        require!(
            plan.contains('/') && !plan.contains(char::is_whitespace),
            "the plan is {plan:?}; it must be SOLVER/TILING"
        );
        let bytes = self.workspace;
        require!(i64::try_from(bytes).is_ok(), "the workspace is {bytes} bytes; no device has so many");
        require!(time.is_finite() && time >= 0.0, "the time is {time}; it must not be negative");
        Ok(())
    }

    #[cfg(test)]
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
