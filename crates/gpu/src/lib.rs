//! sparsefold's operations, written once for every GPU.
//!
//! A vendor crate implements [`Backend`] and [`Compiler`], and offers its matrix-unit [`Solver`]s. [`Gpu`]
//! makes a whole device of them with the kernels in `kernels-common`.
//!
//! Sites keep a hash index of their rows, and a map keeps the layouts that have been asked of it: tiles for
//! convolution, and pair lists for weight gradients. Each is built on the device at first use. The host
//! reads nothing back but the number of rows that a strided layer, a pruning or the voxeliser makes, and on
//! a tape not even that.

mod argument;
mod backend;
mod batch_norm;
mod blas;
mod cache;
mod catalog;
mod chain;
mod compiler;
mod convolution;
mod dense;
mod gpu;
mod index;
mod kernels;
mod map;
mod pooling;
mod program;
mod queue;
mod reach;
mod scan;
mod schedule;
mod solver;
mod solvers;
mod sources;
mod tape;
mod tensors;
mod voxelize;
mod weight_gradient;
mod workspace;

pub use backend::{Argument, Backend, Graph, Launch, Node};
pub use blas::{Blas, OpenBlas, Operands};
pub use catalog::{Entry, catalog};
pub use compiler::{Binary, Compiler, Target, Usage};
pub use gpu::Gpu;
pub use program::{Program, Source};
pub use solver::{Solver, TiledKernel};
/// The shared headers, for vendors' kernels to include.
pub use sparsefold_kernels_common as common;
pub use sparsefold_tune::{Algorithm, Settings};
