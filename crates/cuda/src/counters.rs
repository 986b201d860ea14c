//! A word of device memory for each stream, with which a kernel deals out its work.

use std::collections::HashMap;

use parking_lot::Mutex;
use sparsefold_core::{Buffer, Heap, Result, Stream};
use sparsefold_gpu::Backend;

use crate::{
    Cuda,
    device::Context,
    launch::raw,
    library::{driver, output},
};

/// Nothing says when a stream ends, so a program that keeps making them gets words only for the first.
const MOST_STREAMS: usize = 256;

/// The words by the streams' ids, which unlike their handles are never reused or shared by threads.
#[derive(Default)]
pub(crate) struct Counters(Mutex<HashMap<u64, Buffer>>);

impl Counters {
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

struct Word(u64, Context);

impl Drop for Word {
    fn drop(&mut self) {
        // SAFETY: it came from cuMemAlloc, no launch holds it any more, and cuMemFree waits for pending work.
        _ = self.1.run(|| unsafe { driver!(cuMemFree_v2(self.0)) });
    }
}

impl Cuda {
    /// # Safety
    ///
    /// The stream must be this device's.
    pub(crate) unsafe fn counter_of(&self, stream: Stream) -> Result<Option<Buffer>> {
        // SAFETY: the context is current, the caller vouches for the stream, and each query writes its output.
        self.context.run(|| unsafe {
            // A captured launch may be replayed on any stream.
            if self.is_capturing(stream)? {
                return Ok(None);
            }
            let id = output(|id| driver!(cuStreamGetId(raw(stream), id)))?;
            let mut words = self.counters.0.lock();
            if !words.contains_key(&id) && words.len() < MOST_STREAMS {
                let word = self.context.run_beside_captures(|| self.allocate(size_of::<u32>()))?;
                let word = Word(word, self.context);
                driver!(cuMemsetD32Async(word.0, 0, 1, raw(stream)))?;
                words.insert(id, Buffer::new(word.0, word));
            }
            Ok(words.get(&id).cloned())
        })
    }
}
