//! The operands of a convolution's passes, as devices' solvers take them.

use crate::{Call, Plan, PostOp, Problem, Rulebook, Tensor, WeightLayout};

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
    /// The order of its dimensions.
    pub layout: WeightLayout,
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
    /// The layer's weight.
    pub weight: &'a Tensor,
    /// The order of its dimensions.
    pub layout: WeightLayout,
    /// A matrix that is added to the gradient before that is rounded.
    pub addend: Option<&'a Tensor>,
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
    /// The order of the result's dimensions.
    pub layout: WeightLayout,
}

fn plan_of(call: &Call<'_>) -> (Problem, Plan) {
    call.plan.expect("the frontend gives a plan to an operation that has a problem")
}

impl<'a> Forward<'a> {
    /// Those of a call of [`Convolve`](crate::ops::convolution::Convolve).
    pub fn of(call: &Call<'a>, layout: WeightLayout) -> Self {
        let ((problem, plan), inputs) = (plan_of(call), call.inputs);
        let ([input, weight], compressed) = (inputs.required(), inputs.optional(2));
        Self {
            problem,
            plan,
            rulebook: inputs.rulebook(),
            input,
            weight,
            layout,
            compressed,
            chain: inputs.chain,
        }
    }
}

impl<'a> InputGradient<'a> {
    /// Those of a call of [`ConvolveInputGradient`](crate::ops::convolution::ConvolveInputGradient).
    pub fn of(call: &Call<'a>, layout: WeightLayout) -> Self {
        let ((problem, plan), [upstream, weight]) = (plan_of(call), call.inputs.required());
        Self {
            problem,
            plan,
            rulebook: call.inputs.rulebook(),
            upstream,
            weight,
            layout,
            addend: call.inputs.optional(2),
        }
    }
}

impl<'a> WeightGradient<'a> {
    /// Those of a call of [`ConvolveWeightGradient`](crate::ops::convolution::ConvolveWeightGradient).
    pub fn of(call: &Call<'a>, layout: WeightLayout) -> Self {
        let ((problem, plan), [input, upstream]) = (plan_of(call), call.inputs.required());
        Self { problem, plan, rulebook: call.inputs.rulebook(), input, upstream, layout }
    }
}
