//! What a convolution's speed depends on, and the choices that a backend has for it.

mod constraints;
mod gemm;
mod passes;
mod policy;
pub mod two_of_four;

use std::{fmt, str::FromStr};

pub(crate) use self::policy::switch;
pub use self::{
    constraints::{Constraints, Dimension, Limit, Subject},
    gemm::Gemm,
    passes::{Forward, InputGradient, WeightGradient},
    policy::{Compile, Policy, Search, Solvers, Splits},
};
use crate::{Channels, DType, Error, Result, invalid};

/// One of the three products of a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// The output, from the input and the weight.
    Forward,
    /// The input's gradient, from the output's gradient and the weight.
    InputGradient,
    /// The weight's gradient, from the input and the output's gradient.
    WeightGradient,
}

impl Pass {
    const ALL: [Self; 3] = [Self::Forward, Self::InputGradient, Self::WeightGradient];

    /// The pass's name: `forward`, `input-gradient` or `weight-gradient`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::InputGradient => "input-gradient",
            Self::WeightGradient => "weight-gradient",
        }
    }
}

/// The sizes and types of one pass, without its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    /// Which product is wanted.
    pub pass: Pass,
    /// The type of the features and the weight.
    pub dtype: DType,
    /// Whether `f32` operands may be rounded to TF32.
    pub tf32: bool,
    /// Whether the weight comes packed for sparse matrix units, having two zeros in every four.
    pub two_of_four: bool,
    /// The channels that are read and written. [`Pass::InputGradient`] reads the layer's output channels.
    pub channels: Channels,
    /// The number of offsets.
    pub offsets: usize,
    /// The target rows of the map, rounded up to a power of two.
    pub rows: usize,
}

/// What follows the type in the key of a problem whose weight has that pattern.
const TWO_OF_FOUR: &str = "-2of4";

/// The problem's key, such as `forward/f16/g1/c32x64/k27/r65536`.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            pass,
            dtype,
            tf32,
            two_of_four,
            channels: Channels { groups, input, output },
            offsets,
            rows,
        } = self;
        let dtype = if *tf32 { "tf32" } else { dtype.name() };
        let pattern = if *two_of_four { TWO_OF_FOUR } else { "" };
        write!(f, "{}/{dtype}{pattern}/g{groups}/c{input}x{output}/k{offsets}/r{rows}", pass.name())
    }
}

impl FromStr for Problem {
    type Err = Error;

    fn from_str(key: &str) -> Result<Self> {
        let parse = || {
            let [pass, dtype, groups, channels, offsets, rows] = key.split('/').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let number = |part: &str, prefix| part.strip_prefix(prefix)?.parse::<usize>().ok();
            let (dtype, two_of_four) =
                dtype.strip_suffix(TWO_OF_FOUR).map_or((dtype, false), |dtype| (dtype, true));
            let ((input, output), tf32) = (channels.split_once('x')?, dtype == "tf32");
            Some(Self {
                pass: Pass::ALL.into_iter().find(|known| known.name() == pass)?,
                dtype: if tf32 { DType::F32 } else { dtype.parse().ok()? },
                tf32,
                two_of_four,
                channels: Channels {
                    groups: number(groups, "g")?,
                    input: number(input, "c")?,
                    output: number(output, "")?,
                },
                offsets: number(offsets, "k")?,
                rows: number(rows, "r").filter(|rows| rows.is_power_of_two())?,
            })
        };
        parse().ok_or_else(|| {
            invalid!("{key:?} is not a problem's key, such as forward/f16/g1/c32x64/k27/r65536")
        })
    }
}

/// How a solver cuts a product into tiles.
///
/// For [`Pass::WeightGradient`] the rows of a tile are output channels, its columns are input channels,
/// and its depth counts pairs. Otherwise they are target rows, written channels and read channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Tiling {
    /// The rows and columns that one work-group or CPU task computes.
    pub block: [u32; 2],
    /// The rows and columns whose sums one thread, wave or warpgroup keeps in registers.
    pub register: [u32; 2],
    /// How much of the reduction one step takes.
    pub depth: u32,
    /// How many steps' operands are buffered at once.
    pub stages: u32,
}

