//! The pinned memory in which kernels post notices.

use std::{slice, sync::atomic::AtomicU64};

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE};
use sparsefold_core::Result;
use sparsefold_gpu::Notices;

use crate::{
    device::Context,
    library::{driver, output},
};

/// Far more than the sets of sites that a training step indexes.
const WORDS: usize = 512;

/// Allocates a ring, which is never freed, since a kernel may post to it at any time.
pub(crate) fn allocate(context: Context) -> Result<Notices> {
    let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
    // SAFETY: the context is current, and each call writes its output. The memory is new, aligned to a page, and cleared.
    context.run_beside_captures(|| unsafe {
        let start = output(|start| driver!(cuMemHostAlloc(start, size_of::<[u64; WORDS]>(), flags)))?;
        let address = output(|address| driver!(cuMemHostGetDevicePointer_v2(address, start, 0)))?;
        start.cast::<u64>().write_bytes(0, WORDS);
        Ok(Notices::new(slice::from_raw_parts(start.cast::<AtomicU64>(), WORDS), address))
    })
}
