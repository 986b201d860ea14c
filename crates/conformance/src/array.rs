//! Tensors on the host, and how far a device may stray from them.

use sparsefold::{DType, Device, Result, Tensor, bf16, f16};
use sparsefold_core::Format;

use crate::{Mismatch, oracle::chain::Estimate};

/// A tensor's values, each exactly representable in its type.
#[derive(Clone, Debug)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

/// The nearest value of the type.
pub fn round(dtype: DType, value: f64) -> f64 {
    match dtype.format() {
        Format::F32 => f64::from(value as f32),
        Format::F16 => f16::from_f32(value as f32).to_f64(),
        Format::BF16 => bf16::from_f32(value as f32).to_f64(),
        Format::I8 => f64::from(value.round_ties_even() as i8),
        Format::I32 => value,
    }
}

/// The most that rounding a value of this size to the type can change it.
fn rounding_error(dtype: DType, size: f64) -> f64 {
    let (relative, absolute) = match dtype.format() {
        Format::F16 => (-11, -25),
        Format::BF16 => (-8, -126),
        Format::F32 | Format::I32 | Format::I8 => (-24, -126),
    };
    size * 2f64.powi(relative) + 2f64.powi(absolute)
}

impl Array {
    /// Rounds the values to the type.
    pub fn new(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = impl Into<f64>>) -> Self {
        let values: Vec<_> = values.into_iter().map(|value| round(dtype, value.into())).collect();
        assert_eq!(values.len(), shape.iter().product::<usize>(), "the values do not fill {shape:?}");
        Self { dtype, shape: shape.to_vec(), values }
    }

    /// A vector of `i32`.
    pub fn list(values: &[i32]) -> Self {
        Self::new(DType::I32, &[values.len()], values.iter().copied())
    }

    pub fn columns(&self) -> usize {
        self.shape[1..].iter().product()
    }

    pub fn row(&self, row: usize) -> &[f64] {
        let columns = self.columns();
        &self.values[row * columns..][..columns]
    }

    pub fn upload(&self, device: &Device) -> Result<Tensor> {
        fn typed<T: sparsefold::Element>(array: &Array, device: &Device, to: fn(f64) -> T) -> Result<Tensor> {
            device.upload(&array.values.iter().copied().map(to).collect::<Vec<_>>(), &array.shape)
        }
        match self.dtype.format() {
            Format::F32 => typed(self, device, |value| value as f32),
            Format::F16 => typed(self, device, f16::from_f64),
            Format::BF16 => typed(self, device, bf16::from_f64),
            Format::I8 => typed(self, device, |value| value as i8),
            Format::I32 => typed(self, device, |value| value as i32),
        }
    }

    pub fn download(device: &Device, tensor: &Tensor) -> Result<Self> {
        fn typed<T: sparsefold::Element + Into<f64>>(device: &Device, tensor: &Tensor) -> Result<Vec<f64>> {
            Ok(device.download::<T>(tensor)?.into_iter().map(Into::into).collect())
        }
        let values = match tensor.dtype().format() {
            Format::F32 => typed::<f32>(device, tensor),
            Format::F16 => typed::<f16>(device, tensor),
            Format::BF16 => typed::<bf16>(device, tensor),
            Format::I8 => typed::<i8>(device, tensor),
            Format::I32 => typed::<i32>(device, tensor),
        };
        Ok(Self { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), values: values? })
    }
}

/// A sum, with what bounds the error of computing it in floating point.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    pub value: f64,
    /// The sum of the terms' absolute values.
    pub magnitude: f64,
    pub terms: u32,
    /// The part of the magnitude that comes from products with a subnormal 16-bit factor.
    pub flushable: f64,
}

impl Sum {
    /// A value that is the result of a few steps on numbers of this size.
    pub fn about(value: f64, magnitude: f64) -> Self {
        Self { value, magnitude, terms: 64, flushable: 0.0 }
    }

    /// Adds a term that has an error of its own.
    pub fn include(&mut self, term: Self) {
        self.value += term.value;
        self.magnitude += term.magnitude;
        self.flushable += term.flushable;
        self.terms = self.terms.max(term.terms) + 1;
    }

    pub fn add(&mut self, term: f64) {
        self.value += term;
        self.magnitude += term.abs();
        self.terms += 1;
    }

    /// Adds the product of two numbers of a type.
    pub fn add_product(&mut self, dtype: DType, a: f64, b: f64) {
        let least_normal = match dtype.format() {
            Format::F16 => f16::MIN_POSITIVE.to_f64_const(),
            Format::BF16 => bf16::MIN_POSITIVE.to_f64_const(),
            Format::F32 | Format::I32 | Format::I8 => 0.0,
        };
        self.add(a * b);
        if a.abs().min(b.abs()) < least_normal {
            self.flushable += (a * b).abs();
        }
    }

