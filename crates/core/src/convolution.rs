//! The arguments of a convolution's three passes, as the frontend hands them to a backend.
//!
//! A weight has the layout `[output channels][offsets][input channels of one group]`. Sums are kept in
//! `f32` or wider, or for `i8` operands exactly in `i32`, and rounded once.

use crate::{Plan, PostOp, Problem, Rulebook, Tensor};

/// The most channels that features may have.
pub const MAX_CHANNELS: usize = 1 << 20;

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

/// `output[target] = chain(sum over offsets of weight[offset] * input[source])`.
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
    /// Its [packed form](crate::two_of_four), which is there if the problem says `two_of_four`.
    pub compressed: Option<&'a Tensor>,
    /// What follows the sum. The output's type is its last cast's, if it has one; an `i32` output takes the
    /// sums of `i8` operands as they are.
    pub chain: &'a [PostOp<'a>],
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
