//! What a backend is told about a launch.

use std::sync::Arc;

use sparsefold_core::{Result, Stream, invalid};

/// A launch in a graph.
#[non_exhaustive]
pub struct Node<Kernel> {
    /// What runs.
    pub kernel: Arc<Kernel>,
    /// Its work-groups.
    pub launch: Launch,
    /// Its arguments, in order.
    pub arguments: Vec<Argument>,
    /// The nodes that must finish first.
    pub after: Vec<usize>,
}

/// Launches that a driver queues with one call, and runs side by side where it may.
pub trait Graph: Send {
    /// Queues them all.
    ///
    /// # Safety
    ///
    /// The stream must be the device's, and the nodes' kernels and buffers must be alive.
    unsafe fn launch(&self, stream: Stream) -> Result<()>;

    /// Gives a node other arguments, for the launches that are queued from now on.
    ///
    /// # Safety
    ///
    /// They must match its kernel.
    #[doc(hidden)]
    unsafe fn set_arguments(&mut self, _node: usize, _arguments: &[Argument]) -> Result<()> {
        Err(invalid!("this backend's graphs cannot be changed"))
    }
}

/// The shape of a launch. Grids and work-groups have one dimension.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The number of work-groups, from 1 to 2^31 - 1.
    pub groups: u32,
    /// The threads of each.
    pub threads: u32,
    /// The dynamic shared memory of each. It is zero for all the kernels that OpenCL builds.
    pub shared_bytes: u32,
}

/// One argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Argument {
    /// A buffer's address, or zero for a null pointer.
    Buffer(u64),
    /// A `uint`.
    U32(u32),
    /// An `int`.
    I32(i32),
    /// A `float`.
    F32(f32),
    /// A `u64`.
    U64(u64),
    /// An `i64`.
    I64(i64),
}

impl Argument {
    /// The value as the kernel receives it.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Buffer(value) | Self::U64(value) => bytemuck::bytes_of(value),
            Self::U32(value) => bytemuck::bytes_of(value),
            Self::I32(value) => bytemuck::bytes_of(value),
            Self::F32(value) => bytemuck::bytes_of(value),
            Self::I64(value) => bytemuck::bytes_of(value),
        }
    }

    /// The address of the value, as CUDA's and HIP's launch calls take it.
    pub fn as_ptr(&self) -> *mut std::ffi::c_void {
        self.as_bytes().as_ptr().cast_mut().cast()
    }
}
