//! What a definition works with to express its gradient, and the gradients of any chain.

use super::{
    Inputs, Op, Tensors,
    apply::{Apply, ApplyGradient},
    chain::check_chain_gradient,
    global_pool::SumRows,
};
use crate::{DType, PostOp, Result, Sites, Tensor};

/// Runs operations.
pub trait Runner {
    /// The outputs of one that makes no sites.
    fn outputs(&self, op: Op, inputs: Inputs<'_>) -> Result<Tensors>;

    /// A new tensor of zeros.
    fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor>;
}

/// A finished run of an operation, and the gradient of its first output.
#[derive(Clone, Copy)]
pub struct Backward<'a> {
    /// What runs the operations that the gradient is made of.
    pub runner: &'a dyn Runner,
    /// What the operation read.
    pub inputs: Inputs<'a>,
    /// What it returned. Operations that need none of it accept an empty list.
    pub outputs: &'a [Option<&'a Tensor>],
    /// The sites that it made, if it made any.
    pub new_sites: Option<&'a Sites>,
    /// The gradient of its first output.
    pub upstream: &'a Tensor,
    /// For each input tensor, whether its gradient is wanted. An operation may return more.
    pub wanted: &'a [bool],
}

impl Backward<'_> {
    /// The first output of another operation.
    pub fn run(&self, op: impl Into<Op>, inputs: Inputs<'_>) -> Result<Tensor> {
        self.runner.outputs(op.into(), inputs).map(Tensors::into_result)
    }

    /// One of the operation's own outputs.
    pub fn output(&self, number: usize) -> Option<&Tensor> {
        self.outputs.get(number).copied().flatten()
    }

    /// The gradient that `compute` gives, if that input is there and its gradient is wanted.
    pub fn if_wanted(
        &self,
        number: usize,
        compute: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Option<Tensor>> {
        (self.inputs.optional(number).is_some() && self.wanted.get(number) == Some(&true))
            .then(compute)
            .transpose()
    }

    /// The gradient of the values that enter the chain, as `dtype`. Unless the chain only adds, that runs `op` again.
    pub fn before_chain(&self, op: Op, dtype: DType) -> Result<Tensor> {
        let (chain, upstream) = (self.inputs.chain, self.upstream);
        if upstream.dtype() == dtype && chain.iter().all(PostOp::is_additive) {
            return Ok(upstream.share());
        }
        let values = self.unrounded(op, &[])?;
        self.run(ApplyGradient { dtype }, Inputs::new(&[Some(&values), Some(upstream)]).then(chain))
    }

    /// The gradient of each step's tensor, in that tensor's type. Variances and `i8` residuals have none.
    pub fn chain_gradients(&self, op: Op) -> Result<Vec<Option<Tensor>>> {
        (0..self.inputs.chain.len()).map(|number| self.step_gradient(op, number)).collect()
    }

    /// One of the [`chain_gradients`](Self::chain_gradients).
    pub fn step_gradient(&self, op: Op, number: usize) -> Result<Option<Tensor>> {
        let chain = self.inputs.chain;
        let (earlier, step, later) = (&chain[..number], chain[number], &chain[number + 1..]);
        let is_learnt =
            |tensor: &&Tensor| !matches!(step, PostOp::Normalize(..)) && tensor.dtype() != DType::I8;
        let Some(tensor) = step.tensor().filter(is_learnt) else { return Ok(None) };
        let before = self.unrounded(op, earlier)?;
        check_chain_gradient(chain, self.upstream, before.shape())?;
        let after = self.apply(&before, &[step])?;
        let operands = [Some(&after), Some(self.upstream)];
        let passed = self.run(ApplyGradient { dtype: DType::F32 }, Inputs::new(&operands).then(later))?;
        let terms = match step {
            PostOp::Scale(_) | PostOp::Product(_) => self.apply(&before, &[PostOp::Product(&passed)])?,
            PostOp::Prelu(_) => {
                self.apply(&before, &[PostOp::Clamp(f32::NEG_INFINITY, 0.0), PostOp::Product(&passed)])?
            }
            PostOp::ScaledResidual(_, factor) => self.apply(&passed, &[PostOp::Multiply(factor)])?,
            _ => passed,
        };
        let dtype = tensor.dtype();
        if terms.shape() == tensor.shape() {
            return self.apply(&terms, &[PostOp::Cast(dtype)]).map(Some);
        }
        let matrix = [terms.len() / tensor.len(), tensor.len()];
        self.run(SumRows { dtype }, Inputs::new(&[Some(&terms.reshape(&matrix)?)])).map(Some)
    }

    /// The operation's values after some steps, in `f32`.
    fn unrounded(&self, op: Op, steps: &[PostOp<'_>]) -> Result<Tensor> {
        self.run(op, self.inputs.then(&[steps, &[PostOp::Cast(DType::F32)]].concat()))
    }

    fn apply(&self, input: &Tensor, chain: &[PostOp<'_>]) -> Result<Tensor> {
        self.run(Apply, Inputs::new(&[Some(input)]).then(chain))
    }
}
