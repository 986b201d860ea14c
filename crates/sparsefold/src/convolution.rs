//! Convolution and its gradients.

use smallvec::SmallVec;
use sparsefold_core::{
    Channels, DType, Forward, InputGradient, Pass, Plan, PostOp, Problem, Result, Rulebook, Sites, Tensor,
    WeightGradient, invalid, require,
};
use sparsefold_tune::Choice;

use crate::{Device, PackedWeight, validate::check_channels};

/// The most products of two `i8` that an `i32` is sure to hold the sum of.
const MAX_INTEGER_TERMS: usize = (i32::MAX / (128 * 128)) as usize;

/// A convolution's weight, and what is applied to its sums: `post_ops(relu(sum + bias + residual))`.
///
/// The weight has the type of the features, and so does the output unless the chain ends in a cast. With `i8`
/// operands the output is the exact `i32` sums if there is no chain, and otherwise `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Convolution<'a> {
    weight: &'a Tensor,
    compressed: Option<&'a Tensor>,
    groups: usize,
    bias: Option<&'a Tensor>,
    residual: Option<&'a Tensor>,
    relu: bool,
    post_ops: &'a [PostOp<'a>],
}

impl<'a> Convolution<'a> {
    /// A plain convolution. The weight's shape is `[output channels, ..kernel, input channels of a group]`,
    /// and its kernel axes may be flattened into one.
    pub fn new(weight: &'a Tensor) -> Self {
        Self { weight, compressed: None, groups: 1, bias: None, residual: None, relu: false, post_ops: &[] }
    }

    /// A plain convolution by a weight that [`Device::pack`] has examined.
    pub fn packed(weight: &'a PackedWeight) -> Self {
        Self { compressed: weight.compressed.as_ref(), ..Self::new(weight.dense()) }
    }

    /// Divides the channels into groups that do not mix. As many groups as channels make it depthwise.
    pub fn with_groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Starts the chain with a [`PostOp::Bias`].
    pub fn with_bias(self, bias: &'a Tensor) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Puts a [`PostOp::Residual`] after that bias.
    pub fn with_residual(self, residual: &'a Tensor) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Puts a [`PostOp::Relu`] after that bias and residual.
    pub fn with_relu(self) -> Self {
        Self { relu: true, ..self }
    }

    /// Sets the rest of the chain, which has at most [`MAX_POST_OPS`](crate::MAX_POST_OPS) steps in all. They
    /// run in the convolution's own kernel.
    pub fn with_post_ops(self, post_ops: &'a [PostOp<'a>]) -> Self {
        Self { post_ops, ..self }
    }

    fn chain(&self) -> SmallVec<[PostOp<'a>; 8]> {
        let first = [
            self.bias.map(PostOp::Bias),
            self.residual.map(PostOp::Residual),
            self.relu.then_some(PostOp::Relu),
        ];
        first.into_iter().flatten().chain(self.post_ops.iter().copied()).collect()
    }
}

/// The shape that a weight for this rulebook has in full.
fn weight_shape(rulebook: &Rulebook, channels: Channels) -> Vec<usize> {
    let kernel = rulebook.forward().window.axes().iter().map(|axis| axis.kernel as usize);
    [channels.groups * channels.output].into_iter().chain(kernel).chain([channels.input]).collect()
}

/// The channels of one group.
fn share(what: &str, channels: usize, groups: usize) -> Result<usize> {
    check_channels(what, channels)?;
    require!(
        groups > 0 && channels.is_multiple_of(groups),
        "{what} has {channels} channels, which do not divide into {groups} groups"
    );
    Ok(channels / groups)
}

impl Device {
    /// Convolves `input`, which has a row for each input site of the rulebook.
    ///
    /// The rulebook decides the kind of layer: see [`Rulebook::submanifold`], [`strided`](Self::strided),
    /// [`transposed`](Self::transposed) and [`Rulebook::inverse`].
    pub fn convolve(&self, rulebook: &Rulebook, input: &Tensor, layer: &Convolution<'_>) -> Result<Tensor> {
        let (weight, chain) = (layer.weight, &*layer.chain());
        let problem = self.layer_problem(Pass::Forward, rulebook, layer)?;
        self.check_operand("the input", input, rulebook.input(), &problem)?;
        let shape = [rulebook.output().rows(), weight.rows()];
        let dtype = match problem.dtype {
            DType::I8 if chain.is_empty() => DType::I32,
            operands => self.check_chain(chain, operands, &shape)?,
        };
        // A search compiles its plans for the usual steps alone, and holds them to the precision of the operands,
        // which a cast would hide.
        let is_usual =
            |step: &PostOp<'_>| matches!(step, PostOp::Bias(_) | PostOp::Residual(_) | PostOp::Relu);
        let differs = problem.dtype != DType::I8 && !chain.iter().all(is_usual);
        if differs && self.tuner().wants_search(self.context(), &self.choose(&problem)?) {
            self.convolve(rulebook, input, &layer.with_post_ops(&[]))?;
        }
        self.solve(&problem, rulebook, chain, dtype, &shape, &|context, rulebook, plan, output| {
            let pass =
                Forward { problem, plan, rulebook, input, weight, compressed: layer.compressed, chain };
            // SAFETY: every tensor was checked against the problem, and the plan is one of the problem's.
            unsafe { self.operations().forward(context, &pass, output) }
        })
    }

