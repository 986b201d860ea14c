//! A chain of post-operations with seeded tensors, on the device and in the oracle.

use sparsefold::{DType, PostOp};

use crate::{
    array::Expected,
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
        let seeded = |&step: &Step| {
            let array = match step {
                Step::Bias(dtype) | Step::Scale(dtype) => trial.array(data, dtype, &shape[shape.len() - 1..]),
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
                    residual.values.iter_mut().step_by(97).for_each(|value| *value = f64::NAN);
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
                let values = operand.as_ref().map_or(&[0.0][..], |operand| &operand.0.values);
                estimate.after(*step, values[position % values.len()])
            };
            self.steps.iter().fold(Estimate::in_single(value, error), take).after(Step::Cast(dtype), 0.0)
        });
        Expected::estimates(dtype, &self.shape, results)
    }
}
