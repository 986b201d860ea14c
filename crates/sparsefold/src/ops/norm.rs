//! Layer norm, and batch norm for training. With fixed statistics a batch norm is a chain instead.

use sparsefold_core::{
    BatchNorm, NormGradients, NormState, PostOp, Result, Running, Sites, Tensor,
    ops::{
        Inputs,
        batch_norm::{TrainBatchNorm, TrainBatchNormGradient},
        layer_norm,
    },
};

use crate::{Device, Gradients};

/// A norm over the channels of each row: `post_ops((x - mean) / √(variance + epsilon) * weight + bias)`.
///
/// The weight and the bias have one value for each channel, and share any one float type.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm<'a> {
    op: layer_norm::LayerNorm,
    weight: Option<&'a Tensor>,
    bias: Option<&'a Tensor>,
    post_ops: &'a [PostOp<'a>],
}

impl<'a> LayerNorm<'a> {
    /// A norm that only standardises.
    pub fn new(epsilon: f32) -> Self {
        Self { op: layer_norm::LayerNorm { epsilon, centred: true }, weight: None, bias: None, post_ops: &[] }
    }

    /// An RMS norm, which takes each row's mean to be zero.
    pub fn rms(epsilon: f32) -> Self {
        Self { op: layer_norm::LayerNorm { epsilon, centred: false }, ..Self::new(epsilon) }
    }

    /// Scales each channel.
    pub fn with_weight(self, weight: &'a Tensor) -> Self {
        Self { weight: Some(weight), ..self }
    }

    /// Then shifts each channel.
    pub fn with_bias(self, bias: &'a Tensor) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Sets the chain that follows, in the norm's own kernel.
    pub fn with_post_ops(self, post_ops: &'a [PostOp<'a>]) -> Self {
        Self { post_ops, ..self }
    }
}

impl Device {
    /// Standardises each channel of `[rows, channels]` by its own mean and variance, and applies the rest of `layer`
    /// before it rounds. With no rows, `running` stays as it is.
    ///
    /// ```
    /// use sparsefold::{BatchNorm, Device};
    ///
    /// let device = Device::best()?;
    /// let input = device.upload(&[1.0f32, 5.0], &[2, 1])?;
    /// let (output, state) = device.batch_norm(&input, &BatchNorm::new(12.0).with_relu(), None)?;
    /// assert_eq!(device.download::<f32>(&output)?, [0.0, 0.5]);
    /// let gradients = device.batch_norm_gradient(&input, &state, &device.upload(&[8.0f32; 2], &[2, 1])?)?;
    /// assert_eq!(device.download::<f32>(&gradients.input)?, [-0.75, 0.75]);
    /// # Ok::<(), sparsefold::Error>(())
    /// ```
    pub fn batch_norm(
        &self,
        input: &Tensor,
        layer: &BatchNorm<'_>,
        running: Option<Running<'_>>,
    ) -> Result<(Tensor, NormState)> {
        self.batch_norm_on(&[], input, layer, running)
    }

    /// The same, given the sites of the rows, which a recording needs.
    #[doc(hidden)]
    pub fn batch_norm_on(
        &self,
        sites: &[&Sites],
        input: &Tensor,
        layer: &BatchNorm<'_>,
        running: Option<Running<'_>>,
    ) -> Result<(Tensor, NormState)> {
        let &BatchNorm { epsilon, weight, bias, residual, relu, .. } = layer;
        let op = TrainBatchNorm {
            epsilon,
            relu,
            momentum: running.as_ref().map_or(0.0, |running| running.momentum),
        };
        let mut updated = running.map_or_else(Default::default, |running| {
            [Some(running.mean), Some(running.variance), running.batches]
        });
        for tensor in updated.iter_mut().flatten() {
            self.unshare(tensor)?;
        }
        let [mean, variance, batches] = updated.each_ref().map(|tensor| tensor.as_deref());
        let tensors = [Some(input), weight, bias, residual, mean, variance, batches];
        // SAFETY: the running statistics are borrowed mutably, and share their memory with nothing.
        let outcome = unsafe { self.run_updating(&op.into(), Inputs::new(&tensors).on(sites))? };
        let [output, statistics] =
            outcome.tensors.into_slots().map(|tensor| tensor.expect("the definition describes it"));
        let kept = (relu && residual.is_some()).then(|| output.share());
        Ok((
            output,
            NormState { statistics, parameters: weight.or(bias).map(Tensor::dtype), relu, output: kept },
        ))
    }

    /// The gradients of the [`batch_norm`](Self::batch_norm) that made `state` of `input`. `upstream` is the
    /// gradient of its result.
    pub fn batch_norm_gradient(
        &self,
        input: &Tensor,
        state: &NormState,
        upstream: &Tensor,
    ) -> Result<NormGradients> {
        let op = TrainBatchNormGradient { relu: state.relu, parameters: state.parameters };
        let tensors = [Some(input), Some(upstream), Some(&state.statistics), state.output.as_ref()];
        let [input, weight, bias, residual] =
            self.run(&op.into(), Inputs::new(&tensors))?.tensors.into_slots();
        Ok(NormGradients {
            input: input.expect("the definition describes it"),
            residual,
            affine: weight.zip(bias).map(Into::into),
        })
    }

    /// Standardises each row of `[rows, channels]`, and applies the rest of `layer` before it rounds.
    ///
    /// ```
    /// use sparsefold::{Device, LayerNorm, PostOp};
    ///
    /// let device = Device::best()?;
    /// let input = device.upload(&[1.0f32, 5.0], &[1, 2])?;
    /// let output = device.layer_norm(&input, &LayerNorm::new(12.0).with_post_ops(&[PostOp::Relu]))?;
    /// assert_eq!(device.download::<f32>(&output)?, [0.0, 0.5]);
    /// # Ok::<(), sparsefold::Error>(())
    /// ```
    pub fn layer_norm(&self, input: &Tensor, layer: &LayerNorm<'_>) -> Result<Tensor> {
        self.result(layer.op, Inputs::new(&[Some(input), layer.weight, layer.bias]).then(layer.post_ops))
    }

    /// The gradients of [`layer_norm`](Self::layer_norm), from `upstream`, that of its result.
    pub fn layer_norm_gradients(
        &self,
        input: &Tensor,
        layer: &LayerNorm<'_>,
        upstream: &Tensor,
    ) -> Result<Gradients> {
        self.gradients(
            layer.op.into(),
            Inputs::new(&[Some(input), layer.weight, layer.bias]).then(layer.post_ops),
            upstream,
        )
    }
}
