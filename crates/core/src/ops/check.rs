//! The checks that definitions share. `what` is a tensor's name in messages.

use crate::{DType, Result, Sites, Tensor, require};

/// The most channels that features may have.
pub const MAX_CHANNELS: usize = 1 << 20;

/// Checks a number of channels.
pub fn check_channels(what: &str, channels: usize) -> Result<()> {
    require!(
        (1..=MAX_CHANNELS).contains(&channels),
        "{what} has {channels} channels; it needs 1 to {MAX_CHANNELS}"
    );
    Ok(())
}

/// Checks that a type is a float.
pub fn check_float(what: &str, dtype: DType) -> Result<()> {
    require!(DType::FLOATS.contains(&dtype), "{what} is {dtype}; it must be f32, f16 or bf16");
    Ok(())
}

/// Checks that a type is one that convolutions multiply.
pub fn check_factor(what: &str, dtype: DType) -> Result<()> {
    require!(
        DType::FLOATS.contains(&dtype) || dtype == DType::I8,
        "{what} is {dtype}; it must be f32, f16, bf16 or i8"
    );
    Ok(())
}

/// Checks a tensor whose type and shape the other arguments decide.
pub fn check_exactly(what: &str, tensor: &Tensor, dtype: DType, shape: &[usize]) -> Result<()> {
    require!(tensor.dtype() == dtype, "{what} is {}; it must be {dtype} here", tensor.dtype());
    require!(tensor.shape() == shape, "{what} has shape {:?}; it must be {shape:?} here", tensor.shape());
    Ok(())
}

/// Checks a tensor of any float type whose shape the other arguments decide.
pub fn check_floats(what: &str, tensor: &Tensor, shape: &[usize]) -> Result<()> {
    check_float(what, tensor.dtype())?;
    check_exactly(what, tensor, tensor.dtype(), shape)
}

/// Checks a float tensor of shape `[rows, channels]`, and returns that shape.
pub fn check_matrix(what: &str, tensor: &Tensor) -> Result<[usize; 2]> {
    check_float(what, tensor.dtype())?;
    let shape = tensor.shape();
    require!(
        shape.len() == 2 && shape[0] <= crate::MAX_ROWS,
        "{what} has shape {shape:?}; it must be [rows, channels]"
    );
    check_channels(what, shape[1]).map(|()| [shape[0], shape[1]])
}

/// Checks that `features` has one row of floats for each row of `sites`.
pub fn check_features(what: &str, features: &Tensor, sites: &Sites) -> Result<()> {
    check_float(what, features.dtype())?;
    check_rows(what, features, sites)
}

/// Checks that `features` has one row for each row of `sites`.
pub fn check_rows(what: &str, features: &Tensor, sites: &Sites) -> Result<()> {
    let (shape, rows) = (features.shape(), sites.rows());
    require!(
        shape.len() == 2 && shape[0] == rows,
        "{what} has shape {shape:?}; its sites have {rows} rows, so it must be [{rows}, channels]"
    );
    check_channels(what, shape[1])
}
