//! `sparsefold._native`: sparsefold's operations on torch's tensors, streams and allocator.
//!
//! torch is reached only through Python and DLPack, so one build serves all its versions. Every function checks the
//! tensors that it is given, and releases the interpreter while the device works. The module is private
//! to the package; `_native.pyi` gives its types.

mod adoption;
mod ahead;
mod batch_norm;
mod call;
mod command;
mod convolution;
mod dlpack;
mod error;
mod fingerprint;
mod folded_norm;
mod fusion;
mod kernel;
mod logging;
mod memory;
mod network;
mod operation;
mod place;
mod points;
mod policy;
mod queue;
mod rulebook;
mod scratch;
mod sites;
mod staging;
mod training;
mod voxelize;

#[pyo3::pymodule]
mod _native {
    // ONNX Runtime loads this library for its `RegisterCustomOps`.
    use pyo3::prelude::*;
    use sparsefold_onnx as _;

    #[pymodule_export]
    use crate::{
        adoption::{StandIn, call_adopting, normalize},
        ahead::compile_ahead,
        batch_norm::{batch_norm, batch_norm_backward},
        command::command,
        convolution::{convolve, convolve_backward, workspace_size},
        fingerprint::Fingerprint,
        folded_norm::FoldedNorm,
        fusion::{is_native, is_plain, is_transformed, may_fuse},
        kernel::Kernel,
        network::{Model, Network},
        operation::Operation,
        place::Place,
        points::read_points,
        policy::{named_device, set_policy},
        rulebook::Rulebook,
        sites::Sites,
        staging::opencl_devices,
        training::{Activations, TrainingGraph},
        voxelize::Voxelizer,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::logging::install(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
