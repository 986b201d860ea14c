//! The types of number that files hold.

use std::{fmt, str::FromStr};

use half::f16;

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

    /// The value at the start of `bytes`.
    pub(crate) fn decode(self, bytes: &[u8], order: Order) -> f64 {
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
            Self::I8 => read!(i8).into(),
            Self::U8 => read!(u8).into(),
            Self::I16 => read!(i16).into(),
            Self::U16 => read!(u16).into(),
            Self::I32 => read!(i32).into(),
            Self::U32 => read!(u32).into(),
            Self::I64 => read!(i64) as f64,
            Self::U64 => read!(u64) as f64,
            Self::F16 => read!(f16).into(),
            Self::F32 => read!(f32).into(),
            Self::F64 => read!(f64),
        }
    }

    /// What a value that was written as text would be in the binary form of the same file.
    pub(crate) fn round(self, value: f64) -> f64 {
        if self == Self::F32 { (value as f32).into() } else { value }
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
