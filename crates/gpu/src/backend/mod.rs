//! What a vendor supplies.

mod absent;
mod compiler;
mod launch;
pub(crate) mod notices;

use std::time::Duration;

use sparsefold_core::{ALIGNMENT, Buffer, DeviceInfo, Heap, Result, Stream};

pub use self::{
    absent::Absent,
    compiler::{Binary, Compiler, Target, Usage},
    launch::{Argument, Graph, Launch, Node},
    notices::Notices,
};

/// One opened GPU: its identity, memory (as a [`Heap`]), compiler, streams and kernel launch.
///
/// Every method may be called from any thread. One that needs the device to be current makes it so, and
/// restores the caller's device afterwards. None waits for more than the stream that it is given.
///
/// # Safety
///
/// Each method must do what it says, and the device must run the kernels that its compiler builds as their text
/// says. Safe operations rely on that to stay within their buffers.
pub unsafe trait Backend: Heap + Sized {
    /// A compiled program, loaded on the device.
    type Module: Send + Sync;
    /// An entry point of a module. It is dropped before its module.
    type Kernel: Send + Sync + 'static;

    /// Whether a buffer's address is a pointer, and not an opaque handle.
    const HAS_POINTERS: bool = true;

    /// Whether its graphs have [`Graph::set_arguments`].
    #[doc(hidden)]
    const CHANGES_GRAPHS: bool = false;

    /// Whether it only takes down which programs are asked for. No cache or bundle may then answer in its place.
    #[doc(hidden)]
    const IS_ABSENT: bool = false;

    /// The device's description. Its [`Identity`](sparsefold_core::Identity) is what [`DeviceInfo::id`] hashes.
    fn info(&self) -> &DeviceInfo;

    /// The compiler for this device.
    fn compiler(&self) -> &dyn Compiler;

    /// The bytes of the device's memory that no process holds now, if the driver tells.
    fn free_memory(&self) -> Option<u64> {
        None
    }

    /// Loads a compiled program.
    ///
    /// # Safety
    ///
    /// The binary must be all that a compiler with this one's fingerprint produced, in this process or an earlier one.
    /// Drivers take its address, and trust it for its length.
    unsafe fn load(&self, binary: &[u8]) -> Result<Self::Module>;

    /// Finds an entry point, which will be launched with `shared_bytes` of dynamic shared memory.
    fn kernel(&self, module: &Self::Module, name: &str, shared_bytes: u32) -> Result<Self::Kernel>;

    /// Queues a kernel.
    ///
    /// # Safety
    ///
    /// The stream and buffers must be this device's, the arguments must match the kernel's parameters, the
    /// kernel's module must be alive, and the kernel must stay within the buffers.
    unsafe fn launch(
        &self,
        stream: Stream,
        kernel: &Self::Kernel,
        launch: Launch,
        arguments: &[Argument],
    ) -> Result<()>;

    /// A word that only this stream's launches use, if the backend keeps one. It is zero, and each
    /// kernel must leave it so.
    ///
    /// # Safety
    ///
    /// The stream must be this device's.
    unsafe fn counter(&self, _stream: Stream) -> Result<Option<Buffer>> {
        Ok(None)
    }

    /// Lets go of those words. A stream that needs one again gets a new one.
    fn release_counters(&self) {}

    /// Host memory that its kernels can write, if the vendor has any.
    #[doc(hidden)]
    fn notices(&self) -> Option<&Notices> {
        None
    }

    /// Joins launches into one, if the vendor has a way. Otherwise they are replayed one by one.
    ///
    /// # Safety
    ///
    /// Each node must be fit for [`launch`](Self::launch), and wait only for earlier ones.
    unsafe fn graph(&self, _nodes: &[Node<Self::Kernel>]) -> Result<Option<Box<dyn Graph>>> {
        Ok(None)
    }

    /// Whether the program is capturing the stream's work into a graph of its own, in which none can be launched.
    ///
    /// # Safety
    ///
    /// The stream must be this device's.
    unsafe fn is_capturing(&self, _stream: Stream) -> Result<bool> {
        Ok(false)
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

    /// Whether kernels may read a buffer in 16-byte chunks.
    fn is_aligned(buffer: u64) -> bool {
        !Self::HAS_POINTERS || buffer.is_multiple_of(ALIGNMENT as u64)
    }
}

/// A backend that finds its own devices, as the built-in ones do.
pub trait Discover: Backend {
    /// Loads the vendor's libraries and describes each device, without creating a context on any.
    ///
    /// A backend with no usable device fails with an `Unavailable` error that says how to get one.
    fn enumerate() -> Result<Vec<DeviceInfo>>;

    /// Opens a device that [`enumerate`](Self::enumerate) described.
    fn open(info: &DeviceInfo) -> Result<Self>;
}
