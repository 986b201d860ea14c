//! Runs a pass with its chosen plan, after a search if the policy asks for one, and saves a pass that fails.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use sparsefold_core::{DType, Error, Plan, Problem, Result, Role, Rulebook, Tensor, require, warn};
use sparsefold_tune::{Choice, Failure, SavedRulebook, Trial};

use crate::Device;

/// Fills an output by any of its problem's plans.
type Compute<'a> = &'a dyn Fn(Plan, &mut Tensor) -> Result<()>;

impl Device {
    pub(crate) fn choose(&self, problem: &Problem) -> Result<Choice> {
        self.tuner().choose(self.operations(), self.context().policy(), problem)
    }

    /// Allocates a pass's result and, unless it is empty, computes it.
    pub(crate) fn solve(
        &self,
        problem: &Problem,
        rulebook: &Rulebook,
        shape: &[usize],
        compute: Compute<'_>,
    ) -> Result<Tensor> {
        self.attempt(problem, shape, compute).inspect_err(|error| {
            let Some(folder) = &self.context().policy().failure_dir else { return };
            match self.save_failure(folder, problem, rulebook, error) {
                Ok(path) => warn!("{problem} failed; `sparsefold replay {}` runs it again", path.display()),
                Err(error) => warn!("{problem} failed, and could not be saved: {error}"),
            }
        })
    }

    fn save_failure(
        &self,
        folder: &Path,
        problem: &Problem,
        rulebook: &Rulebook,
        error: &Error,
    ) -> Result<PathBuf> {
        require!(!self.context().is_capturing(), "coords cannot be read during graph capture");
        let failure = Failure {
            device: format!("{} ({})", self.selector(), self.info().name),
            error: error.to_string(),
            problem: problem.to_string(),
            plan: self.choose(problem).ok().map(|choice| choice.plan.to_string()),
            rulebook: SavedRulebook::new(rulebook, |coords| self.download(coords))?,
        };
        failure.write(folder)
    }

    fn attempt(&self, problem: &Problem, shape: &[usize], compute: Compute<'_>) -> Result<Tensor> {
        let mut choice = self.choose(problem)?;
        let mut output = self.context().allocate(Role::Output, problem.dtype, shape)?;
        if output.is_empty() {
            return Ok(output);
        }
        if self.tuner().wants_search(self.context(), &choice) {
            let mut trial = Call { device: self, compute, output: &mut output };
            choice = self.tuner().search(self.operations(), self.context().policy(), choice, &mut trial)?;
        }
        compute(choice.plan, &mut output)?;
        Ok(output)
    }
}

/// The caller's own pass, which every plan writes to the same output.
struct Call<'a> {
    device: &'a Device,
    compute: Compute<'a>,
    output: &'a mut Tensor,
}

impl Trial for Call<'_> {
    fn time(&mut self, plan: Plan, calls: u32) -> Result<Duration> {
        Ok(self.device.time(|| (0..calls).try_for_each(|_| (self.compute)(plan, self.output)))?.1)
    }

    fn output(&mut self, plan: Plan) -> Result<Vec<f32>> {
        let Self { device, compute, output } = self;
        let not_numbers = vec![u8::MAX; output.bytes()];
        // SAFETY: the output came from this device's context, is not empty, and has the size of the bytes.
        unsafe { device.operations().upload(device.context(), &not_numbers, output)? };
        compute(plan, output)?;
        device.download(&device.cast(output, DType::F32)?)
    }
}
