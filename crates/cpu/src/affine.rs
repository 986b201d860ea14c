//! Several steps of a chain in one pass: those of a batch norm and its ReLU.

use std::ops::Range;

use sparsefold_core::{PostOp, Result};

use crate::{
    floats::load,
    memory::{LINE_FLOATS, filled},
};

/// `max((x * first + shift) * second + bias, floor)`, with all but the floor by channel.
///
/// Neighbouring factors are multiplied beforehand. Terms keep their places, so a large mean still cancels exactly.
pub struct Affine {
    /// `first`, `shift`, `second` and `bias`.
    parts: [Vec<f32>; 4],
    floor: f32,
}

impl Affine {
    /// As many of the first steps as fit, and the others; or nothing, unless one of those tells channels apart.
    pub fn take<'s, 'a>(mut steps: &'s [PostOp<'a>]) -> Result<Option<(Self, &'s [PostOp<'a>])>> {
        let Some(PostOp::Bias(tensor) | PostOp::Scale(tensor) | PostOp::Normalize(tensor, _)) =
            steps.iter().find(|step| !matches!(step, PostOp::Multiply(_)))
        else {
            return Ok(None);
        };
        // Adding a negative zero changes no value, not even a zero's sign.
        let each = |value| filled(value, tensor.len());
        let (mut parts, mut values) = ([each(1.0)?, each(-0.0)?, each(1.0)?, each(-0.0)?], each(0.0)?);
        for [factors, terms] in parts.as_chunks_mut().0 {
            while let [step, later @ ..] = steps
                && read_factors(step, &mut values)
                && can_join(factors, &values)
            {
                factors.iter_mut().zip(&values).for_each(|(factor, value)| *factor *= value);
                steps = later;
            }
            if let [PostOp::Bias(bias), later @ ..] = steps {
                load(bias, 0, terms);
                steps = later;
            }
        }
        Ok(Some(match steps {
            [PostOp::Relu, later @ ..] => (Self { parts, floor: 0.0 }, later),
            _ => (Self { parts, floor: f32::NEG_INFINITY }, steps),
        }))
    }

    /// Changes rows that have these channels, and are `pitch` apart.
    #[inline(always)]
    pub fn apply(&self, channels: Range<usize>, pitch: usize, values: &mut [f32]) {
        let whole = channels.len() / LINE_FLOATS * LINE_FLOATS;
        for column in (0..whole).step_by(LINE_FLOATS) {
            self.apply_to_columns::<LINE_FLOATS>(channels.start + column, pitch, &mut values[column..]);
        }
        for column in whole..channels.len() {
            self.apply_to_columns::<1>(channels.start + column, pitch, &mut values[column..]);
        }
    }

    /// Changes the first `N` values of each row, whose parts stay in registers.
    #[inline(always)]
    fn apply_to_columns<const N: usize>(&self, channel: usize, pitch: usize, values: &mut [f32]) {
        let (mut parts, floor) = ([[0.0; N]; 4], self.floor);
        for (own, all) in parts.iter_mut().zip(&self.parts) {
            own.copy_from_slice(&all[channel..][..N]);
        }
        let [first, shift, second, bias] = parts;
        for row in values.chunks_mut(pitch) {
            for (lane, x) in row[..N].iter_mut().enumerate() {
                let y = (*x * first[lane] + shift[lane]) * second[lane] + bias[lane];
                *x = if y < floor { floor } else { y };
            }
        }
    }
}

/// Whether no product of two factors overflows or underflows.
fn can_join(factors: &[f32], others: &[f32]) -> bool {
    factors
        .iter()
        .zip(others)
        .all(|(factor, &other)| factor.abs() == 1.0 || other == 0.0 || (factor * other).is_normal())
}

/// Whether the step multiplies, and if so each channel's factor.
fn read_factors(step: &PostOp<'_>, factors: &mut [f32]) -> bool {
    match *step {
        PostOp::Multiply(factor) => factors.fill(factor),
        PostOp::Scale(scale) => load(scale, 0, factors),
        PostOp::Normalize(variance, epsilon) => {
            load(variance, 0, factors);
            factors.iter_mut().for_each(|variance| *variance = (*variance + epsilon).sqrt().recip());
        }
        _ => return false,
    }
    true
}
