//! Convolution and its gradients.

use smallvec::SmallVec;
use sparsefold_core::{
    Pass, Plan, PostOp, Problem, Result, Rulebook, Tensor, WeightLayout, invalid,
    ops::{
        Inputs,
        convolution::{Convolve, ConvolveInputGradient, ConvolveWeightGradient},
        global_pool::SumRows,
    },
};
use sparsefold_tune::Choice;

use crate::{Device, Gradients, PackedWeight};

/// A convolution's weight, and what is applied to its sums: `post_ops(relu(sum + bias + residual))`.
///
/// The weight has the type of the features, and so does the output unless the chain ends in a cast. With `i8`
/// operands the output is the exact `i32` sums if there is no chain, and otherwise `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Convolution<'a> {
    weight: &'a Tensor,
    compressed: Option<&'a Tensor>,
    op: Convolve,
    bias: Option<&'a Tensor>,
    residual: Option<&'a Tensor>,
    relu: bool,
    post_ops: &'a [PostOp<'a>],
}

impl<'a> Convolution<'a> {
    /// A plain convolution. The weight's shape is `[output channels, ..kernel, input channels of a group]`,
    /// and its kernel axes may be flattened into one.
    pub fn new(weight: &'a Tensor) -> Self {
        Self {
            weight,
            compressed: None,
            op: Convolve { groups: 1, layout: WeightLayout::OutputsFirst },
            bias: None,
            residual: None,
            relu: false,
            post_ops: &[],
        }
    }

    /// A plain convolution by a weight that [`Device::pack`] has examined.
    pub fn packed(weight: &'a PackedWeight) -> Self {
        Self { compressed: weight.compressed(), ..Self::new(weight.dense()) }
    }

    /// Divides the channels into groups that do not mix. As many groups as channels make it depthwise.
    pub fn with_groups(self, groups: usize) -> Self {
        Self { op: Convolve { groups, ..self.op }, ..self }
    }

    /// Says that the weight's dimensions are in another order. Its gradient then has that order too.
    pub fn with_layout(self, layout: WeightLayout) -> Self {
        Self { op: Convolve { layout, ..self.op }, ..self }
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

    /// The same layer with nothing applied to its sums.
    pub fn without_chain(self) -> Self {
        Self { compressed: self.compressed, op: self.op, ..Self::new(self.weight) }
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

impl Device {
    /// Convolves `input`, which has a row for each input site of the rulebook.
    ///
    /// The rulebook decides the kind of layer: see [`Rulebook::submanifold`], [`strided`](Self::strided),
    /// [`transposed`](Self::transposed) and [`Rulebook::inverse`].
    pub fn convolve(&self, rulebook: &Rulebook, input: &Tensor, layer: &Convolution<'_>) -> Result<Tensor> {
        let tensors = [Some(input), Some(layer.weight), layer.compressed];
        self.result(layer.op, Inputs::new(&tensors).through(rulebook).then(&layer.chain()))
    }

    /// All the gradients of [`convolve`](Self::convolve), from `upstream`, that of its result.
    ///
    /// Unless the chain only adds, that takes a forward pass, and another for each tensor in the chain.
    pub fn convolve_gradients(
        &self,
        rulebook: &Rulebook,
        input: &Tensor,
        layer: &Convolution<'_>,
        upstream: &Tensor,
    ) -> Result<Gradients> {
        let (tensors, chain, op) =
            ([Some(input), Some(layer.weight), layer.compressed], layer.chain(), layer.op);
        let mut gradients =
            self.gradients(op.into(), Inputs::new(&tensors).through(rulebook).then(&chain), upstream)?;
        let mut first = gradients.post_ops.drain(..chain.len() - layer.post_ops.len());
        [gradients.bias, gradients.residual] =
            [layer.bias, layer.residual].map(|tensor| tensor.and_then(|_| first.next()?));
        drop(first);
        Ok(gradients)
    }

    /// The gradient of a convolution's input, from `upstream`, that of its result.
    ///
    /// The layer's chain may only add, as a bias and a residual do. The slope of any other step depends on values
    /// that are not at hand here, and [`convolve_gradients`](Self::convolve_gradients) takes those.
    pub fn input_gradient(
        &self,
        rulebook: &Rulebook,
        upstream: &Tensor,
        layer: &Convolution<'_>,
    ) -> Result<Tensor> {
        if let Some(step) = layer.chain().iter().position(|step| !step.is_additive()) {
            return Err(invalid!(
                "step {step} of the layer's chain, such as a ReLU, changes the gradient; call convolve_gradients, or pass \
                 the gradient of its sums with the layer `without_chain`"
            ));
        }
        let op = ConvolveInputGradient(layer.op);
        self.result(op, Inputs::new(&[Some(upstream), Some(layer.weight)]).through(rulebook))
    }

    /// The gradient of a convolution's weight: `[output channels, ..kernel, input channels of a group]`. `upstream`
    /// is the gradient of its sums, before any chain.
    pub fn weight_gradient(
        &self,
        rulebook: &Rulebook,
        input: &Tensor,
        upstream: &Tensor,
        groups: usize,
    ) -> Result<Tensor> {
        let op = ConvolveWeightGradient {
            layer: Convolve { groups, layout: WeightLayout::OutputsFirst },
            dtype: input.dtype(),
        };
        self.result(op, Inputs::new(&[Some(input), Some(upstream)]).through(rulebook))
    }

    /// The gradient of a bias, which is the sum of the rows of `upstream`.
    pub fn bias_gradient(&self, upstream: &Tensor) -> Result<Tensor> {
        self.result(SumRows { dtype: upstream.dtype() }, Inputs::new(&[Some(upstream)]))
    }

    /// Every plan that the device has and the policy allows for one pass of a layer. The first is the heuristic's,
    /// and [`Policy::plan`](crate::Policy::plan) forces any.
    pub fn plans(&self, pass: Pass, rulebook: &Rulebook, layer: &Convolution<'_>) -> Result<Vec<Plan>> {
        let problem = self.layer_problem(pass, rulebook, layer)?;
        self.tuner().candidates(self.operations(), self.context().policy(), &problem)
    }

    /// The plan that one pass of a layer would use now, and where it comes from. This never searches.
    pub fn choice(&self, pass: Pass, rulebook: &Rulebook, layer: &Convolution<'_>) -> Result<Choice> {
        self.avoid_unfit_blas(
            self.choose(&self.layer_problem(pass, rulebook, layer)?)?,
            rulebook,
            &layer.chain(),
        )
    }

    pub(crate) fn layer_problem(
        &self,
        pass: Pass,
        rulebook: &Rulebook,
        layer: &Convolution<'_>,
    ) -> Result<Problem> {
        self.context().check_tensor("the weight", layer.weight)?;
        let problem = layer.op.problem_of(pass, rulebook, layer.weight, layer.compressed)?;
        Ok(self.under_policy(problem))
    }
}
