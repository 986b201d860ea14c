//! Batch norm for training. With fixed statistics it is a [`PostOp`](crate::PostOp) instead.

use sparsefold_core::{
    BatchNorm, DType, MAX_ROWS, NormGradients, NormState, Result, Role, Running, Tensor, require,
};

use crate::{Device, validate::check_channels};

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
        let (&BatchNorm { epsilon, weight, bias, residual, relu, .. }, channels) =
            (layer, self.check_batch(input)?);
        require!(epsilon > 0.0 && epsilon.is_finite(), "epsilon is {epsilon}; it must be positive");
        let [mean, variance] =
            running.as_ref().map_or([None; 2], |running| [Some(&*running.mean), Some(&*running.variance)]);
        let named = [
            ("the weight", weight),
            ("the bias", bias),
            ("the running mean", mean),
            ("the running variance", variance),
        ];
        let is_wide = weight.or(bias).or(mean).is_some_and(|first| first.dtype() == DType::F32);
        let dtype = if is_wide { DType::F32 } else { input.dtype() };
        for (what, parameter) in named {
            parameter.map_or(Ok(()), |parameter| self.check_exactly(what, parameter, dtype, &[channels]))?;
        }
        if let Some(residual) = residual {
            self.check_exactly("the residual", residual, input.dtype(), input.shape())?;
        }
        if let Some(Running { batches: Some(batches), .. }) = &running {
            self.check_exactly("the count of batches", batches, DType::I32, &[2])?;
        }

        let mut statistics = self.context().allocate(Role::Output, DType::F32, &[4, channels])?;
        // SAFETY: every tensor was checked against the input, and the statistics are new.
        let output = self.produce(input.dtype(), input.shape(), |operations, context, output| unsafe {
            operations.batch_norm(context, input, layer, running, [&mut statistics, output])
        })?;
        let kept = (relu && residual.is_some()).then(|| output.first_rows(output.rows()));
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
        let (channels, dtype, shape) = (self.check_batch(input)?, input.dtype(), input.shape());
        self.check_exactly("the upstream gradient", upstream, dtype, shape)?;
        self.check_exactly("the norm's state", &state.statistics, DType::F32, &[4, channels])?;
        if let Some(output) = &state.output {
            self.check_exactly("the norm's result", output, dtype, shape)?;
        }
        require!(
            state.parameters.is_none_or(|parameters| [dtype, DType::F32].contains(&parameters)),
            "the input is {dtype}, and the norm's was not; pass the same"
        );
        let matrix = || self.context().allocate(Role::Output, dtype, shape);
        let vector = |dtype| match input.is_empty() {
            true => self.cast(&self.upload(&vec![0f32; channels], &[channels])?, dtype),
            false => self.context().allocate(Role::Output, dtype, &[channels]),
        };
        let affine = state.parameters.map(|dtype| Ok([vector(dtype)?, vector(dtype)?])).transpose()?;
        let residual = state.output.as_ref().map(|_| matrix()).transpose()?;
        let mut gradients = NormGradients { input: matrix()?, residual, affine };
        if !input.is_empty() {
            // SAFETY: every tensor was checked against the input, or made for it.
            unsafe {
                self.operations().batch_norm_gradient(
                    self.context(),
                    input,
                    state,
                    upstream,
                    &mut gradients,
                )?
            };
        }
        Ok(gradients)
    }

    /// The channels of a norm's input.
    fn check_batch(&self, input: &Tensor) -> Result<usize> {
        self.check_float("the input", input)?;
        require!(
            self.context().tape().is_none(),
            "a batch's statistics cannot be recorded, since its rows vary"
        );
        let shape = input.shape();
        require!(
            shape.len() == 2 && shape[0] <= MAX_ROWS,
            "the input has shape {shape:?}; it must be [rows, channels]"
        );
        check_channels("the input", shape[1]).map(|()| shape[1])
    }
}
