//! Element types.

use std::{fmt, str::FromStr};

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, invalid};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    BF16,
    /// 32-bit integers, for coords, row numbers and the sums of `I8` products.
    I32,
    /// 8-bit integers, for quantised features and weights.
    I8,
}

/// A [`DType`] that other crates can match with no wildcard, so that a new type stops their build until they handle it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are those of `DType`")]
pub enum Format {
    F32,
    F16,
    BF16,
    I32,
    I8,
}

impl DType {
    /// The types that every operation on features takes.
    pub const FLOATS: &[Self] = &[Self::F32, Self::F16, Self::BF16];

    /// The type, for an exhaustive match.
    #[doc(hidden)]
    #[inline]
    pub const fn format(self) -> Format {
        match self {
            Self::F32 => Format::F32,
            Self::F16 => Format::F16,
            Self::BF16 => Format::BF16,
            Self::I32 => Format::I32,
            Self::I8 => Format::I8,
        }
    }

    /// The size of one element in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::I8 => 1,
        }
    }

    /// The type's name: `f32`, `f16`, `bf16`, `i32` or `i8`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I32 => "i32",
            Self::I8 => "i8",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Parses the name of one of [`DType::FLOATS`], or `i8`.
    fn from_str(name: &str) -> Result<Self> {
        let known = Self::FLOATS.iter().copied().chain([Self::I8]).find(|dtype| dtype.name() == name);
        known.ok_or_else(|| invalid!("there is no feature type named {name:?}; use f32, f16, bf16 or i8"))
    }
}

/// A Rust type that a tensor can hold.
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// The matching tensor type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($element:ty => $dtype:ident),+) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}

elements!(f32 => F32, f16 => F16, bf16 => BF16, i32 => I32, i8 => I8);
