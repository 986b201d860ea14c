//! The settings that are sets, each written as a list with commas.

use std::{fmt, ops::BitOr, str::FromStr};

use crate::{Error, Result, invalid, require};

/// Families of solvers. `|` joins them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Solvers(u8);

impl Solvers {
    /// Those that use a vendor's matrix, sub-group or vector instructions: `matrix-unit`.
    pub const MATRIX_UNIT: Self = Self(1);
    /// Those that run on any GPU, or on any CPU: `portable`.
    pub const PORTABLE: Self = Self(2);
    /// Those that call a vendor's BLAS library: `blas`.
    pub const BLAS: Self = Self(4);
    /// Every family: `all`.
    pub const ALL: Self = Self(u8::MAX);

    /// The set less the families of `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether it has all the families of `other`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Solvers {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromStr for Solvers {
    type Err = Error;

    fn from_str(names: &str) -> Result<Self> {
        names.split(',').try_fold(Self(0), |set, name| match name.trim() {
            "all" => Ok(Self::ALL),
            "matrix-unit" => Ok(set | Self::MATRIX_UNIT),
            "portable" => Ok(set | Self::PORTABLE),
            "blas" => Ok(set | Self::BLAS),
            _ => Err(invalid!("{name:?} is not one of all, matrix-unit, portable, blas")),
        })
    }
}

/// The candidates for split-K: at least one number from 1 to 64.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Splits(u64);

impl Splits {
    #[doc(hidden)]
    pub const MOST: u32 = u64::BITS;
    /// What a search tries if the policy has no list.
    #[doc(hidden)]
    pub const USUAL: Self = Self::of(&[1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]);

    /// The set of these numbers.
    pub fn new(candidates: &[u32]) -> Result<Self> {
        require!(
            !candidates.is_empty() && candidates.iter().all(|parts| (1..=Self::MOST).contains(parts)),
            "split_k is {candidates:?}; it must list numbers from 1 to 64"
        );
        Ok(Self::of(candidates))
    }

    const fn of(candidates: &[u32]) -> Self {
        let (mut bits, mut rest) = (0, candidates);
        while let [parts, others @ ..] = rest {
            (bits, rest) = (bits | 1 << (*parts - 1), others);
        }
        Self(bits)
    }

    /// Whether it has this number.
    pub fn contains(self, parts: u32) -> bool {
        (1..=Self::MOST).contains(&parts) && self.0 >> (parts - 1) & 1 == 1
    }

    /// The numbers, in ascending order.
    pub fn iter(self) -> impl Iterator<Item = u32> {
        (1..=Self::MOST).filter(move |&parts| self.contains(parts))
    }
}

impl fmt::Display for Splits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.iter().map(|parts| parts.to_string())).join(","))
    }
}

impl fmt::Debug for Splits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

impl FromStr for Splits {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let candidates: Result<Vec<_>, _> = list.split(',').map(|parts| parts.trim().parse()).collect();
        Self::new(&candidates.map_err(|_| invalid!("{list:?} is not a list of numbers, such as 1,2,4"))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_sets() {
        assert_eq!("blas, portable".parse::<Solvers>().unwrap(), Solvers::PORTABLE | Solvers::BLAS);
        assert!(!(Solvers::PORTABLE | Solvers::BLAS).contains(Solvers::MATRIX_UNIT));
        assert_eq!("64, 1,3,1".parse::<Splits>().unwrap().to_string(), "1,3,64");
        for bad in ["", "0", "65", "1,,2", "fast"] {
            assert!(bad.parse::<Splits>().is_err() && bad.parse::<Solvers>().is_err(), "{bad}");
        }
    }
}
