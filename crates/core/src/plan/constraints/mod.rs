//! A user's limits on tilings.

mod narrow;
mod text;

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use xxhash_rust::xxh3::xxh3_64;

use crate::{Problem, Result, invalid, require};

/// One direction of a tile, named as the product sees it or as the layer does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension {
    /// The rows of the product.
    Rows,
    /// The columns of the product.
    Columns,
    /// The product's reduction, which only blocks divide.
    Depth,
    /// The rows of the features: the depth of a weight gradient, and the rows of the other passes.
    Sites,
    /// The layer's input channels: the depth of a forward pass, and the columns of the other passes.
    InputChannels,
    /// The layer's output channels: the columns of a forward pass, the depth of an input gradient, and the
    /// rows of a weight gradient.
    OutputChannels,
}

/// The number that a constraint limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// An extent of the block tile.
    Block(Dimension),
    /// An extent of the register tile.
    Register(Dimension),
    /// The threads of a work-group.
    Threads,
    /// The work-groups of a launch.
    Blocks,
    /// A work-group's share of the most shared memory that one can have.
    SharedMemoryPercent,
}

/// What a constraint asks of its [`Subject`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// At least this.
    Min(u32),
    /// At most this.
    Max(u32),
    /// A multiple of this.
    MultipleOf(u32),
    /// Exactly this.
    Fixed(u32),
    /// One of these.
    Candidates(Vec<u32>),
    /// The tile divides a group's channels.
    NoRemainder,
    /// The kernel reads these channels as they are, and not from a copy that is padded with zeros.
    NoPadding,
    /// Plans with a larger value come first. Subjects with a higher priority are compared first.
    Priority(u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Constraint {
    problems: String,
    subject: Subject,
    limit: Limit,
}

/// Limits on the tilings that a device considers. Build them in code, or parse them from TOML.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Constraints {
    /// Spares each call the hashing of the list.
    hash: u64,
    list: Arc<[Constraint]>,
}

impl Hash for Constraints {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl Constraints {
    /// Adds a constraint on the problems whose keys start with the parts of `problems`, such as
    /// `forward/f16`. A part that is `*` matches any, so `*` alone selects all problems.
    pub fn with(self, problems: &str, subject: Subject, limit: Limit) -> Result<Self> {
        let constraint = Constraint { problems: problems.into(), subject, limit };
        constraint.validate()?;
        let list: Arc<[_]> = self.list.iter().cloned().chain([constraint]).collect();
        Ok(Self { hash: xxh3_64(format!("{list:?}").as_bytes()), list })
    }

    /// Adds a limit for each letter of a tensor's layout, such as `NC` or `KRSC`, at the `level` of
    /// [`Subject::Block`] or [`Subject::Register`].
    ///
    /// `N` is the sites, `C` the input channels and `K` the output channels. `T`, `R` and `S`, or `D`, `H` and
    /// `W`, are the kernel's axes. No tile divides those, so they take no limit.
    pub fn with_layout(
        mut self,
        problems: &str,
        level: fn(Dimension) -> Subject,
        layout: &str,
        limits: &[Option<Limit>],
    ) -> Result<Self> {
        let count = limits.len();
        require!(
            layout.chars().count() == count,
            "the layout {layout} has {count} limits; give one a letter"
        );
        for (letter, limit) in layout.chars().zip(limits) {
            let dimension = match letter {
                'N' => Dimension::Sites,
                'C' => Dimension::InputChannels,
                'K' => Dimension::OutputChannels,
                'T' | 'R' | 'S' | 'D' | 'H' | 'W' if limit.is_none() => continue,
                _ => {
                    return Err(invalid!(
                        "the layout {layout} cannot have that {letter}; N, C and K take limits, and TRS or DHW none"
                    ));
                }
            };
            if let Some(limit) = limit {
                self = self.with(problems, level(dimension), limit.clone())?;
            }
        }
        Ok(self)
    }
}

impl Constraint {
    fn validate(&self) -> Result<()> {
        const EXAMPLE: &str = "forward/f16/g1/c32x64/k27/r65536";
        let mut parts: Vec<_> = self.problems.split('/').collect();
        parts.resize(parts.len().max(EXAMPLE.split('/').count()), "*");
        parts
            .iter_mut()
            .zip(EXAMPLE.split('/'))
            .filter(|(part, _)| **part == "*")
            .for_each(|(part, any)| *part = any);
        let key = parts.join("/");
        require!(
            key.parse::<Problem>().is_ok_and(|problem| problem.to_string() == key),
            "{:?} selects no problem; use *, or the first parts of a key such as {EXAMPLE}",
            self.problems
        );
        require!(self.subject != Subject::Register(Dimension::Depth), "{self}: a register tile has no depth");
        let has_channels = match self.subject {
            Subject::Block(dimension) | Subject::Register(dimension) => dimension != Dimension::Sites,
            _ => false,
        };
        require!(
            has_channels || !matches!(self.limit, Limit::NoRemainder | Limit::NoPadding),
            "{self}: only a tile's channels can have this limit"
        );
        Ok(())
    }

    fn selects(&self, key: &str) -> bool {
        self.problems.split('/').zip(key.split('/')).all(|(wanted, part)| wanted == "*" || wanted == part)
    }
}
