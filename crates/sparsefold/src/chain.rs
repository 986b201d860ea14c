//! Chains of post-operations.

use sparsefold_core::{DType, MAX_POST_OPS, PostOp, Result, Tensor, require};

use crate::{Device, validate::check_channels};

impl Device {
    /// Applies a chain to each element of a tensor of any type, whose last dimension is its channels.
    ///
    /// The result has the type of a last [`PostOp::Cast`]. Without one, floats keep their type and integers
    /// become `f32`.
    ///
    /// ```
    /// use sparsefold::{DType, Device, PostOp};
    ///
    /// let device = Device::best()?;
    /// let features = device.upload(&[-1.0f32, 0.26, 40.0], &[1, 3])?;
    /// let quantized = device.apply(&features, &[PostOp::Multiply(10.0), PostOp::Cast(DType::I8)])?;
    /// assert_eq!(device.download::<i8>(&quantized)?, [-10, 3, 127]);
    /// # Ok::<(), sparsefold::Error>(())
    /// ```
    pub fn apply(&self, input: &Tensor, chain: &[PostOp<'_>]) -> Result<Tensor> {
        self.check_device("the input", input.device())?;
        let dtype = self.check_chain(chain, input.dtype(), input.shape())?;
        // SAFETY: the chain was checked against the shape, which the input and output share.
        self.produce(dtype, input.shape(), |operations, context, output| unsafe {
            operations.apply(context, input, chain, output)
        })
    }

    /// Checks a chain for values of one type and shape, and gives the type of its result.
    pub(crate) fn check_chain(&self, chain: &[PostOp<'_>], dtype: DType, shape: &[usize]) -> Result<DType> {
        let steps = chain.len();
        require!(steps <= MAX_POST_OPS, "a chain has {steps} post-operations; split it after {MAX_POST_OPS}");
        let channels = shape.last().copied().unwrap_or(1);
        let per_channel = |what, tensor: &Tensor| {
            check_channels(what, channels)?;
            self.check_float(what, tensor)?;
            self.check_exactly(what, tensor, tensor.dtype(), &[channels])
        };
        for &step in chain {
            match step {
                PostOp::Bias(bias) => per_channel("the bias", bias)?,
                PostOp::Scale(scale) => per_channel("the scale", scale)?,
                PostOp::Normalize(variance, _) => per_channel("the variance", variance)?,
                PostOp::Residual(residual) | PostOp::ScaledResidual(residual, _) => {
                    self.check_factor("the residual", residual)?;
                    self.check_exactly("the residual", residual, residual.dtype(), shape)?;
                }
                PostOp::Clamp(low, high) => {
                    require!(low <= high, "a clamp runs from {low} to {high}; give the lower bound first");
                }
                PostOp::Cast(to) => {
                    require!(to != DType::I32, "a chain cannot cast to {to}; use f32, f16, bf16 or i8");
                }
                _ => {}
            }
        }
        Ok(match chain.last() {
            Some(&PostOp::Cast(to)) => to,
            _ if DType::FLOATS.contains(&dtype) => dtype,
            _ => DType::F32,
        })
    }
}
