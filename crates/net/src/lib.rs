//! Whole sparse networks, run on any of sparsefold's devices.
//!
//! ```
//! use sparsefold::{DType, Device, Grid, Sites};
//! use sparsefold_net::{Architecture, Network};
//!
//! let device = Device::best()?;
//! let network = Network::seeded(&device, Architecture::Second, 4, DType::F32)?;
//!
//! let sites = Sites::new(device.upload(&[0, 16, 32, 32], &[1, 4])?, Grid::new(1, &[41, 64, 64])?)?;
//! let output = network.run(&sites, &device.upload(&[1.6f32, 1.6, -1.4, 0.5], &[1, 4])?)?;
//! assert_eq!(output.sites.grid().shape(), [2, 8, 8]);
//! assert_eq!(output.features.columns(), 128);
//! # Ok::<(), sparsefold::Error>(())
//! ```

#![forbid(unsafe_code)]

mod architectures;
mod graph;
mod network;
mod random;
mod seeded;
mod sweep;

pub use architectures::Architecture;
#[doc(hidden)]
pub use network::Step;
pub use network::{LayerProfile, Network, Output};
#[doc(hidden)]
pub use random::Random;
pub use sweep::simulated_sweep;
