//! Post-operations, on values that carry a bound on their error.

use std::f64::consts::{PI, SQRT_2};

use sparsefold::DType;

use crate::array::round;

/// One post-operation. A type stands for a tensor of that type.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Bias(DType),
    Scale(DType),
    Normalize(DType, f32),
    Multiply(f32),
    Residual(DType),
    ScaledResidual(DType, f32),
    Relu,
    LeakyRelu(f32),
    Gelu,
    GeluTanh,
    Silu,
    Sigmoid,
    Clamp(f32, f32),
    Cast(DType),
    Product(DType),
    Prelu(DType),
    Elu(f32),
    Tanh,
}

impl Step {
    /// What the step makes of `x`, if its tensor has `operand` for this element.
    pub fn of(self, x: f64, operand: f64) -> f64 {
        Estimate { value: x, error: 0.0 }.after(self, operand).value
    }

    /// The derivative, from differences, so that it shares no formula with a device. At a kink it is the left one.
    pub fn slope(self, x: f64, operand: f64) -> f64 {
        const GAP: f64 = 1.0 / (1 << 17) as f64;
        let back = |gaps: f64| self.of(x - gaps * GAP, operand);
        match self {
            Self::Cast(_) => 1.0,
            _ => (3.0 * back(0.0) - 4.0 * back(1.0) + back(2.0)) / (2.0 * GAP),
        }
    }
}

/// A value, and how far a device's may lie from it.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
}

const EPSILON: f64 = f32::EPSILON as f64;

impl Estimate {
    /// Allows for a rounding to `f32`, which an exact value that fits does not suffer.
    pub fn in_single(value: f64, error: f64) -> Self {
        let is_exact = !value.is_finite() || (error == 0.0 && round(DType::F32, value) == value);
        Self { value, error: if is_exact { 0.0 } else { error + EPSILON * (value.abs() + error) } }
    }

    fn plus(self, other: Self) -> Self {
        Self::in_single(self.value + other.value, self.error + other.error)
    }

    fn times(self, factor: f64) -> Self {
        Self::in_single(self.value * factor, self.error * factor.abs())
    }

    /// Applies a function that never falls and that devices compute exactly, to both ends of the range.
    fn monotone(self, function: impl Fn(f64) -> f64) -> Self {
        let (low, high) = (function(self.value - self.error), function(self.value + self.error));
        Self { value: (low + high) / 2.0, error: if low < high { (high - low) / 2.0 } else { 0.0 } }
    }

    /// Applies an activation. None is steeper than 1.13, and OpenCL lets `erf` be 16 units off.
    fn curve(self, function: impl Fn(f64) -> f64, size: f64) -> Self {
        Self::in_single(function(self.value), 1.13 * self.error + 8.0 * EPSILON * size)
    }

    fn leaky(self, slope: f64) -> Self {
        let value = if self.value < 0.0 { self.value * slope } else { self.value };
        Self::in_single(value, self.error * slope.abs().max(1.0))
    }

    /// Takes a step, whose tensor has `operand` for this element.
    pub fn after(self, step: Step, operand: f64) -> Self {
        let (term, size) = (Self { value: operand, error: 0.0 }, self.value.abs());
        match step {
            Step::Bias(_) | Step::Residual(_) => self.plus(term),
            Step::ScaledResidual(_, factor) => self.plus(term.times(factor.into())),
            Step::Scale(_) | Step::Product(_) => self.times(operand),
            // The sum is rounded, and OpenCL lets `rsqrt` be 2 units off.
            Step::Normalize(_, epsilon) => Self { error: self.error + 3.0 * EPSILON * size, ..self }
                .times((operand + f64::from(epsilon)).sqrt().recip()),
            Step::Multiply(factor) => self.times(factor.into()),
            Step::Relu => self.monotone(|x| if x < 0.0 { 0.0 } else { x }),
            Step::LeakyRelu(slope) => self.leaky(slope.into()),
            Step::Prelu(_) => self.leaky(operand),
            Step::Gelu => self.curve(|x| x * (1.0 + libm::erf(x / SQRT_2)) / 2.0, size),
            Step::GeluTanh => self
                .curve(|x| x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0, size),
            Step::Silu => self.curve(|x| x / (1.0 + (-x).exp()), size),
            Step::Sigmoid => self.curve(|x| 1.0 / (1.0 + (-x).exp()), 1.0),
            Step::Elu(alpha) => {
                self.curve(|x| if x < 0.0 { f64::from(alpha) * x.exp_m1() } else { x }, size.min(1.0))
            }
            Step::Tanh => self.curve(f64::tanh, size.min(1.0)),
            Step::Clamp(low, high) => self.monotone(|x| x.clamp(low.into(), high.into())),
            Step::Cast(dtype) => self.monotone(|x| round(dtype, x)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_activations_have_their_known_values_and_tell_the_two_gelus_apart() {
        let at_one = |step| Estimate { value: 1.0, error: 0.0 }.after(step, 0.0);
        for (step, known) in [(Step::Gelu, 0.8413447), (Step::GeluTanh, 0.8411920), (Step::Silu, 0.7310586)] {
            let Estimate { value, error } = at_one(step);
            assert!((value - known).abs() < 1e-7 && error < 2e-6, "{step:?}: {value} within {error}");
        }
    }

    #[test]
    fn slopes_have_their_known_values() {
        for (step, x, known) in
            [(Step::Sigmoid, 0.0, 0.25), (Step::Relu, 0.0, 0.0), (Step::Gelu, 1.0, 1.0833155)]
        {
            assert!((step.slope(x, 0.0) - known).abs() < 1e-7, "{step:?}");
        }
    }
}
