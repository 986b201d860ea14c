//! Dense arrays in device memory.

use smallvec::SmallVec;

use crate::{Buffer, DType, Result, Selector, invalid};

/// A contiguous row-major array on one device.
#[derive(Debug)]
pub struct Tensor {
    buffer: Buffer,
    device: Selector,
    dtype: DType,
    shape: SmallVec<[usize; 5]>,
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
        Ok(Self { buffer, device, dtype, shape: shape.into() })
    }

    /// The same elements in another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        if size_in_bytes(self.dtype, shape)? != self.bytes() {
            return Err(invalid!("a tensor of shape {:?} cannot be reshaped to {shape:?}", self.shape));
        }
        Ok(Self { shape: shape.into(), ..self })
    }

    /// A view of at most the first `rows` rows, which shares this tensor's memory.
    #[doc(hidden)]
    pub fn first_rows(&self, rows: usize) -> Self {
        let mut shape = self.shape.clone();
        shape.iter_mut().take(1).for_each(|all| *all = rows.min(*all));
        Self { buffer: self.buffer.clone(), shape, ..*self }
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
