//! sparsefold's operations, written once for every GPU.
//!
//! A vendor crate implements [`Backend`] and [`Compiler`], and offers its matrix-unit [`Solver`]s. [`Gpu`]
//! makes a whole device of them with the kernels in `kernels-common`.
//!
//! Sites keep a hash index of their rows, and a map keeps the layouts that have been asked of it: tiles for
//! convolution, and pair lists for weight gradients. Each is built on the device at first use. The host
//! reads nothing back but the number of rows that a strided layer, a pruning or the voxeliser makes, and on
//! a tape not even that.
//!
//! | Folder | Holds |
//! |---|---|
//! | `backend` | What a vendor supplies |
//! | `program` | From kernel files to loaded kernels: includes, macros, the cache, bundles, and kernels' declarations |
//! | `queue` | Launching, directly or onto a tape |
//! | `geometry` | What is derived from sites and maps |
//! | `ops` | The operations, a file for each |
//! | `solvers` | The ways to compute a convolution |

mod backend;
mod geometry;
mod gpu;
mod ops;
mod program;
mod python_packages;
mod queue;
mod solvers;

pub use backend::{
    Absent, Argument, Backend, Binary, Compiler, Discover, Graph, Launch, Node, Notices, Target, Usage,
};
pub use gpu::Gpu;
pub use ops::{
    convolution::blas::{Blas, OpenBlas, Operands},
    edges::Edge,
};
pub use program::{
    Program, Source,
    bundle::{BundleSubject, KernelBundle},
    catalog::{Entry, catalog},
    declaration::{Declaration, Kind, Parameter},
    user::{KernelSource, Programmable, UserKernel},
};
pub use python_packages::python_packages;
pub use solvers::{Solver, TiledKernel};
/// The numbers that the host shares with the kernels.
pub use sparsefold_kernels_common::constants;
pub use sparsefold_tune::{Algorithm, Settings};
