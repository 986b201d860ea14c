//! An allocator that poisons what it hands out, and fences it with guards.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;
use sparsefold::{Allocator, Buffer, Device, Error, Request, Result, Tensor, f16};

/// A NaN in every float type, and as a pair a row number far out of range.
const POISON: f16 = f16::from_bits(0x7fc1);

/// The size of a guard, in units of [`POISON`]: several rows of the widest features.
const GUARD: usize = 1024;

/// Larger requests are passed on as they are, since poison travels through host memory.
const MOST_BYTES: usize = 1 << 28;

/// The allocator. It keeps each released block until [`inspect`](Self::inspect) has seen it.
pub struct Guards {
    device: Device,
    released: Arc<Mutex<Vec<Block>>>,
    /// The number of requests that are served before one is refused.
    allowance: AtomicUsize,
}

struct Block {
    memory: Tensor,
    /// Where the requested part lies, in units of [`POISON`].
    inside: std::ops::Range<usize>,
    description: String,
}

struct Loan {
    block: Option<Block>,
    released: Weak<Mutex<Vec<Block>>>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(released) = self.released.upgrade() {
            released.lock().extend(self.block.take());
        }
    }
}

impl Guards {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), released: Arc::default(), allowance: AtomicUsize::new(usize::MAX) }
    }

    /// Serves that many requests, refuses the next as if memory had run out, and then serves all again.
    pub fn refuse_after(&self, requests: usize) {
        self.allowance.store(requests, Relaxed);
    }

    /// Describes each broken guard of the blocks that were released since the last call.
    pub fn inspect(&self) -> Result<Vec<String>> {
        let blocks = std::mem::take(&mut *self.released.lock());
        let mut broken = Vec::new();
        for Block { memory, inside, description } in blocks {
            let units = self.device.download::<f16>(&memory)?;
            let is_broken = |unit: &f16| unit.to_bits() != POISON.to_bits();
            if let Some(distance) = units[..inside.start].iter().rev().position(is_broken) {
                broken.push(format!("a write {} bytes before {description}", 2 * distance + 2));
            }
            if let Some(distance) = units[inside.end..].iter().position(is_broken) {
                broken.push(format!("a write {} bytes past {description}", 2 * distance));
            }
        }
        Ok(broken)
    }
}

// SAFETY: a buffer lies within a larger allocation of the same device and stream, at a multiple of 16 bytes
// from its start, and keeps that allocation alive.
unsafe impl Allocator for Guards {
    fn allocate(&self, request: &Request<'_>) -> Result<Buffer> {
        let &Request { role, dtype, shape, bytes, .. } = request;
        if self.allowance.fetch_sub(1, Relaxed) == 0 {
            return Err(Error::OutOfMemory { device: self.device.selector(), bytes });
        }
        if bytes > MOST_BYTES {
            return self.device.context().allocator().allocate(request);
        }
        // Nothing can lie before the start of a buffer whose address is a handle.
        let start = if self.device.info().has_pointers { GUARD } else { 0 };
        let inside = start..start + bytes.div_ceil(2);
        let units = inside.end + GUARD;
        let memory = self.device.upload(&vec![POISON; units], &[units])?;
        let address = memory.buffer().address() + 2 * start as u64;
        let block = Block { memory, inside, description: format!("the {role:?} of {dtype} {shape:?}") };
        Ok(Buffer::new(address, Loan { block: Some(block), released: Arc::downgrade(&self.released) }))
    }
}