    /// The gradient of a convolution's input. `upstream` is the gradient of its sums, before the chain.
    pub fn input_gradient(
        &self,
        rulebook: &Rulebook,
        upstream: &Tensor,
        layer: &Convolution<'_>,
    ) -> Result<Tensor> {
        let problem = self.layer_problem(Pass::InputGradient, rulebook, layer)?;
        self.check_operand("the upstream gradient", upstream, rulebook.output(), &problem)?;
        let shape = [rulebook.input().rows(), problem.channels.groups * problem.channels.output];
        self.solve(&problem, rulebook, &[], problem.dtype, &shape, &|context, rulebook, plan, output| {
            let pass = InputGradient { problem, plan, rulebook, upstream, weight: layer.weight };
            // SAFETY: every tensor was checked against the problem, and the plan is one of the problem's.
            unsafe { self.operations().input_gradient(context, &pass, output) }
        })
    }

    /// The gradient of a convolution's weight: `[output channels, ..kernel, input channels of a group]`.
    pub fn weight_gradient(
        &self,
        rulebook: &Rulebook,
        input: &Tensor,
        upstream: &Tensor,
        groups: usize,
    ) -> Result<Tensor> {
        self.weight_gradient_as(input.dtype(), rulebook, input, upstream, groups)
    }

    /// The same, rounded once to the type of a master copy of the weight.
    #[doc(hidden)]
    pub fn weight_gradient_as(
        &self,
        dtype: DType,
        rulebook: &Rulebook,
        input: &Tensor,
        upstream: &Tensor,
        groups: usize,
    ) -> Result<Tensor> {
        self.check_features("the input", input, rulebook.input())?;
        self.check_features("the upstream gradient", upstream, rulebook.output())?;
        self.check_exactly("the upstream gradient", upstream, input.dtype(), upstream.shape())?;
        require!(DType::FLOATS.contains(&dtype), "the weight is {dtype}; it must be f32, f16 or bf16");
        let channels = Channels {
            groups,
            input: share("the input", input.columns(), groups)?,
            output: share("the upstream gradient", upstream.columns(), groups)?,
        };
        let problem = self.problem(Pass::WeightGradient, rulebook, input.dtype(), channels);
        self.solve(
            &problem,
            rulebook,
            &[],
            dtype,
            &weight_shape(rulebook, channels),
            &|context, rulebook, plan, output| {
                let pass = WeightGradient { problem, plan, rulebook, input, upstream };
                // SAFETY: the problem was made from the checked tensors, and the plan is one of the problem's.
                unsafe { self.operations().weight_gradient(context, &pass, output) }
            },
        )
    }

