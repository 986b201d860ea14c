//! Host memory: the heap, tensors as slices, and vectors whose growth may fail.

use std::{
    alloc::{self, Layout},
    slice,
};

use bytemuck::Pod;
use sparsefold_core::{Error, Heap, Result, Selector, Tensor};

const CACHE_LINE: usize = 64;
/// The `f32` values in a cache line.
pub const LINE_FLOATS: usize = CACHE_LINE / size_of::<f32>();

/// Zeroed blocks that start on a cache line.
///
/// Blocks are aligned by hand, because only an unaligned request gets its zeros from the operating system
/// without touching every page. The byte before a block says how far it was moved.
pub struct HostHeap;

fn padded(bytes: usize) -> Option<Layout> {
    Layout::array::<u8>(bytes.checked_add(CACHE_LINE)?).ok()
}

// SAFETY: each block lies within a fresh allocation that is a cache line longer than the request.
unsafe impl Heap for HostHeap {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        let layout = padded(bytes).ok_or(out_of_memory(bytes))?;
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        if start.is_null() {
            return Err(out_of_memory(bytes));
        }
        let shift = CACHE_LINE - start.addr() % CACHE_LINE;
        // SAFETY: the shift is from 1 to `CACHE_LINE`, so it stays within the padding.
        unsafe { start.add(shift - 1).write(shift as u8) };
        Ok((start.expose_provenance() + shift) as u64)
    }

    unsafe fn free(&self, address: u64, bytes: usize) {
        let block = address as *mut u8;
        // SAFETY: `allocate` made this layout, and wrote the shift before the block.
        unsafe { alloc::dealloc(block.sub(block.sub(1).read().into()), padded(bytes).unwrap_unchecked()) };
    }
}

fn out_of_memory(bytes: usize) -> Error {
    Error::OutOfMemory { device: Selector::CPU, bytes }
}

/// The error for an allocation of `len` values that failed.
pub fn no_room_for<T>(len: usize) -> Error {
    out_of_memory(len.saturating_mul(size_of::<T>()))
}

fn raw_parts<T>(tensor: &Tensor) -> (*mut T, usize) {
    assert!(tensor.device() == Selector::CPU && align_of::<T>() <= tensor.dtype().size());
    match tensor.bytes() / size_of::<T>() {
        // Bytes may be cast to a wider type, so even none of them are aligned.
        0 => (std::ptr::without_provenance_mut(sparsefold_core::ALIGNMENT), 0),
        len => (tensor.buffer().address() as *mut T, len),
    }
}

/// A tensor's memory as values of a type that is no wider than its own.
pub fn view<T: Pod>(tensor: &Tensor) -> &[T] {
    let (start, len) = raw_parts(tensor);
    // SAFETY: a CPU tensor keeps its aligned elements alive, and nothing writes them during an operation.
    unsafe { slice::from_raw_parts(start, len) }
}

/// The same for an output or a workspace.
pub fn view_mut<T: Pod>(tensor: &mut Tensor) -> &mut [T] {
    let (start, len) = raw_parts(tensor);
    // SAFETY: as in `view`; and this crate borrows mutably only the tensors that came from an allocator,
    // which overlap no others, and those that the caller of `Operations::run` has given it to update.
    unsafe { slice::from_raw_parts_mut(start, len) }
}

/// Starts to bring `len` values into the cache. Any address will do.
#[inline(always)]
pub fn prefetch<T>(start: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(CACHE_LINE) {
        let address = start.wrapping_byte_add(line * CACHE_LINE);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction, which never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: every 64-bit Arm processor has the instruction, which never faults.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
        }
        _ = address;
    }
}

/// The same for `len` of a tensor's elements, from number `start` on.
#[inline(always)]
pub fn prefetch_elements(tensor: &Tensor, start: usize, len: usize) {
    let size = tensor.dtype().size();
    prefetch((tensor.buffer().address() as *const u8).wrapping_add(start * size), len * size);
}

/// Asks Linux to back a large tensor with huge pages, as NumPy does with its arrays.
///
/// Fresh memory then faults once for 2 MiB and not for every 4 KiB, and scattered rows rarely miss the TLB.
pub fn prefer_huge_pages(tensor: &mut Tensor) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let bytes = view_mut::<u8>(tensor).as_mut_ptr_range();
        let (start, end) =
            (bytes.start.addr().next_multiple_of(HUGE_PAGE), bytes.end.addr() / HUGE_PAGE * HUGE_PAGE);
        if start < end {
            // SAFETY: the pages are within the tensor, and the advice changes no value. A refusal does no harm.
            unsafe { libc::madvise(bytes.start.with_addr(start).cast(), end - start, libc::MADV_HUGEPAGE) };
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = tensor;
}

/// Makes room for `more` values.
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    values.try_reserve(more).map_err(|_| no_room_for::<T>(values.len().saturating_add(more)))
}

/// Appends one value.
pub fn push<T>(values: &mut Vec<T>, value: T) -> Result<()> {
    reserve(values, 1)?;
    values.push(value);
    Ok(())
}

/// Collects an iterator of known length.
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    reserve(&mut values, items.len())?;
    values.extend(items);
    Ok(values)
}

/// `len` copies of a value.
pub fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    collect(std::iter::repeat_n(value, len))
}

/// Scratch values that start on a cache line, so that no vector of them straddles two.
pub struct Aligned(Vec<f32>);

impl Aligned {
    /// At least `len` zeros.
    pub fn new(len: usize) -> Result<Self> {
        filled(0.0, len + LINE_FLOATS).map(Self)
    }

    pub fn values(&mut self) -> &mut [f32] {
        let start = self.0.as_ptr().align_offset(CACHE_LINE).min(LINE_FLOATS);
        &mut self.0[start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_zeroed() {
        for bytes in [1, 63, 4096, 1 << 20] {
            let address = HostHeap.allocate(bytes).unwrap();
            assert_eq!(address % 64, 0);
            // SAFETY: the block has this size, and is freed once.
            unsafe {
                assert!(slice::from_raw_parts(address as *const u8, bytes).iter().all(|&byte| byte == 0));
                HostHeap.free(address, bytes);
            }
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for bytes in [1 << (usize::BITS - 2), usize::MAX] {
            assert!(matches!(HostHeap.allocate(bytes), Err(Error::OutOfMemory { .. })));
            assert!(matches!(filled(0u32, bytes), Err(Error::OutOfMemory { .. })));
        }
    }
}
