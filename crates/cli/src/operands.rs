//! Made-up values for a layer that is to be timed or checked.

use sparsefold::{DType, Device, PostOp, Result, Tensor};
use sparsefold_net::Random;

/// The standard deviation of values that are spread evenly over `i8`.
pub const BYTE_DEVIATION: f32 = 73.0;

/// Values of this standard deviation in `dtype`. As `i8` they are scaled to fill its range.
pub fn round(device: &Device, values: &Tensor, deviation: f32, dtype: DType) -> Result<Tensor> {
    match dtype {
        DType::I8 => {
            device.apply(values, &[PostOp::Multiply(BYTE_DEVIATION / deviation), PostOp::Cast(dtype)])
        }
        _ => device.cast(values, dtype),
    }
}

/// Keeps the two largest of each four input channels.
pub fn prune(device: &Device, weight: &Tensor) -> Result<Tensor> {
    let mut values = device.download::<f32>(weight)?;
    for run in values.chunks_mut(weight.shape()[2]).flat_map(|row| row.chunks_mut(4)) {
        let mut by_size: Vec<_> = run.iter_mut().collect();
        by_size.sort_by(|a, b| b.abs().total_cmp(&a.abs()));
        by_size.into_iter().skip(2).for_each(|value| *value = 0.0);
    }
    device.upload(&values, weight.shape())
}

/// Random features. Their rows recur, because drawing them all would take longer than a search.
pub fn features(
    device: &Device,
    dtype: DType,
    [rows, columns]: [usize; 2],
    deviation: f32,
) -> Result<Tensor> {
    const DISTINCT: usize = 1021;
    let few = Random::new(1).tensor(device, dtype, &[DISTINCT.min(rows), columns], deviation)?;
    let numbers = Vec::from_iter((0..rows).map(|row| (row % DISTINCT) as i32));
    device.gather(&few, &device.upload(&numbers, &[rows])?)
}
