//! One block of torch's memory from which the layers of a pass take their small workspaces.
//!
//! A tensor costs the host about as much as a launch, and a layer in training asks for four that it frees at once. The
//! rulebooks of a stream keep its block alive, so torch has it back when the pass is over.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use sparsefold::{Buffer, Result, Stream};

/// Hands out consecutive spans, and starts again whenever all have been dropped.
#[derive(Default)]
pub(crate) struct Scratch(Mutex<Option<Block>>);

struct Block {
    /// Each span holds a reference.
    memory: Arc<Buffer>,
    used: usize,
}

impl Scratch {
    pub(crate) const BYTES: usize = 2 << 20;
    /// A span starts a line of any cache.
    const ALIGNMENT: usize = 256;

    /// A span that overlaps no live one, if there is room. `allocate` gives the block when it is first needed.
    pub(crate) fn take(
        &self,
        bytes: usize,
        allocate: impl FnOnce() -> Result<Buffer>,
    ) -> Result<Option<Buffer>> {
        if bytes > Self::BYTES {
            return Ok(None);
        }
        let mut block = self.0.lock();
        let Block { memory, used } = match &mut *block {
            Some(block) => block,
            None => {
                // Allocating waits for the interpreter, and so must not hold the lock.
                let memory = Arc::new(MutexGuard::unlocked(&mut block, allocate)?);
                block.get_or_insert(Block { memory, used: 0 })
            }
        };
        let start = if Arc::get_mut(memory).is_some() { 0 } else { used.next_multiple_of(Self::ALIGNMENT) };
        Ok((start + bytes <= Self::BYTES).then(|| {
            *used = start + bytes;
            Buffer::new(memory.address() + start as u64, memory.clone())
        }))
    }
}

/// The scratch of each stream of one device.
#[derive(Default)]
pub(crate) struct Scratches(Mutex<Vec<(Stream, Weak<Scratch>)>>);

impl Scratches {
    pub(crate) fn of(&self, stream: Stream) -> Arc<Scratch> {
        let mut known = self.0.lock();
        let alive = known.iter().filter(|(its, _)| *its == stream).find_map(|(_, scratch)| scratch.upgrade());
        alive.unwrap_or_else(|| {
            let scratch = Arc::default();
            known.retain(|(_, scratch)| scratch.strong_count() > 0);
            known.push((stream, Arc::downgrade(&scratch)));
            scratch
        })
    }
}
