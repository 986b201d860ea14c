//! The vocabulary that sparsefold's frontend and backends share.
//!
//! Programs use the `sparsefold` crate, which re-exports the public part of this one. The rest serves
//! the backends and may change in any version.
//!
//! | Term | Meaning |
//! |---|---|
//! | coords | One `i32` row for each row of features: the batch index, then a cell on each axis |
//! | [`Sites`] | Coords in a [`Grid`], which may be a *lattice* with no bounds |
//! | offset | One position of a [`Window`], numbered row-major with the last axis fastest |
//! | [`Map`] | For each offset and *target* row, the *source* row that it reads |
//! | [`Rulebook`] | A layer's map from inputs to outputs, and the map back |
//! | [`Op`] | An operation with its parameters, apart from any tensor or device |
//! | chain | The [`PostOp`]s that each value passes through before it is stored |
//! | [`Problem`] | What a convolution's speed depends on |
//! | solver | One way to compute a problem |
//! | [`Plan`] | A solver and one of its [`Tiling`]s |
//!
//! The folders are the parts: `device` (identity, context and what a device must do), `memory`, `geometry`,
//! [`ops`] and `plan`.

mod config;
mod device;
mod error;
mod file;
mod geometry;
mod memory;
pub mod ops;
mod plan;
mod warning;

pub use config::Config;
pub use device::*;
pub use error::{Error, Result};
pub use file::create_whole;
pub use geometry::*;
pub use memory::*;
pub use ops::{
    Op,
    batch_norm::{BatchNorm, NormGradients, NormState, Running},
    chain::{MAX_POST_OPS, PostOp, before_store},
    check::MAX_CHANNELS,
    convolution::{Channels, WeightLayout},
    dense::Layout,
    pool::Pooling,
};
pub use plan::*;
pub use warning::{set_warning_handler, warn};
