//! The vocabulary that sparsefold's frontend and backends share.
//!
//! Programs use the `sparsefold` crate, which re-exports the public part of this one. The rest serves
//! the backends and may change in any version.
//!
//! | Term | Meaning |
//! |---|---|
//! | coords | One `i32` row for each row of features: the batch index, then a cell on each axis |
//! | [`Sites`] | Coords in a [`Grid`] |
//! | offset | One position of a [`Window`], numbered row-major with the last axis fastest |
//! | [`Map`] | For each offset and *target* row, the *source* row that it reads |
//! | [`Rulebook`] | A layer's map from inputs to outputs, and the map back |
//! | chain | The [`PostOp`]s that each sum passes through before it is stored |
//! | [`Problem`] | What a convolution's speed depends on |
//! | solver | One way to compute a problem |
//! | [`Plan`] | A solver and one of its [`Tiling`]s |

mod batch_norm;
mod chain;
mod config;
mod constraints;
mod context;
mod convolution;
mod derived;
mod device;
mod dtype;
mod error;
mod file;
mod gemm;
mod grid;
mod memory;
mod operations;
mod plan;
mod policy;
mod pool;
mod rulebook;
mod sites;
mod tape;
mod tensor;
pub mod two_of_four;
mod voxelizer;
mod warning;
mod window;

pub use batch_norm::{BatchNorm, NormGradients, NormState, Running};
pub use chain::{MAX_POST_OPS, PostOp, before_store};
pub use config::Config;
pub use constraints::{Constraints, Dimension, Limit, Subject};
pub use context::{ExecutionContext, Stream};
pub use convolution::{Channels, Forward, InputGradient, MAX_CHANNELS, WeightGradient};
pub use derived::Derived;
pub use device::{BackendKind, DeviceClass, DeviceId, DeviceInfo, DeviceKind, Identity, Selector};
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use file::create_whole;
pub use gemm::Gemm;
pub use grid::{Grid, MAX_AXES};
pub use memory::{ALIGNMENT, Allocator, Buffer, Request, Role};
pub use operations::{Layout, Operations, Pooling};
pub use plan::{Footprint, Pass, Plan, Problem, Tiling};
pub use policy::{Compile, Policy, Search, Solvers, Splits};
pub use pool::{Heap, Pool};
pub use rulebook::{Map, Rulebook};
pub use sites::{MAX_ROWS, Sites};
pub use tape::{Extents, Replay, Tape};
pub use tensor::Tensor;
pub use voxelizer::{Voxelizer, Voxels};
pub use warning::warn;
pub use window::{Axis, MAX_OFFSETS, Rule, Window};
