//! Device memory.

use cudarc::driver::sys::CUresult;
use sparsefold_core::{Error, Heap, Result};

use crate::{
    Cuda,
    library::{check, driver},
};

// SAFETY: cuMemAlloc returns fresh memory that is aligned to at least 256 bytes.
unsafe impl Heap for Cuda {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        let exhausted = Error::OutOfMemory { device: self.info.selector, bytes };
        // The driver calls a size past its address space an invalid value.
        if bytes as u64 > self.info.memory {
            return Err(exhausted);
        }
        self.context.run(|| {
            let mut address = 0;
            // SAFETY: the context is current.
            match unsafe { crate::library::status!(cuMemAlloc_v2(&mut address, bytes)) } {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(exhausted),
                status => check("cuMemAlloc", status).map(|()| address),
            }
        })
    }

    unsafe fn free(&self, address: u64, _: usize) {
        // SAFETY: the address came from `allocate`, and cuMemFree waits for pending work. It fails only if
        // the context is lost, and its memory with it.
        _ = self.context.run(|| unsafe { driver!(cuMemFree_v2(address)) });
    }
}
