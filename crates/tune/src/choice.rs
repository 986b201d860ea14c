//! A plan, and why it is the one.

use std::time::Duration;

use sparsefold_core::{Plan, Problem};

/// The plan that a convolution uses, and where it came from.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Choice {
    #[doc(hidden)]
    pub problem: Problem,
    /// The plan.
    pub plan: Plan,
    /// Its source.
    pub origin: Origin,
    /// What was measured, if this process searched.
    pub timings: Option<Timings>,
}

impl Choice {
    /// The plan that a kernel bundle has for a problem.
    #[doc(hidden)]
    pub fn bundled(problem: Problem, plan: Plan) -> Self {
        Self { problem, plan, origin: Origin::Bundle, timings: None }
    }
}

/// Where a plan came from. Each source yields to those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The policy names it.
    Forced,
    /// It won a search in this process.
    Search,
    /// The user's database.
    Database,
    /// The table that `SPARSEFOLD_TABLE` names.
    SiteTable,
    /// The table that comes with sparsefold.
    ShippedTable,
    /// The backend's rule of thumb.
    Heuristic,
    /// The device's kernel bundle, which takes the place of all sources but the policy.
    Bundle,
}

impl Origin {
    /// The variant's name in lower case, with hyphens.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Forced => "forced",
            Self::Search => "search",
            Self::Database => "database",
            Self::SiteTable => "site-table",
            Self::ShippedTable => "shipped-table",
            Self::Heuristic => "heuristic",
            Self::Bundle => "bundle",
        }
    }
}

/// What a search measured. Times are those of one call whose map is built, and its share of what building
/// that layout of the map costs beyond the cheapest.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Timings {
    /// The time of the plan that was in use before, unless it failed.
    pub before: Option<Duration>,
    /// The winner's time.
    pub after: Duration,
    /// The number of plans that were timed.
    pub plans: usize,
}
