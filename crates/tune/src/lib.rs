//! How sparsefold chooses plans. Programs use it through the `sparsefold` crate.
//!
//! A device's [`Tuner`] takes a problem's plan from the first of these that has one: its own memory, the
//! user's [`Database`], a site's table, the shipped table, and the backend's heuristic. A stored plan is only
//! a name, which counts if the backend offers a plan of that name today. A search times the plans on the
//! caller's own tensors, through a [`Trial`].

#![forbid(unsafe_code)]

mod algorithms;
mod choice;
mod database;
mod expected;
mod failure;
mod offer;
mod record;
mod search;
mod store;
mod table;
mod tuner;
mod variety;

pub use algorithms::{Algorithm, Algorithms};
pub use choice::{Choice, Origin, Timings};
pub use database::Database;
pub use failure::{Failure, SavedRulebook};
pub use record::{AlgorithmRecord, Entry, Record, Settings};
pub use search::{Extent, Standing, Trial, compile_all};
pub use table::table_text;
pub use tuner::Tuner;
