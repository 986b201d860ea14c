//! Runs a pass with its chosen plan, after a search if the policy asks for one, and saves a pass that fails.

use std::path::{Path, PathBuf};

use sparsefold_core::{
    DType, Error, ExecutionContext, Gemm, Pass, Plan, PostOp, Problem, Result, Role, Rulebook, Solvers,
    Tensor, require, warn,
};
use sparsefold_tune::{Choice, Failure, Origin, SavedRulebook, Standing};

use crate::{Convolution, Device, trial::Call};

/// Fills an output by any of its problem's plans, in a context of the device and through the layer's rulebook or an equal one.
pub(crate) type Compute<'a> = &'a dyn Fn(&ExecutionContext, &Rulebook, Plan, &mut Tensor) -> Result<()>;

impl Device {
    /// The most bytes of [`Role::Workspace`] that one pass of a layer holds at once, whichever of the policy's
    /// plans it gets. No plan is chosen, and nothing is compiled or built.
    ///
    /// It counts neither the building of the rulebook's tables, nor a search, nor the copies of operands that
    /// are not aligned to 16 bytes.
    pub fn workspace_size(&self, pass: Pass, rulebook: &Rulebook, layer: &Convolution<'_>) -> Result<usize> {
        let problem = self.layer_problem(pass, rulebook, layer)?;
        self.tuner().workspace(self.operations(), self.context().policy(), &problem, rulebook)
    }

    /// Compiles, on all processors, the plans with which these problems' searches start, or else `all`.
    #[doc(hidden)]
    pub fn compile_plans(&self, problems: &[Problem], all: bool) -> Result<()> {
        self.tuner().compile(self.operations(), self.context().policy(), problems, all)
    }

    /// The plans that this process's last search of the problem timed, in the order of their merit.
    #[doc(hidden)]
    pub fn standings(&self, problem: &Problem) -> Vec<Standing> {
        self.tuner().standings(problem)
    }

    pub(crate) fn choose(&self, problem: &Problem) -> Result<Choice> {
        self.tuner().choose(self.operations(), self.context().policy(), problem)
    }

    /// The choice, or the best without BLAS for a call that BLAS cannot serve as it was timed: one that is being
    /// captured, or has one tap and yet is more than a product.
    pub(crate) fn suit(&self, choice: Choice, rulebook: &Rulebook, chain: &[PostOp<'_>]) -> Result<Choice> {
        let (Choice { problem, plan, origin, .. }, context) = (choice, self.context());
        if !plan.is_blas() || origin == Origin::Forced {
            return Ok(choice);
        }
        let is_slower = problem.offsets == 1
            && !Gemm::is_whole_pass(rulebook, problem.dtype, chain)
            && context.policy().solvers != Solvers::BLAS;
        if !is_slower && !context.is_capturing() {
            return Ok(choice);
        }
        self.with_policy(|policy| policy.solvers = policy.solvers.without(Solvers::BLAS)).choose(&problem)
    }

    /// Allocates a pass's result and, unless it is empty, computes it.
    pub(crate) fn solve(
        &self,
        problem: &Problem,
        rulebook: &Rulebook,
        chain: &[PostOp<'_>],
        dtype: DType,
        shape: &[usize],
        compute: Compute<'_>,
    ) -> Result<Tensor> {
        self.attempt(problem, rulebook, chain, dtype, shape, compute).inspect_err(|error| {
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

    fn attempt(
        &self,
        problem: &Problem,
        rulebook: &Rulebook,
        chain: &[PostOp<'_>],
        dtype: DType,
        shape: &[usize],
        compute: Compute<'_>,
    ) -> Result<Tensor> {
        let mut choice = self.choose(problem)?;
        let mut output = self.context().allocate(Role::Output, dtype, shape)?;
        if output.is_empty() {
            return Ok(output);
        }
        if self.tuner().wants_search(self.context(), &choice) {
            let mut trial = Call::new(self, rulebook, compute, &mut output)?;
            choice = self.tuner().search(
                self.operations(),
                self.context().policy(),
                choice,
                rulebook,
                &mut trial,
            )?;
        }
        compute(self.context(), rulebook, self.suit(choice, rulebook, chain)?.plan, &mut output)?;
        Ok(output)
    }
}
