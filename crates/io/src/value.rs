//! One number of a file, with all its digits.

use std::fmt;

/// A value as its file holds it. No one type would do: a time in nanoseconds needs more bits than `f64` has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// A value of a signed integer type.
    Signed(i64),
    /// A value of an unsigned integer type.
    Unsigned(u64),
    /// Any other.
    Float(f64),
}

impl Value {
    pub(crate) const MISSING: Self = Self::Float(f64::NAN);
    /// Below this, `f64` holds every integer.
    pub(crate) const EXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

    /// The nearest `f64`.
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Signed(value) => value as f64,
            Self::Unsigned(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value, if it is a whole number.
    pub fn to_integer(self) -> Option<i128> {
        match self {
            Self::Signed(value) => Some(value.into()),
            Self::Unsigned(value) => Some(value.into()),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }

    /// The value of some text whose nearest `f64` is `nearest`.
    pub(crate) fn of_text(text: &str, nearest: f64) -> Self {
        let integer = || text.parse().map(Self::Signed).or_else(|_| text.parse().map(Self::Unsigned)).ok();
        (nearest.abs() >= Self::EXACT_INTEGERS).then(integer).flatten().unwrap_or(Self::Float(nearest))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signed(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
        }
    }
}
