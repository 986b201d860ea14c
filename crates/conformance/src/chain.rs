//! A chain of post-operations with seeded tensors, on the device and in the oracle.

use sparsefold::{DType, PostOp, Tensor};

use crate::{
    array::{Accuracy, Expected, Sum},
    convolution::Operand,
    oracle::chain::{Estimate, Step},
    trial::{Check, Data, Trial},
};

pub struct Chain {
    shape: Vec<usize>,
    steps: Vec<(Step, Option<Operand>)>,
}

impl Chain {
    /// A chain for values of this shape. A few elements of its float residuals are NaN.
    pub fn new(trial: &Trial, steps: &[Step], data: Data, shape: &[usize]) -> Check<Self> {
        Self::seeded(trial, steps, data, shape, true)
    }

    /// The same without NaN, which would reach every sum over the rows.
    pub fn finite(trial: &Trial, steps: &[Step], data: Data, shape: &[usize]) -> Check<Self> {
        Self::seeded(trial, steps, data, shape, false)
    }

    fn seeded(trial: &Trial, steps: &[Step], data: Data, shape: &[usize], has_nan: bool) -> Check<Self> {
        let seeded = |&step: &Step| {
            let array = match step {
                Step::Product(dtype) => trial.array(data, dtype, shape),
                Step::Bias(dtype) | Step::Scale(dtype) | Step::Prelu(dtype) => {
                    trial.array(data, dtype, &shape[shape.len() - 1..])
                }
                Step::Normalize(dtype, _) => {
                    let mut variance = trial.array(data, dtype, &shape[shape.len() - 1..]);
                    variance.values.iter_mut().for_each(|value| *value = value.abs());
                    variance
                }
                Step::Residual(DType::I8) | Step::ScaledResidual(DType::I8, _) => {
                    trial.array(data, DType::I8, shape)
                }
                Step::Residual(dtype) | Step::ScaledResidual(dtype, _) => {
                    let mut residual = trial.array(data, dtype, shape);
                    residual
                        .values
                        .iter_mut()
                        .step_by(97)
                        .filter(|_| has_nan)
                        .for_each(|value| *value = f64::NAN);
                    residual
                }
                _ => return Ok((step, None)),
            };
            Ok((step, Some(Operand::new(trial, array)?)))
        };
        Ok(Self { shape: shape.to_vec(), steps: steps.iter().map(seeded).collect::<Check<_>>()? })
    }

