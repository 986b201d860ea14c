//! The default allocator, which keeps released memory for later requests.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{Allocator, Buffer, Error, Request, Result, Stream};

/// A device's own allocation calls, which may be slow.
///
/// # Safety
///
/// `allocate` must return fresh memory of the size asked for, aligned to [`ALIGNMENT`](crate::ALIGNMENT).
pub unsafe trait Heap: Send + Sync + 'static {
    /// Allocates `bytes`, which is not zero, or fails with [`Error::OutOfMemory`].
    fn allocate(&self, bytes: usize) -> Result<u64>;

    /// Releases an allocation, once the work that uses it has finished.
    ///
    /// # Safety
    ///
    /// `address` must have come from `allocate(bytes)`, and no new work may use it.
    unsafe fn free(&self, address: u64, bytes: usize);
}

/// Recycles a [`Heap`]'s blocks by size class, each on the stream that first used it.
///
/// Idle blocks go back to the heap when an allocation fails, and when they outgrow twice the most that
/// was ever in use at once.
pub struct Pool<H: Heap>(Arc<Shelves<H>>);

struct Shelves<H: Heap> {
    heap: Arc<H>,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    idle: HashMap<(Stream, usize), Vec<u64>>,
    idle_bytes: usize,
    lent_bytes: usize,
    peak_lent_bytes: usize,
}

struct Loan<H: Heap> {
    shelves: Arc<Shelves<H>>,
    stream: Stream,
    bytes: usize,
    address: u64,
}

/// Rounds up to one of four sizes for each power of two, so that scans of similar size share blocks.
fn size_class(bytes: usize) -> usize {
    let bytes = bytes.max(512);
    bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 2)).unwrap_or(bytes)
}

impl<H: Heap> Pool<H> {
    /// An empty pool.
    pub fn new(heap: Arc<H>) -> Self {
        Self(Arc::new(Shelves { heap, stock: Mutex::default() }))
    }
}

impl<H: Heap> Shelves<H> {
    fn take(&self, stream: Stream, bytes: usize) -> Result<u64> {
        const ALWAYS_KEPT: usize = 256 << 20;
        let mut stock = self.stock.lock();
        let address = if let Some(address) = stock.idle.get_mut(&(stream, bytes)).and_then(Vec::pop) {
            stock.idle_bytes -= bytes;
            address
        } else {
            if stock.idle_bytes > ALWAYS_KEPT.max(2 * stock.peak_lent_bytes) {
                self.release_idle(&mut stock);
            }
            match self.heap.allocate(bytes) {
                Err(Error::OutOfMemory { .. }) if stock.idle_bytes > 0 => {
                    self.release_idle(&mut stock);
                    self.heap.allocate(bytes)?
                }
                other => other?,
            }
        };
        stock.lent_bytes += bytes;
        stock.peak_lent_bytes = stock.peak_lent_bytes.max(stock.lent_bytes);
        Ok(address)
    }

    fn release_idle(&self, stock: &mut Stock) {
        stock.idle_bytes = 0;
        for ((_, bytes), addresses) in stock.idle.drain() {
            for address in addresses {
                // SAFETY: the block came from this heap with this size, and no loan holds it.
                unsafe { self.heap.free(address, bytes) };
            }
        }
    }
}

impl<H: Heap> Drop for Shelves<H> {
    fn drop(&mut self) {
        self.release_idle(&mut self.stock.lock());
    }
}

impl<H: Heap> Drop for Loan<H> {
    fn drop(&mut self) {
        let mut stock = self.shelves.stock.lock();
        stock.idle.entry((self.stream, self.bytes)).or_default().push(self.address);
        stock.idle_bytes += self.bytes;
        stock.lent_bytes -= self.bytes;
    }
}

// SAFETY: a block is at least as large as its request, is lent to one buffer at a time, and is reused only
// on its own stream, whose order puts the new work after the old.
unsafe impl<H: Heap> Allocator for Pool<H> {
    fn allocate(&self, request: &Request<'_>) -> Result<Buffer> {
        let (stream, bytes) = (request.stream, size_class(request.bytes));
        let address = self.0.take(stream, bytes)?;
        Ok(Buffer::new(address, Loan { shelves: self.0.clone(), stream, bytes, address }))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::{DType, Role, Selector};

    const CAPACITY: usize = 4096;

    #[derive(Default)]
    struct SmallHeap {
        used: AtomicUsize,
        calls: AtomicU64,
    }

    // SAFETY: the addresses are never dereferenced.
    unsafe impl Heap for SmallHeap {
        fn allocate(&self, bytes: usize) -> Result<u64> {
            if self.used.load(Relaxed) + bytes > CAPACITY {
                return Err(Error::OutOfMemory { device: Selector::CPU, bytes });
            }
            self.used.fetch_add(bytes, Relaxed);
            Ok(self.calls.fetch_add(1, Relaxed))
        }

        unsafe fn free(&self, _: u64, bytes: usize) {
            self.used.fetch_sub(bytes, Relaxed);
        }
    }

    fn take(pool: &Pool<SmallHeap>, bytes: usize, stream: u64) -> Result<Buffer> {
        let stream = Stream(stream);
        pool.allocate(&Request { role: Role::Workspace, dtype: DType::I32, shape: &[], bytes, stream })
    }

    #[test]
    fn a_block_is_reused_only_when_idle_and_on_its_own_stream() {
        let pool = Pool::new(Arc::default());
        let first = take(&pool, 1000, 0).unwrap();
        let address = first.address();
        let second = take(&pool, 1000, 0).unwrap();
        assert_ne!(second.address(), address);
        drop(first);
        assert_ne!(take(&pool, 1000, 1).unwrap().address(), address);
        assert_eq!(take(&pool, 990, 0).unwrap().address(), address);
    }

    #[test]
    fn idle_blocks_make_room_and_all_memory_returns() {
        let heap = Arc::<SmallHeap>::default();
        let pool = Pool::new(heap.clone());
        drop(take(&pool, 3000, 0).unwrap());
        let whole = take(&pool, CAPACITY, 0).unwrap();
        assert!(matches!(take(&pool, 1, 0), Err(Error::OutOfMemory { .. })));
        drop((pool, whole));
        assert_eq!(heap.used.load(Relaxed), 0);
    }
}
