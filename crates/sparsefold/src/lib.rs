//! Sparse convolution for every vendor's GPU and for the CPU.
//!
//! A [`Device`] does all the work. A sparse tensor is a [`Tensor`] with one row of features for each row of
//! its [`Sites`], and a [`Rulebook`] says which rows a layer joins.
//!
//! ```
//! use sparsefold::{Convolution, Device, Grid, Rulebook, Sites, Window};
//!
//! let device = Device::best()?;
//!
//! // Three voxels of one channel. Coords are (batch, z, y, x).
//! let coords = device.upload(&[0, 1, 1, 1, /**/ 0, 1, 1, 2, /**/ 0, 5, 5, 5], &[3, 4])?;
//! let sites = Sites::new(coords, Grid::new(1, &[8, 8, 8])?)?;
//! let features = device.upload(&[1.0f32, 10.0, 100.0], &[3, 1])?;
//!
//! // A submanifold 3x3x3 layer of ones adds each voxel's neighbours to it.
//! let weight = device.upload(&[1.0f32; 27], &[1, 3, 3, 3, 1])?;
//! let rulebook = Rulebook::submanifold(&sites, &Window::new(&[3, 3, 3])?)?;
//! let output = device.convolve(&rulebook, &features, &Convolution::new(&weight))?;
//! assert_eq!(device.download::<f32>(&output)?, [11.0, 11.0, 100.0]);
//! # Ok::<(), sparsefold::Error>(())
//! ```
//!
//! # What every device returns
//!
//! - Values equal dense convolution at the active sites. Sums are kept in `f32` or wider.
//! - Submanifold and inverse layers keep the order of their rows. Strided and transposed layers order theirs
//!   by batch index and position, or on a [lattice](Grid::lattice) by the first input row that reaches each.
//!   Coords and rulebooks are identical on all devices.
//! - One device, plan and input give the same bits on every run, gradients included.
//! - Rows may repeat a site. A submanifold layer keeps them all, and each reads itself through the centre
//!   offset; every other look-up finds the lowest row at a site. Gradients are exact for that rule.
//! - A row outside the grid never aliases another cell: it is looked up by its true coords.
//! - Zero rows are legal everywhere.
//! - Bad input, a missing library and exhausted memory are an [`Error`], after which the device stays usable.
//!
//! # Kernels and backends of your own
//!
//! [`Device::compile`] builds a kernel for whichever GPU is in use, and [`Device::launch`] runs it on tensors. The
//! [`backend`] module has what it takes to make a [`Device`] of other hardware.
//!
//! # Features
//!
//! `cuda`, `hip` and `opencl`, all on by default, each add a backend. None needs anything at build time:
//! vendor libraries are loaded when a device is first asked for. The CPU is always there.

mod ahead;
pub mod backend;
mod bundled;
mod device;
mod engine;
mod inventory;
mod kernel;
mod meter;
mod ops;
mod replay;
mod run;
mod scope;
mod trial;
mod tuning;

pub use device::Device;
pub use half::{bf16, f16};
pub use inventory::{Inventory, Unavailable, devices, devices_of};
pub use kernel::{Kernel, KernelArgument};
#[doc(hidden)]
pub use meter::Meter;
#[doc(hidden)]
pub use ops::Encoding;
pub use ops::{Convolution, Gradients, LayerNorm, PackedWeight};
#[doc(hidden)]
pub use replay::{
    Blueprint, Destination, Form, Pipeline, PortId, Recorder, Replayed, Replayer, Scan, Scripts, SitesPort,
    Sparse, Step,
};
#[doc(hidden)]
pub use run::Outcome;
pub use scope::PolicyScope;
pub use sparsefold_core::{
    Allocator, BackendKind, BatchNorm, Buffer, Compile, Constraints, DType, DeviceClass, DeviceId,
    DeviceInfo, DeviceKind, Dimension, Element, Error, ExecutionContext, Grid, Layout, Limit, MAX_POST_OPS,
    NormGradients, NormState, Pass, Plan, Policy, Pooling, PostOp, Request, Result, Role, Rulebook, Running,
    Search, Selector, Sites, Solvers, Splits, Stream, Subject, Tensor, Tiling, Voxelizer, Voxels,
    WeightLayout, Window,
};
#[doc(inline)]
pub use sparsefold_gpu::{KernelBundle, KernelSource};
pub use sparsefold_tune::{Choice, Origin, Timings};