    pub fn post_ops(&self) -> Vec<PostOp<'_>> {
        let post_ops = self.steps.iter().map(|(step, operand)| {
            let tensor = || &operand.as_ref().expect("the step has a tensor").1;
            match *step {
                Step::Bias(_) => PostOp::Bias(tensor()),
                Step::Scale(_) => PostOp::Scale(tensor()),
                Step::Normalize(_, epsilon) => PostOp::Normalize(tensor(), epsilon),
                Step::Multiply(factor) => PostOp::Multiply(factor),
                Step::Residual(_) => PostOp::Residual(tensor()),
                Step::ScaledResidual(_, factor) => PostOp::ScaledResidual(tensor(), factor),
                Step::Relu => PostOp::Relu,
                Step::LeakyRelu(slope) => PostOp::LeakyRelu(slope),
                Step::Gelu => PostOp::Gelu,
                Step::GeluTanh => PostOp::GeluTanh,
                Step::Silu => PostOp::Silu,
                Step::Sigmoid => PostOp::Sigmoid,
                Step::Clamp(low, high) => PostOp::Clamp(low, high),
                Step::Cast(dtype) => PostOp::Cast(dtype),
                Step::Product(_) => PostOp::Product(tensor()),
                Step::Prelu(_) => PostOp::Prelu(tensor()),
                Step::Elu(alpha) => PostOp::Elu(alpha),
                Step::Tanh => PostOp::Tanh,
            }
        });
        post_ops.collect()
    }

    /// What the chain makes of `values`, which come from operands of `dtype`.
    pub fn expected(&self, dtype: DType, values: impl Iterator<Item = Estimate>) -> Expected {
        let dtype = match self.steps.last() {
            Some((Step::Cast(last), _)) => *last,
            _ if DType::FLOATS.contains(&dtype) => dtype,
            _ => DType::F32,
        };
        let results = values.enumerate().map(|(position, Estimate { value, error })| {
            let take = |estimate: Estimate, (step, operand): &(Step, Option<Operand>)| {
                estimate.after(*step, term(operand, position))
            };
            self.steps.iter().fold(Estimate::in_single(value, error), take).after(Step::Cast(dtype), 0.0)
        });
        Expected::estimates(dtype, &self.shape, results)
    }

    /// Takes the gradients of the chain's results back to the `values` that enter it.
    pub fn pass_back(&self, values: &[Sum], upstream: &[f64]) -> PassedBack {
        let zeros = |operand: &Option<Operand>| {
            vec![Sum::default(); operand.as_ref().map_or(0, |operand| operand.0.values.len())]
        };
        let mut of_steps = Vec::from_iter(self.steps.iter().map(|(_, operand)| zeros(operand)));
        let of_values = values.iter().zip(upstream).enumerate().map(|(position, (entering, &upstream))| {
            let mut path = vec![entering.value];
            for (step, operand) in &self.steps {
                path.push(step.of(path[path.len() - 1], term(operand, position)));
            }
            // No slope changes faster than its argument, whose error grows with the values on its path.
            let size = path[..self.steps.len()]
                .iter()
                .fold(1f64, |size, x| size.max(x.abs()).max(entering.magnitude));
            let mut gradient = Sum::about(upstream, upstream.abs() * size);
            for (((step, operand), &x), sums) in
                self.steps.iter().zip(&path[..self.steps.len()]).zip(&mut of_steps).rev()
            {
                let (term, len) = (term(operand, position), sums.len());
                if len > 0 {
                    // A step is linear in a tensor that has a gradient.
                    let factor = step.of(x, term + 1.0) - step.of(x, term);
                    sums[position % len].include(Sum::about(
                        gradient.value * factor,
                        gradient.magnitude * factor.abs().max(1.0),
                    ));
                }
                let slope = step.slope(x, term);
                gradient = Sum::about(gradient.value * slope, gradient.magnitude * slope.abs().max(1.0));
            }
            gradient
        });
        PassedBack { of_values: of_values.collect(), of_steps }
    }

    /// Checks the gradient of each step's tensor.
    pub fn check_gradients(&self, trial: &Trial, actual: &[Option<Tensor>], expected: &PassedBack) -> Check {
        assert_eq!(actual.len(), self.steps.len(), "the number of the steps' gradients");
        for (((step, operand), actual), sums) in self.steps.iter().zip(actual).zip(&expected.of_steps) {
            let is_learnt =
                |operand: &&Operand| !matches!(step, Step::Normalize(..)) && operand.0.dtype != DType::I8;
            match (operand.as_ref().filter(is_learnt), actual) {
                (Some(Operand(like, _)), Some(actual)) => {
                    let expected = Expected::sums(like.dtype, &like.shape, sums, Accuracy::Single);
                    trial.expect(&format!("the gradient of {step:?}"), actual, &expected)?;
                }
                (None, None) => {}
                _ => trial.fail(format!("the gradient of {step:?} is {actual:?}")),
            }
        }
        Ok(())
    }
}

/// The gradients of the values that enter a chain, and of each step's tensor.
pub struct PassedBack {
    pub of_values: Vec<Sum>,
    of_steps: Vec<Vec<Sum>>,
}

/// What a step's tensor, if it has one, holds for the element at a row-major position.
fn term(operand: &Option<Operand>, position: usize) -> f64 {
    operand.as_ref().map_or(0.0, |Operand(array, _)| array.values[position % array.values.len()])
}
