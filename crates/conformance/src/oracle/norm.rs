//! Standardising sets of elements: a row for layer norm, and a sample's group of channels for group norm.

use crate::array::Sum;

/// The elements of one set, less their mean and divided by their deviation.
pub struct Standardized {
    /// Each with the size of its error, which a large mean makes large.
    pub values: Vec<Sum>,
    inverse_deviation: f64,
    is_centred: bool,
}

impl Standardized {
    pub fn new(values: &[f64], epsilon: f32, is_centred: bool) -> Self {
        let mean = if is_centred { average(values.iter().copied()) } else { 0.0 };
        let variance = average(values.iter().map(|value| (value - mean).powi(2)));
        let inverse_deviation = (variance + f64::from(epsilon)).sqrt().recip();
        // The mean is kept in `f32`, whose last bit counts for this many of a deviation's.
        let blur = 1.0 + mean.abs() * inverse_deviation / 8.0;
        let standard = values.iter().map(|value| (value - mean) * inverse_deviation);
        let values = standard.map(|value| Sum::about(value, blur * (1.0 + value.abs()))).collect();
        Self { values, inverse_deviation, is_centred }
    }

    /// The gradients of the elements, from those of their standardised values.
    pub fn gradient(&self, upstream: &[Sum]) -> impl Iterator<Item = Sum> {
        let pairs = || upstream.iter().zip(&self.values);
        let shift = if self.is_centred { average(upstream.iter().map(|own| own.value)) } else { 0.0 };
        let stretch = average(pairs().map(|(own, standard)| own.value * standard.value));
        let size = average(pairs().map(|(own, standard)| own.magnitude * (1.0 + standard.value.abs())));
        pairs().map(move |(own, standard)| {
            let magnitude =
                own.magnitude + size * (1.0 + standard.value.abs()) + stretch.abs() * standard.magnitude;
            Sum::about(
                (own.value - shift - standard.value * stretch) * self.inverse_deviation,
                magnitude * self.inverse_deviation,
            )
        })
    }
}

fn average(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_is_that_of_the_values() {
        let (values, upstream) = ([0.3, -1.0, 2.5, 0.9], [1.0, -2.0, 0.5, 3.0]);
        for is_centred in [true, false] {
            let loss = |values: &[f64]| -> f64 {
                Standardized::new(values, 0.1, is_centred)
                    .values
                    .iter()
                    .zip(upstream)
                    .map(|(a, b)| a.value * b)
                    .sum()
            };
            let (standard, upstream) =
                (Standardized::new(&values, 0.1, is_centred), upstream.map(|value| Sum::about(value, 0.0)));
            for (at, gradient) in standard.gradient(&upstream).enumerate() {
                let mut moved = values;
                moved[at] += 1e-7;
                assert!(((loss(&moved) - loss(&values)) / 1e-7 - gradient.value).abs() < 1e-5);
            }
        }
    }
}