    /// The sum as a device has it before any rounding.
    pub fn estimate(&self, accuracy: Accuracy) -> Estimate {
        let Self { value, magnitude, terms, flushable } = *self;
        if accuracy == Accuracy::Exact || !value.is_finite() {
            return Estimate { value, error: 0.0 };
        }
        let operands = if accuracy == Accuracy::Tf32 { 2f64.powi(-9) } else { 0.0 };
        // The partial sums of terms with random signs grow as the root of their number.
        let relative = operands + (8.0 + f64::from(terms).sqrt()) * f64::from(f32::EPSILON);
        let flushed = if accuracy == Accuracy::Flushing { flushable } else { 0.0 };
        Estimate { value, error: relative * magnitude + flushed }
    }
}

/// What a device's sums are held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accuracy {
    /// Every partial sum fits `f32`, or is kept in `i32`, so the result is the true sum, rounded once.
    Exact,
    /// Sums in `f32`, in any order, with the truncation that matrix units use.
    Single,
    /// As `Single`, with both factors of each term cut to ten bits of mantissa.
    Tf32,
    /// As `Single`, where any product with a subnormal 16-bit factor may be left out.
    Flushing,
}

/// What a result must be.
#[derive(Clone, Debug)]
pub struct Expected {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Each element's value and tolerance.
    elements: Vec<(f64, f64)>,
}

impl From<Array> for Expected {
    fn from(Array { dtype, shape, values }: Array) -> Self {
        Self { dtype, shape, elements: values.into_iter().map(|value| (value, 0.0)).collect() }
    }
}

impl Expected {
    pub fn sums(dtype: DType, shape: &[usize], sums: &[Sum], accuracy: Accuracy) -> Self {
        let rounded = |sum: &Sum| match sum.estimate(accuracy) {
            Estimate { value, error: 0.0 } => Estimate { value: round(dtype, value), error: 0.0 },
            Estimate { value, error } => {
                Estimate { value, error: error + rounding_error(dtype, value.abs() + error) }
            }
        };
        Self::estimates(dtype, shape, sums.iter().map(rounded))
    }

    pub fn estimates(dtype: DType, shape: &[usize], estimates: impl Iterator<Item = Estimate>) -> Self {
        let elements = estimates.map(|Estimate { value, error }| (value, error)).collect();
        Self { dtype, shape: shape.to_vec(), elements }
    }

    /// The first element of `actual` that is wrong, and the number of such elements.
    pub fn compare(&self, actual: &[f64]) -> Option<(Mismatch, usize)> {
        let mut wrong =
            self.elements.iter().zip(actual).enumerate().filter(|&(_, (&(value, tolerance), &actual))| {
                !(actual == value
                    || (actual - value).abs() <= tolerance
                    || (actual.is_nan() && value.is_nan()))
            });
        let (position, (&(value, tolerance), &actual)) = wrong.next()?;
        Some((mismatch(&self.shape, position, value, actual, tolerance), 1 + wrong.count()))
    }
}

/// Describes the element at a row-major position.
pub fn mismatch(
    shape: &[usize],
    mut position: usize,
    expected: f64,
    actual: f64,
    tolerance: f64,
) -> Mismatch {
    let mut index = shape.to_vec();
    for extent in index.iter_mut().rev() {
        (*extent, position) = (position % *extent, position / *extent);
    }
    Mismatch { index, expected: format!("{expected:?}"), actual: format!("{actual:?}"), tolerance }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tolerances_tell_the_precisions_apart() {
        let sum = [Sum { value: 8.0, magnitude: 100.0, terms: 400, flushable: 0.0 }];
        let accepts = |dtype, accuracy, error: f64| {
            Expected::sums(dtype, &[1], &sum, accuracy).compare(&[8.0 + error]).is_none()
        };
        assert!(!accepts(DType::F32, Accuracy::Exact, 1e-6));
        assert!(accepts(DType::F32, Accuracy::Single, 1e-5) && !accepts(DType::F32, Accuracy::Single, 1e-3));
        assert!(accepts(DType::F32, Accuracy::Tf32, 1e-2));
        assert!(accepts(DType::F16, Accuracy::Single, 3e-3) && !accepts(DType::F16, Accuracy::Single, 7e-3));
    }

    #[test]
    fn only_a_device_that_flushes_may_lose_a_product_and_only_a_subnormal_one() {
        let may_lose = |accuracy, factor: f64| {
            let mut sum = Sum::default();
            sum.add_product(DType::F16, factor, 1024.0);
            Expected::sums(DType::F16, &[1], &[sum], accuracy).compare(&[0.0]).is_none()
        };
        let (subnormal, normal) = (2f64.powi(-15), 2f64.powi(-14));
        assert!(may_lose(Accuracy::Flushing, subnormal));
        assert!(!may_lose(Accuracy::Flushing, normal) && !may_lose(Accuracy::Single, subnormal));
    }
}
