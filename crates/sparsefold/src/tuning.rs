//! Runs a pass with its chosen plan, after a search if the policy asks for one, and saves a pass that fails.

use std::path::{Path, PathBuf};

use sparsefold_core::{
    Call, DType, Error, ExecutionContext, Gemm, Op, Pass, Plan, PostOp, Problem, Result, Rulebook, Solvers,
    ops::{Inputs, Tensors},
    require, warn,
};
use sparsefold_tune::{Choice, Failure, Origin, SavedRulebook, Standing};

use crate::{Convolution, Device, trial::Rehearsal};

/// Fills the outputs by any of their problem's plans, in a context of the device and through the layer's rulebook or an
/// equal one.
pub(crate) type Compute<'a> = &'a dyn Fn(&ExecutionContext, &Rulebook, Plan, &mut Tensors) -> Result<()>;

impl Device {
    /// The most bytes of [`Role::Workspace`](crate::Role::Workspace) that one pass of a layer holds at once, whichever of the policy's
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

    /// The problem, with the precision that the policy allows.
    pub(crate) fn under_policy(&self, problem: Problem) -> Problem {
        Problem { tf32: problem.dtype == DType::F32 && self.context().policy().tf32, ..problem }
    }

    pub(crate) fn choose(&self, problem: &Problem) -> Result<Choice> {
        let real = self.dry_run().map_or(self, |dry_run| &dry_run.real);
        match (&self.bundled, self.context().policy()) {
            (Some(bundled), policy) if policy.plan.is_none() => bundled.choose(real, problem),
            (_, policy) => self.tuner().choose(real.operations(), policy, problem),
        }
    }

    /// The choice, or the best without BLAS for a call that BLAS cannot serve as it was timed: one that is being
    /// captured, or has one tap and yet is more than a product.
    pub(crate) fn avoid_unfit_blas(
        &self,
        choice: Choice,
        rulebook: &Rulebook,
        chain: &[PostOp<'_>],
    ) -> Result<Choice> {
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

    /// Allocates the result of an operation whose inputs have been checked and, unless it is empty, computes it.
    pub(crate) fn solve(
        &self,
        op: &Op,
        inputs: Inputs<'_>,
        problem: Problem,
        outputs: Tensors,
    ) -> Result<Tensors> {
        self.attempt(op, inputs, problem, outputs).inspect_err(|error| {
            let Some(folder) = &self.context().policy().failure_dir else { return };
            match self.save_failure(folder, &problem, inputs.rulebook(), error) {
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
        op: &Op,
        inputs: Inputs<'_>,
        problem: Problem,
        mut outputs: Tensors,
    ) -> Result<Tensors> {
        let (context, rulebook, chain) = (self.context(), inputs.rulebook(), inputs.chain);
        let mut choice = self.choose(&problem)?;
        // A search compiles its plans for the usual steps alone, and holds them to the precision of the operands,
        // which a cast would hide.
        let is_usual =
            |step: &&PostOp<'_>| matches!(step, PostOp::Bias(_) | PostOp::Residual(_) | PostOp::Relu);
        let usual = &chain[..chain.iter().take_while(is_usual).count()];
        if usual.len() < chain.len()
            && problem.dtype != DType::I8
            && self.tuner().wants_search(context, &choice)
        {
            self.run(op, inputs.then(usual))?;
            choice = self.choose(&problem)?;
        }
        self.allocate(&mut outputs)?;
        if outputs.result().is_empty() {
            return Ok(outputs);
        }
        let compute: Compute<'_> = &|context, rulebook, plan, outputs| {
            let call = Call { plan: Some((problem, plan)), ..Call::new(context, inputs.through(rulebook)) };
            // SAFETY: the inputs were checked, no pass updates any, and the plan is one of the problem's.
            unsafe { self.operations().run(op, &call, outputs) }
        };
        if self.tuner().wants_search(context, &choice) {
            let mut trial = Rehearsal::new(self, rulebook, compute, &mut outputs)?;
            choice =
                self.tuner().search(self.operations(), context.policy(), choice, rulebook, &mut trial)?;
        }
        let plan = self.avoid_unfit_blas(choice, rulebook, chain)?.plan;
        // A GPU that is not there has no BLAS library.
        if !(plan.is_blas() && self.dry_run().is_some()) {
            compute(context, rulebook, plan, &mut outputs)?;
        }
        Ok(outputs)
    }
}
