//! Device memory, and where it comes from.

use std::{any::Any, fmt, sync::Arc};

use crate::{DType, Result, Stream};

/// The alignment in bytes of every allocation.
pub const ALIGNMENT: usize = 16;

/// What an allocation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// A result that the caller receives.
    Output,
    /// Coords, or an index or map that lives as long as its sites or rulebook.
    Rulebook,
    /// Scratch space, released before the call returns.
    Workspace,
}

/// One allocation that an operation needs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// What the memory is for.
    pub role: Role,
    /// The type of the tensor that will live in it.
    pub dtype: DType,
    /// The shape of that tensor.
    pub shape: &'a [usize],
    /// Its size, which may be zero.
    pub bytes: usize,
    /// The stream on which it will be used.
    pub stream: Stream,
}

/// The source of all the memory that operations use.
///
/// # Safety
///
/// A returned buffer must lie on the device that the allocator is used with, hold at least
/// [`Request::bytes`], be aligned to 16 bytes and overlap no live buffer. A buffer may be dropped while work
/// on its stream is pending, so its memory may only be reused by work that is ordered after that.
pub unsafe trait Allocator: Send + Sync {
    /// Returns memory with any contents.
    fn allocate(&self, request: &Request<'_>) -> Result<Buffer>;
}

/// A span of device memory, and whatever keeps it alive. Clones share the memory.
#[derive(Clone)]
pub struct Buffer {
    address: u64,
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl Buffer {
    /// No memory at all.
    pub(crate) const NONE: Self = Self { address: 0, owner: None };

    /// The memory at `address`, which is released by dropping `owner`.
    ///
    /// The address is a pointer on the CPU, CUDA and HIP, and a `cl_mem` under OpenCL.
    pub fn new(address: u64, owner: impl Any + Send + Sync) -> Self {
        Self { address, owner: Some(Arc::new(owner)) }
    }

    /// The memory at `address`, which something else keeps alive.
    #[doc(hidden)]
    pub fn borrowed(address: u64) -> Self {
        Self { address, owner: None }
    }

    /// The pointer or `cl_mem`. It may be null if the buffer is empty.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The same memory from `bytes` on. Under OpenCL that must be zero.
    #[doc(hidden)]
    pub fn offset(&self, bytes: usize) -> Self {
        Self { address: self.address + bytes as u64, owner: self.owner.clone() }
    }

    /// The owner, if it is a `T`. An allocator recognises its own objects in results this way.
    pub fn owner<T: Any>(&self) -> Option<&T> {
        self.owner.as_ref()?.downcast_ref()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({:#x})", self.address)
    }
}
