//! The caller's say in how operations are computed.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use crate::{Constraints, Error, Plan, Result, invalid, require};

/// How operations are computed. A device starts with the default, as the environment changes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Policy {
    /// Lets matrix units round `f32` operands to TF32's ten bits of mantissa. Off by default.
    pub tf32: bool,
    /// Whether a GPU groups rows with similar neighbours before it multiplies. By default it does so
    /// for the layers that are large enough to gain.
    pub sort_rows: Option<bool>,
    /// The threads that the CPU uses: by default `SPARSEFOLD_THREADS`, or else one for each processor.
    pub threads: Option<NonZeroUsize>,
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
    /// Into how many parts, from 1 to 64, a GPU divides an average offset's share of a weight gradient, at
    /// most. By default the parts fill the device.
    pub split_k: Option<NonZeroU32>,
    /// The most bytes that a GPU takes for the partial sums of those parts. By default that is 64 MiB, or
    /// else the least that will do.
    pub workspace_limit: Option<usize>,
    /// A folder in which a convolution that fails saves its problem and coords, for `sparsefold replay`.
    pub failure_dir: Option<PathBuf>,
}

impl Policy {
    /// Checks the settings whose types allow too much.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        let parts = self.split_k.map_or(1, NonZeroU32::get);
        require!(parts <= 64, "split_k is {parts}; it must be from 1 to 64");
        Ok(())
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            tf32: false,
            sort_rows: None,
            threads: None,
            plan: None,
            search: Search::Off,
            search_locked: false,
            budget: None,
            save: true,
            database: true,
            deterministic: false,
            solvers: Solvers::All,
            compile: Compile::Anything,
            constraints: None,
            direct_table: None,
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
    /// A family of solvers.
    Solvers {
        /// Both families: `all`.
        All = "all",
        /// Those that use a vendor's matrix, sub-group or vector instructions: `matrix-unit`.
        MatrixUnit = "matrix-unit",
        /// Those that run on any GPU, or on any CPU: `portable`.
        Portable = "portable",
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