impl Tiling {
    /// That of a plan which leaves the tiles to a library.
    #[doc(hidden)]
    pub const NONE: Self = Self::new([0; 2], [0; 2], 0, 0);

    #[doc(hidden)]
    pub const fn new(block: [u32; 2], register: [u32; 2], depth: u32, stages: u32) -> Self {
        Self { block, register, depth, stages }
    }

    /// The number of register tiles in a block.
    #[doc(hidden)]
    pub const fn register_tiles(&self) -> u32 {
        self.block[0] / self.register[0] * (self.block[1] / self.register[1])
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { block: [rows, columns], register: [m, n], depth, stages } = self;
        if *self == Self::NONE {
            return f.pad("library");
        }
        f.pad(&format!("{rows}x{columns}x{depth}-r{m}x{n}-s{stages}"))
    }
}

/// One way to compute a pass: a solver and one of its tilings.
///
/// A plan that also settles `split_k` or `sort_rows` is a *variant* of the one that leaves both open, and runs
/// the same kernel. A CPU's plans have no variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Plan {
    /// The solver's name, such as `implicit_gemm_wgmma`.
    pub solver: &'static str,
    /// The tiling. It is all zeros where a BLAS library chooses the tiles.
    pub tiling: Tiling,
    /// Into how many parts, from 1 to 64, an average offset's share of a weight gradient is divided. By
    /// default the parts fill the device.
    pub split_k: Option<u32>,
    /// Whether the other passes sort the map's rows, unless the policy says. By default they do where the
    /// layer is large. Rows that another layer has sorted stay so, and the bits are the same either way.
    pub sort_rows: Option<bool>,
}

impl Plan {
    #[doc(hidden)]
    pub const fn new(solver: &'static str, tiling: Tiling) -> Self {
        Self { solver, tiling, split_k: None, sort_rows: None }
    }

    /// Whether a vendor's BLAS library does its multiplying.
    #[doc(hidden)]
    pub fn is_blas(&self) -> bool {
        self.tiling == Tiling::NONE
    }

    /// The plan, or the variant of it, that has this name. A backend need not have that variant.
    #[doc(hidden)]
    pub fn with_name(self, name: &str) -> Option<Self> {
        let base = self.base();
        let plan = match name.strip_prefix(&base.to_string())? {
            "" => base,
            "-sorted" => Self { sort_rows: Some(true), ..base },
            "-unsorted" => Self { sort_rows: Some(false), ..base },
            split => Self { split_k: Some(split.strip_prefix("-k")?.parse().ok()?), ..base },
        };
        Some(plan)
    }

    /// The plan of which this is a variant, or else itself.
    #[doc(hidden)]
    pub const fn base(self) -> Self {
        Self::new(self.solver, self.tiling)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let split = self.split_k.map(|parts| format!("-k{parts}")).unwrap_or_default();
        let order = self.sort_rows.map_or("", |sorted| if sorted { "-sorted" } else { "-unsorted" });
        f.pad(&format!("{}/{}{split}{order}", self.solver, self.tiling))
    }
}

/// What a plan takes of its device.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Its solver's family.
    pub family: Solvers,
    /// The threads of a work-group.
    pub threads: u32,
    /// The work-groups or CPU tasks: for the problem's rounded rows, or for a weight gradient that is not split.
    pub blocks: usize,
    /// A work-group's share of the most shared memory that one can have.
    pub shared_percent: u32,
    /// The channels as its kernel reads them, padding included.
    pub channels: Channels,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_is_found_by_its_name() {
        let plan = Plan::new("a", Tiling::new([64, 32], [8, 4], 16, 2));
        for ending in ["", "-k12", "-sorted", "-unsorted"] {
            let name = format!("a/64x32x16-r8x4-s2{ending}");
            assert_eq!(plan.with_name(&name).unwrap().to_string(), name);
        }
        assert!(
            ["a/64x32x16-r8x4-s24", "a/64x32x16-r8x4-s2-k", "b"]
                .iter()
                .all(|name| plan.with_name(name).is_none())
        );
    }
}
