//! Dense arrays in device memory.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use crate::{Buffer, DType, Result, Selector, invalid};

/// A contiguous row-major array on one device.
#[derive(Debug)]
pub struct Tensor {
    buffer: Buffer,
    device: Selector,
    dtype: DType,
    shape: SmallVec<[usize; 5]>,
    /// Counts the tensors to which [`first_rows`](Self::first_rows) has given this memory.
    sharers: OnceLock<Arc<()>>,
}

/// The size of an array, or an error if no address space could hold it or one of its rows.
pub(crate) fn size_in_bytes(dtype: DType, shape: &[usize]) -> Result<usize> {
    shape
        .iter()
        .try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)))
        .filter(|&bytes| isize::try_from(bytes).is_ok())
        .map(|bytes| if shape.contains(&0) { 0 } else { bytes })
        .ok_or_else(|| invalid!("a {dtype} tensor of shape {shape:?} is larger than any memory"))
}

impl Tensor {
    /// Views memory that was allocated elsewhere, without copying it.
    ///
    /// # Safety
    ///
    /// The buffer must lie on `device`, be aligned for `dtype`, and hold `shape`'s elements for as long as
    /// the tensor lives or work that uses it is pending. Nothing may write to it while such work runs.
    pub unsafe fn from_buffer(
        buffer: Buffer,
        device: Selector,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        size_in_bytes(dtype, shape)?;
        Ok(Self { buffer, device, dtype, shape: shape.into(), sharers: OnceLock::new() })
    }

    /// A type and a shape with no memory. It lies on [`Selector::META`], so every device refuses it.
    #[doc(hidden)]
    pub fn meta(dtype: DType, shape: &[usize]) -> Result<Self> {
        // SAFETY: no work can use a tensor of that device.
        unsafe { Self::from_buffer(Buffer::NONE, Selector::META, dtype, shape) }
    }

    /// The same elements in another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        if size_in_bytes(self.dtype, shape)? != self.bytes() {
            return Err(invalid!("a tensor of shape {:?} cannot be reshaped to {shape:?}", self.shape));
        }
        Ok(Self { shape: shape.into(), ..self })
    }

    /// A view of at most the first `rows` rows, which shares this tensor's memory. While both live, neither may be
    /// written in place, since the other could be read meanwhile.
    #[doc(hidden)]
    pub fn first_rows(&self, rows: usize) -> Self {
        let mut shape = self.shape.clone();
        shape.iter_mut().take(1).for_each(|all| *all = rows.min(*all));
        let sharers = self.sharers.get_or_init(Arc::default).clone().into();
        Self { buffer: self.buffer.clone(), shape, sharers, ..*self }
    }

    /// A view of the whole tensor, on the terms of [`first_rows`](Self::first_rows).
    #[doc(hidden)]
    pub fn share(&self) -> Self {
        self.first_rows(self.rows())
    }

    /// Whether `&mut` of this tensor is not enough to write it in place.
    #[doc(hidden)]
    pub fn is_shared(&mut self) -> bool {
        self.sharers.get_mut().is_some_and(|sharers| Arc::get_mut(sharers).is_none())
    }

    /// The memory that holds the elements.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// The device on which the memory lies.
    pub fn device(&self) -> Selector {
        self.device
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The extent of the first dimension.
    pub fn rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    /// The number of elements in one row.
    pub fn columns(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The size of the elements in bytes.
    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }
}
