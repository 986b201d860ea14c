//! The checks that stand between a caller and a backend.

use sparsefold_core::{DType, MAX_CHANNELS, Result, Selector, Sites, Tensor, require};

use crate::Device;

pub(crate) fn check_channels(what: &str, channels: usize) -> Result<()> {
    require!(
        (1..=MAX_CHANNELS).contains(&channels),
        "{what} has {channels} channels; it needs 1 to {MAX_CHANNELS}"
    );
    Ok(())
}

impl Device {
    pub(crate) fn check_device(&self, what: &str, device: Selector) -> Result<()> {
        let here = self.selector();
        require!(device == here, "{what} is on {device}, but the operation runs on {here}; use one device");
        Ok(())
    }

    pub(crate) fn check_float(&self, what: &str, tensor: &Tensor) -> Result<()> {
        self.check_device(what, tensor.device())?;
        let dtype = tensor.dtype();
        require!(DType::FLOATS.contains(&dtype), "{what} is {dtype}; it must be f32, f16 or bf16");
        Ok(())
    }

    /// Checks that a tensor has a type that convolutions multiply.
    pub(crate) fn check_factor(&self, what: &str, tensor: &Tensor) -> Result<()> {
        self.check_device(what, tensor.device())?;
        let dtype = tensor.dtype();
        require!(dtype != DType::I32, "{what} is {dtype}; it must be f32, f16, bf16 or i8");
        Ok(())
    }

    /// Checks a tensor whose type and shape the other arguments decide.
    pub(crate) fn check_exactly(
        &self,
        what: &str,
        tensor: &Tensor,
        dtype: DType,
        shape: &[usize],
    ) -> Result<()> {
        self.check_device(what, tensor.device())?;
        require!(tensor.dtype() == dtype, "{what} is {}; it must be {dtype} here", tensor.dtype());
        require!(tensor.shape() == shape, "{what} has shape {:?}; it must be {shape:?} here", tensor.shape());
        Ok(())
    }

    /// Checks that `features` has one row of floats for each row of `sites`.
    pub(crate) fn check_features(&self, what: &str, features: &Tensor, sites: &Sites) -> Result<()> {
        self.check_float(what, features)?;
        self.check_rows(what, features, sites)
    }

    /// Checks that `features` has one row for each row of `sites`.
    pub(crate) fn check_rows(&self, what: &str, features: &Tensor, sites: &Sites) -> Result<()> {
        self.check_device("the tensor of coords", sites.device())?;
        let (shape, rows) = (features.shape(), sites.rows());
        require!(
            shape.len() == 2 && shape[0] == rows,
            "{what} has shape {shape:?}; its sites have {rows} rows, so it must be [{rows}, channels]"
        );
        check_channels(what, shape[1])
    }
}
