//! The arguments of a convolution's three passes, as the frontend hands them to a backend.
//!
//! A weight has the layout `[output channels][offsets][input channels of one group]`. Sums are kept in
//! `f32` or wider and rounded once.

use crate::{Plan, Problem, Rulebook, Tensor};

/// How a convolution's channels are divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channels {
    /// The number of groups. Each reads and writes its own consecutive channels.
    pub groups: usize,
    /// The channels that one group reads.
    pub input: usize,
    /// The channels that one group writes.
    pub output: usize,
}

impl Channels {
    /// The channels of the product that runs the other way.
    pub fn reversed(self) -> Self {
        Self { input: self.output, output: self.input, ..self }
    }
}

/// What happens to each sum before it is rounded, in the order of the fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a> {
    /// One value to add for each channel.
    pub bias: Option<&'a Tensor>,
    /// A tensor of the output's shape to add.
    pub residual: Option<&'a Tensor>,
    /// Whether negative results become zero. NaN stays NaN.
    pub relu: bool,
}

/// `output[target] = epilogue(sum over offsets of weight[offset] * input[source])`.
#[derive(Clone, Copy, Debug)]
pub struct Forward<'a> {
    /// The sizes and types.
    pub problem: Problem,
    /// One of the backend's plans for the problem.
    pub plan: Plan,
    /// The rows to join.
    pub rulebook: &'a Rulebook,
    /// The input features.
    pub input: &'a Tensor,
    /// The weight.
    pub weight: &'a Tensor,
    /// What follows the sum.
    pub epilogue: Epilogue<'a>,
}

/// The exact gradient of [`Forward`]'s sum with respect to its input, duplicate sites included.
#[derive(Clone, Copy, Debug)]
pub struct InputGradient<'a> {
    /// The sizes and types.
    pub problem: Problem,
    /// One of the backend's plans for the problem.
    pub plan: Plan,
    /// The layer's rulebook.
    pub rulebook: &'a Rulebook,
    /// The gradient of the output.
    pub upstream: &'a Tensor,
    /// The layer's weight, in its usual layout.
    pub weight: &'a Tensor,
}

/// The gradient of [`Forward`]'s sum with respect to its weight.
#[derive(Clone, Copy, Debug)]
pub struct WeightGradient<'a> {
    /// The sizes and types.
    pub problem: Problem,
    /// One of the backend's plans for the problem.
    pub plan: Plan,
    /// The layer's rulebook.
    pub rulebook: &'a Rulebook,
    /// The input features.
    pub input: &'a Tensor,
    /// The gradient of the output.
    pub upstream: &'a Tensor,
}
