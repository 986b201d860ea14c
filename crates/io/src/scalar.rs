//! The types of number that files hold.

use std::{fmt, str::FromStr};

use half::f16;

use crate::Value;

/// The type of a value in a binary file. It parses from, and prints as, Rust's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scalar {
    /// NumPy's `int8`.
    I8,
    /// NumPy's `uint8`.
    U8,
    /// NumPy's `int16`.
    I16,
    /// NumPy's `uint16`.
    U16,
    /// NumPy's `int32`.
    I32,
    /// NumPy's `uint32`.
    U32,
    /// NumPy's `int64`.
    I64,
    /// NumPy's `uint64`.
    U64,
    /// NumPy's `float16`.
    F16,
    /// NumPy's `float32`.
    F32,
    /// NumPy's `float64`.
    F64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Little,
    Big,
}

impl Scalar {
    /// The type with this letter, `i`, `u` or `f` in either case, and this many bytes.
    pub(crate) fn new(letter: char, len: usize) -> Option<Self> {
        Some(match (letter.to_ascii_lowercase(), len) {
            ('i', 1) => Self::I8,
            ('u', 1) => Self::U8,
            ('i', 2) => Self::I16,
            ('u', 2) => Self::U16,
            ('i', 4) => Self::I32,
            ('u', 4) => Self::U32,
            ('i', 8) => Self::I64,
            ('u', 8) => Self::U64,
            ('f', 2) => Self::F16,
            ('f', 4) => Self::F32,
            ('f', 8) => Self::F64,
            _ => return None,
        })
    }

    pub(crate) fn len(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// NumPy's and PCD's letter for its kind: `i`, `u` or `f`.
    pub(crate) fn letter(self) -> char {
        match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => 'i',
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => 'u',
            Self::F16 | Self::F32 | Self::F64 => 'f',
        }
    }

    /// The nearest `f64` to the value at the start of `bytes`.
    pub(crate) fn decode(self, bytes: &[u8], order: Order) -> f64 {
        self.value(bytes, order).to_f64()
    }

    /// The value at the start of `bytes`.
    #[inline]
    pub(crate) fn value(self, bytes: &[u8], order: Order) -> Value {
        macro_rules! read {
            ($type:ty) => {{
                let bytes = *bytes.first_chunk().expect("the caller has checked the length");
                if order == Order::Big {
                    <$type>::from_be_bytes(bytes)
                } else {
                    <$type>::from_le_bytes(bytes)
                }
            }};
        }
        match self {
            Self::I8 => Value::Signed(read!(i8).into()),
            Self::U8 => Value::Unsigned(read!(u8).into()),
            Self::I16 => Value::Signed(read!(i16).into()),
            Self::U16 => Value::Unsigned(read!(u16).into()),
            Self::I32 => Value::Signed(read!(i32).into()),
            Self::U32 => Value::Unsigned(read!(u32).into()),
            Self::I64 => Value::Signed(read!(i64)),
            Self::U64 => Value::Unsigned(read!(u64)),
            Self::F16 => Value::Float(read!(f16).into()),
            Self::F32 => Value::Float(read!(f32).into()),
            Self::F64 => Value::Float(read!(f64)),
        }
    }

    /// A value's little-endian bytes and then padding, if this type holds it exactly.
    #[inline]
    pub(crate) fn encode(self, value: Value) -> Option<[u8; 8]> {
        let nearest = value.to_f64();
        let (bits, held) = match self {
            Self::F16 => (f16::from_f64(nearest).to_bits().into(), f16::from_f64(nearest).into()),
            Self::F32 => ((nearest as f32).to_bits().into(), (nearest as f32).into()),
            Self::F64 => (nearest.to_bits(), nearest),
            _ => {
                let integer = value.to_integer()?;
                let bytes = (integer as u64).to_le_bytes();
                return (self.value(&bytes, Order::Little).to_integer() == Some(integer)).then_some(bytes);
            }
        };
        let is_exact = match value {
            Value::Float(_) => held == nearest || nearest.is_nan(),
            _ => Value::Float(held).to_integer() == value.to_integer(),
        };
        is_exact.then(|| u64::to_le_bytes(bits))
    }

    /// What a value that was written as text would be in the binary form of the same file.
    pub(crate) fn round(self, value: Value) -> Value {
        match self {
            Self::F32 => Value::Float((value.to_f64() as f32).into()),
            Self::F64 => Value::Float(value.to_f64()),
            _ => self.encode(value).map_or(value, |bytes| self.value(&bytes, Order::Little)),
        }
    }
}

impl FromStr for Scalar {
    type Err = String;

    /// Also takes NumPy's names, such as `float32` and `uint8`.
    fn from_str(name: &str) -> Result<Self, String> {
        let (kind, bits) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        let letter = kind.chars().next().filter(|_| ["i", "u", "f", "int", "uint", "float"].contains(&kind));
        let bits = bits.parse::<usize>().ok().filter(|bits| bits % 8 == 0);
        let scalar = letter.zip(bits).and_then(|(letter, bits)| Self::new(letter, bits / 8));
        scalar.ok_or_else(|| {
            format!("{name:?} is not a value type; use f16, f32, f64, i8 to i64, or u8 to u64")
        })
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
