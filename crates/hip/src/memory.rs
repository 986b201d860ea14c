//! Device memory.

use std::{ffi::c_void, ptr};

use sparsefold_core::{Error, Heap, Result};

use crate::{
    Hip,
    library::{INVALID_VALUE, OUT_OF_MEMORY, call},
};

/// A buffer or stream as the runtime takes it.
pub(crate) fn pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

// SAFETY: hipMalloc returns fresh memory that is aligned to at least 256 bytes.
unsafe impl Heap for Hip {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        self.card.run(|rocm| {
            let mut memory = ptr::null_mut();
            // SAFETY: the call writes the pointer.
            let status = unsafe { (rocm.runtime.hipMalloc)(&mut memory, bytes) };
            match rocm.runtime.check("hipMalloc", status) {
                Ok(()) => Ok(memory.expose_provenance() as u64),
                Err(_) if matches!(status, OUT_OF_MEMORY | INVALID_VALUE) => {
                    Err(Error::OutOfMemory { device: self.info.selector, bytes })
                }
                Err(error) => Err(error),
            }
        })
    }

    unsafe fn free(&self, address: u64, _: usize) {
        // SAFETY: the address came from `allocate`, and hipFree waits for pending work. It fails only if the
        // device is lost, and its memory with it.
        _ = self.card.run(|rocm| unsafe { call!(rocm, hipFree(pointer(address))) });
    }
}
