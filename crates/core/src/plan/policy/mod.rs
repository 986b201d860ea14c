//! The caller's say in how operations are computed.

mod sets;
mod text;

use std::{num::NonZeroUsize, path::PathBuf, str::FromStr, time::Duration};

pub use self::sets::{Solvers, Splits};
pub(crate) use self::text::switch;
use crate::{Constraints, Error, Plan, Result, invalid, require};

/// How operations are computed. A device starts with the default, as the environment changes it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// Lets matrix units round `f32` operands to TF32's ten bits of mantissa. Off by default.
    pub tf32: bool,
    /// Whether a GPU groups rows with similar neighbours before it multiplies. By default the plan
    /// decides.
    pub sort_rows: Option<bool>,
    /// The threads that the CPU uses: by default `SPARSEFOLD_THREADS`, or else one for each processor.
    pub threads: Option<NonZeroUsize>,
    /// Whether those are the threads of the program's OpenMP runtime, where it has one.
    #[doc(hidden)]
    pub openmp: bool,
    /// The plan that convolutions must use. It is an error if the plan does not fit the problem.
    pub plan: Option<Plan>,
    /// When a convolution times its plans. `SPARSEFOLD_SEARCH` can raise this.
    pub search: Search,
    /// Keeps `SPARSEFOLD_SEARCH` from raising [`search`](Self::search).
    pub search_locked: bool,
    /// The time after which the search of one problem tries no more plans. By default it tries all.
    pub budget: Option<Duration>,
    /// Whether a search's result goes to the user's database as well as to this process. On by default.
    pub save: bool,
    /// Whether the user's database is read and written. On by default.
    pub database: bool,
    /// Pins each plan to what the tables or the heuristic give, so that no search, now or in the past, changes
    /// the bits of a result. Off by default.
    pub deterministic: bool,
    /// The solvers that a plan may use.
    pub solvers: Solvers,
    /// What a GPU may compile, if it is in neither this process nor the kernel cache.
    pub compile: Compile,
    /// Limits on the tilings that a plan may use.
    pub constraints: Option<Constraints>,
    /// Whether a GPU finds a strided layer's output sites with a bitmap of the grid, which may have up to
    /// 2^32 cells, or by sorting. By default it sorts only where the grid is vast for its rows.
    pub direct_table: Option<bool>,
    /// The share of its slots, from 0.01 to 0.5, that a GPU's hash table of sites fills at worst. Less takes
    /// more memory and fewer probes. By default 0.5.
    pub load_factor: f32,
    /// The candidates for [`Plan::split_k`]. A search tries them all, and a plan that names none takes the one
    /// that comes nearest to filling the device. By default the number of parts is free.
    pub split_k: Option<Splits>,
    /// The most bytes that a GPU takes for partial sums, or for a BLAS library's operands. By default those are
    /// 64 MiB, or else the least that will do, and 256 MiB.
    pub workspace_limit: Option<usize>,
    /// A folder in which a convolution that fails saves its problem and coords, for `sparsefold replay`.
    pub failure_dir: Option<PathBuf>,
}

impl Policy {
    /// Checks the settings whose types allow too much.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        let load = self.load_factor;
        require!((0.01..=0.5).contains(&load), "load_factor is {load}; it must be from 0.01 to 0.5");
        Ok(())
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            tf32: false,
            sort_rows: None,
            threads: None,
            openmp: false,
            plan: None,
            search: Search::Off,
            search_locked: false,
            budget: None,
            save: true,
            database: true,
            deterministic: false,
            solvers: Solvers::ALL,
            compile: Compile::Anything,
            constraints: None,
            direct_table: None,
            load_factor: 0.5,
            split_k: None,
            workspace_limit: None,
            failure_dir: None,
        }
    }
}

/// Defines a setting whose values have names.
macro_rules! setting {
    ($(#[$meta:meta])+ $type:ident { $($(#[$doc:meta])+ $variant:ident = $name:literal,)+ }) => {
        $(#[$meta])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$doc])+ $variant,)+
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                match name {
                    $($name => Ok(Self::$variant),)+
                    _ => Err(invalid!("{name:?} is not one of {}", [$($name),+].join(", "))),
                }
            }
        }
    };
}

setting! {
    /// When a convolution times its plans before it runs. A process searches each problem at most once.
    #[derive(PartialOrd, Ord)]
    Search {
        /// Never: `off`.
        Off = "off",
        /// If the user's database has no record of the problem: `miss`.
        OnMiss = "miss",
        /// Even if it has one: `always`.
        Always = "always",
    }
}

setting! {
    /// What may be compiled at run time. A call that needs more is an error.
    Compile {
        /// Any kernel: `anything`.
        Anything = "anything",
        /// Any but a solver's, so that only the plans that are compiled already count: `no-solvers`.
        NoSolvers = "no-solvers",
        /// No kernel: `nothing`.
        Nothing = "nothing",
    }
}