    /// The gradient of a bias, which is the sum of the rows of `upstream`.
    pub fn bias_gradient(&self, upstream: &Tensor) -> Result<Tensor> {
        let (rows, channels) = (upstream.rows(), upstream.columns());
        self.check_float("the upstream gradient", upstream)?;
        self.check_exactly("the upstream gradient", upstream, upstream.dtype(), &[rows, channels])?;
        check_channels("the upstream gradient", channels)?;
        // SAFETY: the output has one element for each column of the checked matrix.
        self.produce(upstream.dtype(), &[channels], |operations, context, output| unsafe {
            operations.bias_gradient(context, upstream, output)
        })
    }

    /// Every plan that the device has and the policy allows for one pass of a layer. The first is the heuristic's,
    /// and [`Policy::plan`](crate::Policy::plan) forces any.
    pub fn plans(&self, pass: Pass, rulebook: &Rulebook, layer: &Convolution<'_>) -> Result<Vec<Plan>> {
        let problem = self.layer_problem(pass, rulebook, layer)?;
        self.tuner().candidates(self.operations(), self.context().policy(), &problem)
    }

    /// The plan that one pass of a layer would use now, and where it comes from. This never searches.
    pub fn choice(&self, pass: Pass, rulebook: &Rulebook, layer: &Convolution<'_>) -> Result<Choice> {
        self.suit(self.choose(&self.layer_problem(pass, rulebook, layer)?)?, rulebook, &layer.chain())
    }

    pub(crate) fn layer_problem(
        &self,
        pass: Pass,
        rulebook: &Rulebook,
        layer: &Convolution<'_>,
    ) -> Result<Problem> {
        let &Convolution { weight, groups, .. } = layer;
        match pass {
            Pass::Forward => self.check_factor("the weight", weight)?,
            _ => self.check_float("the weight of a gradient", weight)?,
        }
        let shape = weight.shape();
        let [outputs, kernel @ .., input] = shape else {
            return Err(invalid!("the weight has shape {shape:?}; it must be [out, ..kernel, in]"));
        };
        let channels =
            Channels { groups, input: *input, output: share("the weight's output", *outputs, groups)? };
        check_channels("the weight's input", input.saturating_mul(groups))?;
        let window = rulebook.forward().window.axes().iter().map(|axis| axis.kernel as usize);
        require!(
            window.eq(kernel.iter().copied())
                || (kernel.len() < 2 && kernel.iter().product::<usize>() == rulebook.offsets()),
            "the weight has shape {shape:?}; the rulebook's kernel needs {:?}",
            weight_shape(rulebook, channels)
        );
        let terms = weight.columns();
        require!(
            weight.dtype() != DType::I8 || terms <= MAX_INTEGER_TERMS,
            "an i8 layer's sums of {terms} terms could overflow; keep a layer of more than {MAX_INTEGER_TERMS} in floats"
        );
        let two_of_four = layer.compressed.is_some() && pass == Pass::Forward && groups == 1;
        Ok(Problem { two_of_four, ..self.problem(pass, rulebook, weight.dtype(), channels) })
    }

    fn problem(&self, pass: Pass, rulebook: &Rulebook, dtype: DType, channels: Channels) -> Problem {
        let (channels, targets) = match pass {
            Pass::InputGradient => (channels.reversed(), rulebook.input()),
            _ => (channels, rulebook.output()),
        };
        let tf32 = dtype == DType::F32 && self.context().policy().tf32;
        Problem {
            pass,
            dtype,
            tf32,
            two_of_four: false,
            channels,
            offsets: rulebook.offsets(),
            rows: targets.usual_rows().next_power_of_two(),
        }
    }

    /// Checks the features that a pass multiplies by the weight.
    fn check_operand(&self, what: &str, features: &Tensor, sites: &Sites, problem: &Problem) -> Result<()> {
        self.check_factor(what, features)?;
        self.check_rows(what, features, sites)?;
        let (dtype, channels) = (problem.dtype, problem.channels.groups * problem.channels.input);
        require!(
            features.dtype() == dtype,
            "{what} is {} and the weight {dtype}; cast one",
            features.dtype()
        );
        require!(
            features.columns() == channels,
            "{what} has {} channels; the weight needs {channels}",
            features.columns()
        );
        Ok(())
    }
}
