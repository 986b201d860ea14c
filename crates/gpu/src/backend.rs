//! What a vendor supplies.

use std::{sync::Arc, time::Duration};

use sparsefold_core::{ALIGNMENT, DeviceInfo, Heap, Result, Stream};

use crate::Compiler;

/// One opened GPU: its memory (as a [`Heap`]), compiler, streams and kernel launch.
///
/// Every method may be called from any thread. One that needs the device to be current makes it so, and
/// restores the caller's device afterwards. None waits for more than the stream that it is given.
pub trait Backend: Heap + Sized {
    /// A compiled program, loaded on the device.
    type Module: Send + Sync;
    /// An entry point of a module. It is dropped before its module.
    type Kernel: Send + Sync;

    /// Whether a buffer's address is a pointer, and not an opaque handle.
    const HAS_POINTERS: bool = true;

    /// Loads the vendor's libraries and describes each device, without creating a context on any.
    ///
    /// The [`Identity`](sparsefold_core::Identity) in a description is what [`DeviceInfo::id`] hashes. A
    /// backend with no usable device fails with an `Unavailable` error that says how to get one.
    fn enumerate() -> Result<Vec<DeviceInfo>>;

    /// Opens a device that [`enumerate`](Self::enumerate) described.
    fn open(info: &DeviceInfo) -> Result<Self>;

    /// The compiler for this device.
    fn compiler(&self) -> &dyn Compiler;

    /// Loads what [`Compiler::compile`] produced, in this process or an earlier one.
    fn load(&self, binary: &[u8]) -> Result<Self::Module>;

    /// Finds an entry point, which will be launched with `shared_bytes` of dynamic shared memory.
    fn kernel(&self, module: &Self::Module, name: &str, shared_bytes: u32) -> Result<Self::Kernel>;

    /// Queues a kernel.
    ///
    /// # Safety
    ///
    /// The stream and buffers must be this device's, the arguments must match the kernel's parameters, and
    /// the kernel must stay within the buffers.
    unsafe fn launch(
        &self,
        stream: Stream,
        kernel: &Self::Kernel,
        launch: Launch,
        arguments: &[Argument],
    ) -> Result<()>;

    /// The address of a word that only this stream's launches use, if the backend keeps one. It is zero, and each
    /// kernel must leave it so.
    ///
    /// # Safety
    ///
    /// The stream must be this device's.
    unsafe fn counter(&self, _stream: Stream) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Joins launches into one, if the vendor has a way. Otherwise they are replayed one by one.
    ///
    /// # Safety
    ///
    /// Each node must be fit for [`launch`](Self::launch), and wait only for earlier ones.
    unsafe fn graph(&self, _nodes: &[Node<Self>]) -> Result<Option<Box<dyn Graph>>> {
        Ok(None)
    }

    /// Queues a copy from host memory, which is free again when this returns.
    ///
    /// # Safety
    ///
    /// The stream and buffer must be this device's, and the buffer must hold `bytes`.
    unsafe fn upload(&self, stream: Stream, bytes: &[u8], buffer: u64) -> Result<()>;

    /// Waits for the stream, and fills `bytes` from `start` bytes into a buffer.
    ///
    /// # Safety
    ///
    /// The stream and buffer must be this device's, and the buffer must hold that range.
    unsafe fn download(&self, stream: Stream, buffer: u64, start: usize, bytes: &mut [u8]) -> Result<()>;

    /// Waits for the stream.
    ///
    /// # Safety
    ///
    /// The stream must be this device's.
    unsafe fn synchronize(&self, stream: Stream) -> Result<()>;

    /// Runs `work` between two events on the stream, and waits for the time between them.
    ///
    /// # Safety
    ///
    /// The stream must be this device's.
    unsafe fn time(&self, stream: Stream, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration>;

    /// Whether kernels may read a buffer in 16-byte pieces.
    fn is_aligned(buffer: u64) -> bool {
        !Self::HAS_POINTERS || buffer.is_multiple_of(ALIGNMENT as u64)
    }
}

/// A launch in a graph.
pub struct Node<B: Backend> {
    /// What runs.
    pub kernel: Arc<B::Kernel>,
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
}

/// The shape of a launch. Grids and work-groups have one dimension.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The number of work-groups, from 1 to 2^31 - 1.
    pub groups: u32,
    /// The threads of each.
    pub threads: u32,
    /// The dynamic shared memory of each. It is zero for all the kernels that OpenCL builds.
    pub shared_bytes: u32,
}

/// One argument of a kernel.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    /// A buffer's address, or zero for a null pointer.
    Buffer(u64),
    /// The bits of a `uint`, `int` or `float`.
    Word(u32),
    /// A `u64`.
    Long(u64),
}

impl Argument {
    /// The address of the value, as CUDA's and HIP's launch calls take it.
    pub fn as_ptr(&self) -> *mut std::ffi::c_void {
        match self {
            Self::Buffer(value) | Self::Long(value) => std::ptr::from_ref(value).cast_mut().cast(),
            Self::Word(value) => std::ptr::from_ref(value).cast_mut().cast(),
        }
    }
}
