//! The caller's say in how operations are computed.

use std::{num::NonZeroUsize, str::FromStr, time::Duration};

use crate::{Error, Plan, Result, invalid};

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
