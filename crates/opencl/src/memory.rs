//! Buffers, and copies to and from them.

use std::ptr::{null, null_mut};

use opencl3::{
    command_queue::{enqueue_migrate_mem_object, enqueue_read_buffer, enqueue_write_buffer},
    error_codes::{
        CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES,
    },
    event::Event,
    memory::{CL_MEM_READ_WRITE, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, create_buffer, release_mem_object},
    types::{CL_BLOCKING, cl_command_queue, cl_int, cl_mem},
};
use sparsefold_core::{Error, Heap, Result};

use crate::{OpenCl, library::Call};

impl OpenCl {
    /// Drivers may put off finding a buffer's memory until a kernel uses it. Moving it to the device now
    /// makes a shortage show while the pool can still make room.
    fn commit(&self, buffer: cl_mem) -> Result<(), cl_int> {
        let (queue, flags) = (self.allocation_queue.get(), CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED);
        // SAFETY: the buffer and the queue share a context, and nothing uses the buffer yet.
        let moved = Event::new(unsafe { enqueue_migrate_mem_object(queue, 1, &buffer, flags, 0, null()) }?);
        // A command that fails later leaves its reason in its status.
        moved.wait().map_err(|error| moved.command_execution_status().map_or(error.0, |status| status.0))
    }

    fn allocation<T>(&self, result: Result<T, cl_int>, call: &'static str, bytes: usize) -> Result<T> {
        match result {
            Err(
                CL_INVALID_BUFFER_SIZE
                | CL_MEM_OBJECT_ALLOCATION_FAILURE
                | CL_OUT_OF_RESOURCES
                | CL_OUT_OF_HOST_MEMORY,
            ) => Err(Error::OutOfMemory { device: self.info.selector, bytes }),
            other => other.called(call),
        }
    }
}

// SAFETY: each buffer is new, and OpenCL aligns buffers for its widest type, which has 128 bytes.
unsafe impl Heap for OpenCl {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        if bytes as u64 > self.info.memory {
            return Err(Error::OutOfMemory { device: self.info.selector, bytes });
        }
        // SAFETY: the context is open, and no host memory is named.
        let created =
            unsafe { create_buffer(self.compiler.context.get(), CL_MEM_READ_WRITE, bytes, null_mut()) };
        let buffer = self.allocation(created, "clCreateBuffer", bytes)?;
        self.allocation(self.commit(buffer), "clEnqueueMigrateMemObjects", bytes)
            // SAFETY: the buffer was made above, and nobody else has it.
            .inspect_err(|_| unsafe { self.free(buffer as u64, bytes) })?;
        Ok(buffer as u64)
    }

    unsafe fn free(&self, address: u64, _: usize) {
        // SAFETY: the caller gives up a buffer from `allocate`. OpenCL keeps it until queued work is done.
        // The call fails only on a lost device, which the next operation reports.
        _ = unsafe { release_mem_object(address as cl_mem) };
    }
}

/// # Safety
///
/// The queue and buffer must share a context, and the buffer must hold `bytes`.
pub(crate) unsafe fn write(queue: cl_command_queue, bytes: &[u8], buffer: u64) -> Result<()> {
    let (buffer, from) = (buffer as cl_mem, bytes.as_ptr().cast());
    // SAFETY: the call blocks, so the slice outlives the copy.
    let event = unsafe { enqueue_write_buffer(queue, buffer, CL_BLOCKING, 0, bytes.len(), from, 0, null()) };
    event.map(Event::new).map(drop).called("clEnqueueWriteBuffer")
}

/// # Safety
///
/// The queue and buffer must share a context, and the buffer must hold the range.
pub(crate) unsafe fn read(
    queue: cl_command_queue,
    buffer: u64,
    start: usize,
    bytes: &mut [u8],
) -> Result<()> {
    let (buffer, to) = (buffer as cl_mem, bytes.as_mut_ptr().cast());
    // SAFETY: the call blocks, so the slice outlives the copy.
    let event = unsafe { enqueue_read_buffer(queue, buffer, CL_BLOCKING, start, bytes.len(), to, 0, null()) };
    event.map(Event::new).map(drop).called("clEnqueueReadBuffer")
}
