//! Compares two results element by element.

use anyhow::Result;
use sparsefold::{DType, Device, PostOp, Tensor};
use sparsefold_core::Format;

/// A tensor's values on the host.
pub fn download(device: &Device, tensor: &Tensor) -> Result<Vec<f32>> {
    // A kernel bundle has the casts between floats.
    let floats = match DType::FLOATS.contains(&tensor.dtype()) {
        true => device.cast(tensor, DType::F32),
        false => device.apply(tensor, &[PostOp::Cast(DType::F32)]),
    };
    Ok(device.download(&floats?)?)
}

pub fn norm(values: &[f32]) -> f64 {
    values.iter().fold(0.0, |sum, &value| sum + f64::from(value).powi(2)).sqrt()
}

/// The largest [`worst_error`] that rounding to `dtype` explains, after as many as 60 layers.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype.format() {
        Format::BF16 => 8e-2,
        Format::F16 => 1e-2,
        Format::F32 | Format::I32 | Format::I8 => 1e-4,
    }
}

/// The largest difference of any element, which is infinite if one is not a number.
///
/// A sum's rounding error follows the size of its terms, not of its result. So each difference is relative to
/// the largest expected value in its row, or to the root mean square of all rows if that is larger.
pub fn worst_error(actual: &[f32], expected: &[f32], columns: usize) -> f64 {
    let typical = (norm(expected) / (expected.len() as f64).sqrt()).max(f64::MIN_POSITIVE);
    let row_error = |(actual, expected): (&[f32], &[f32])| {
        let differences = actual.iter().zip(expected).map(|(a, b)| (a - b).abs());
        let worst =
            differences.map(|error| if error.is_nan() { f32::INFINITY } else { error }).fold(0.0, f32::max);
        let scale = expected.iter().map(|value| value.abs()).fold(0.0, f32::max);
        if worst.is_finite() { f64::from(worst) / typical.max(scale.into()) } else { f64::INFINITY }
    };
    actual.chunks(columns).zip(expected.chunks(columns)).map(row_error).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_element_shows_at_the_scale_of_its_row() {
        let expected = [8.0, 0.0, 0.0, 0.0];
        assert_eq!(worst_error(&expected, &expected, 2), 0.0);
        assert_eq!(worst_error(&[8.0, 1.0, 0.0, 0.0], &expected, 2), 0.125);
        assert_eq!(worst_error(&[8.0, 0.0, 0.0, 1.0], &expected, 2), 0.25);
    }

    #[test]
    fn a_value_that_is_not_finite_never_passes() {
        for odd in [f32::NAN, f32::INFINITY] {
            assert_eq!(worst_error(&[1.0, odd], &[1.0, 1.0], 2), f64::INFINITY);
            assert_eq!(worst_error(&[1.0, 1.0], &[1.0, odd], 2), f64::INFINITY);
            assert_eq!(worst_error(&[odd], &[odd], 1), f64::INFINITY);
        }
    }
}
