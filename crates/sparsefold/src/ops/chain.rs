//! Chains of post-operations.

use sparsefold_core::{
    PostOp, Result, Tensor,
    ops::{Inputs, apply::Apply},
};

use crate::{Device, Gradients};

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
        self.result(Apply, Inputs::new(&[Some(input)]).then(chain))
    }

    /// The gradients of [`apply`](Self::apply) for a float input, from `upstream`, that of its result.
    ///
    /// Casts between floats let gradients through, and at a kink the slope is PyTorch's.
    pub fn apply_gradients(
        &self,
        input: &Tensor,
        chain: &[PostOp<'_>],
        upstream: &Tensor,
    ) -> Result<Gradients> {
        self.gradients(Apply.into(), Inputs::new(&[Some(input)]).then(chain), upstream)
    }
}
