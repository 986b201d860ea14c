//! The output that every plan of a search must give.

use sparsefold_core::{Format, Problem};

/// The values, and how far rounding may take another plan's from them.
pub(crate) struct Expected {
    values: Vec<f32>,
    tolerance: f32,
    /// A sum that cancels still has the rounding error of its terms, so no value counts as smaller than this.
    floor: f32,
}

impl Expected {
    pub(crate) fn new(problem: &Problem, values: Vec<f32>) -> Option<Self> {
        let squares: f64 = values.iter().map(|&value| f64::from(value).powi(2)).sum();
        let typical = (squares / values.len() as f64).sqrt() as f32;
        let (tolerance, least_normal) = match problem.dtype.format() {
            Format::F16 => (4e-3, 6.2e-5),
            Format::F32 if !problem.tf32 => (2e-4, f32::MIN_POSITIVE),
            Format::F32 | Format::BF16 | Format::I8 | Format::I32 => (2e-2, f32::MIN_POSITIVE),
        };
        (typical.is_finite() && typical >= least_normal).then_some(Self { values, tolerance, floor: typical })
    }

    /// The same standard for a part of the output.
    pub(crate) fn part(&self, values: Vec<f32>) -> Self {
        Self { values, ..*self }
    }

    pub(crate) fn agrees_with(&self, actual: &[f32]) -> bool {
        let mut pairs = actual.iter().zip(&self.values);
        pairs.all(|(actual, expected)| {
            (actual - expected).abs() <= self.tolerance * (expected.abs() + self.floor)
        })
    }
}
