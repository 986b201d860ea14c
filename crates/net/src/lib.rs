//! Whole sparse networks, run on any of sparsefold's devices.
//!
//! A [`Model`] is a graph of layers with its weights. A [`Network`] is a model that has been fused and put on
//! a device. A [`Builder`] makes a new model, and a [`Trainer`] computes its gradients. This crate re-exports all of
//! `sparsefold` and has the same features, so a program needs only it.
//!
//! ```
//! use sparsefold_net::{Architecture, Device, Grid, Model, Network, Sites};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("second.safetensors");
//! // A trained model's file comes from `sparsefold.pytorch.export`.
//! Model::seeded(Architecture::Second, 4)?.save(&path)?;
//!
//! let device = Device::best()?;
//! let network = Network::load(&device, &path)?;
//!
//! let sites = Sites::new(device.upload(&[0, 16, 32, 32], &[1, 4])?, Grid::new(1, &[41, 64, 64])?)?;
//! let outputs = network.run(&sites, &device.upload(&[1.6f32, 1.6, -1.4, 0.5], &[1, 4])?)?;
//! assert_eq!(outputs[0].sites.grid().shape(), [2, 8, 8]);
//! assert_eq!(outputs[0].features.columns(), 128);
//! # Ok::<(), sparsefold_net::Error>(())
//! ```

#![forbid(unsafe_code)]

mod architectures;
mod builder;
mod fuse;
mod graph;
mod host;
mod int8;
mod locality;
mod model;
mod network;
mod random;
mod run;
mod seeded;
mod sweep;
mod train;
mod voxelization;

pub use architectures::Architecture;
pub use builder::{Builder, Node};
#[doc(hidden)]
pub use host::HostTensor;
pub use int8::{Int8Layer, Int8Report};
#[doc(hidden)]
pub use locality::{Locality, NotLocal};
#[doc(hidden)]
pub use model::summary::LayerInfo;
pub use model::{Model, OutputInfo, OutputKind};
#[doc(hidden)]
pub use network::Convolved;
pub use network::{LayerProfile, Network, Output};
#[doc(hidden)]
pub use random::Random;
#[doc(no_inline)]
pub use sparsefold::*;
pub use sweep::simulated_sweep;
pub use train::{Activations, NetworkGradients, Trainer};
#[doc(hidden)]
pub use train::{Statistics, TrainingGraph, Wanted};
pub use voxelization::{Voxelization, Voxelized};
