//! Runs a pass with its chosen plan, after a search if the policy asks for one.

use std::time::Duration;

use sparsefold_core::{DType, Plan, Problem, Result, Role, Tensor};
use sparsefold_tune::{Choice, Trial};

use crate::Device;

/// Fills an output by any of its problem's plans.
type Compute<'a> = &'a dyn Fn(Plan, &mut Tensor) -> Result<()>;

impl Device {
    pub(crate) fn choose(&self, problem: &Problem) -> Result<Choice> {
        self.tuner().choose(self.operations(), self.context().policy(), problem)
    }

    /// Allocates a pass's result and, unless it is empty, computes it.
    pub(crate) fn solve(&self, problem: &Problem, shape: &[usize], compute: Compute<'_>) -> Result<Tensor> {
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
