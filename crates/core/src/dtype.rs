//! Element types.

use std::{fmt, str::FromStr};

use half::{bf16, f16};

use crate::{Error, Result, invalid};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    BF16,
    /// 32-bit integers, for coords and row numbers.
    I32,
}

impl DType {
    /// The types that features and weights may have.
    pub const FLOATS: &[Self] = &[Self::F32, Self::F16, Self::BF16];

    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 => 2,
        }
    }

    /// The type's name: `f32`, `f16`, `bf16` or `i32`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I32 => "i32",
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

    /// Parses the name of one of [`DType::FLOATS`].
    fn from_str(name: &str) -> Result<Self> {
        let known = Self::FLOATS.iter().copied().find(|dtype| dtype.name() == name);
        known.ok_or_else(|| invalid!("there is no feature type named {name:?}; use f32, f16 or bf16"))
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

elements!(f32 => F32, f16 => F16, bf16 => BF16, i32 => I32);
