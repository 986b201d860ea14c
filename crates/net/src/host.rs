//! Weights on their way from a file to a device.

use half::slice::HalfFloatSliceExt;
use sparsefold::{Convolution, DType, Device, Error, PackedWeight, Result, Selector, Tensor, bf16, f16};
use sparsefold_core::{Format, require};

/// An empty vector with room for `len` elements, or an error if memory has run out.
pub(crate) fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let (mut vector, bytes) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    vector.try_reserve_exact(len).or(Err(Error::OutOfMemory { device: Selector::CPU, bytes }))?;
    Ok(vector)
}

/// Floats as a model's file holds them: row-major and little-endian.
#[derive(Clone, PartialEq)]
pub struct HostTensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl HostTensor {
    /// The tensor whose elements are `bytes`.
    pub fn new(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        require!(DType::FLOATS.contains(&dtype), "a weight is {dtype}; it must be f32, f16 or bf16");
        let len = shape.iter().try_fold(dtype.size(), |len, &extent| len.checked_mul(extent));
        require!(len == Some(bytes.len()), "{} bytes do not fill {shape:?} with {dtype}", bytes.len());
        Ok(Self { dtype, shape: shape.into(), bytes })
    }

    pub(crate) fn from_values(shape: &[usize], values: &[f32]) -> Result<Self> {
        let mut bytes = reserved(values.len())?;
        bytes.extend(values.iter().map(|value| value.to_le_bytes()));
        Self::new(DType::F32, shape, bytes.into_flattened())
    }

    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn values(&self) -> Result<Vec<f32>> {
        let mut values = reserved(self.bytes.len() / self.dtype.size())?;
        let (halves, singles) = (self.bytes.as_chunks().0.iter(), self.bytes.as_chunks().0.iter());
        match self.dtype.format() {
            Format::F16 => values.extend(halves.map(|&bytes| f16::from_le_bytes(bytes).to_f32())),
            Format::BF16 => values.extend(halves.map(|&bytes| bf16::from_le_bytes(bytes).to_f32())),
            Format::I32 | Format::I8 => unreachable!("`new` takes only floats"),
            Format::F32 => values.extend(singles.map(|&bytes| f32::from_le_bytes(bytes))),
        }
        Ok(values)
    }
}

/// A tensor that a fused graph reads, before it is rounded to its type.
#[derive(Debug)]
pub struct Unrounded {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// Such a tensor on a device.
#[derive(Debug)]
pub enum Uploaded {
    Plain(Tensor),
    Packed(PackedWeight),
}

impl Uploaded {
    pub fn tensor(&self) -> &Tensor {
        match self {
            Self::Plain(tensor) => tensor,
            Self::Packed(weight) => weight.dense(),
        }
    }

    /// A weight's form for sparse matrix units, if it has one.
    pub fn compressed(&self) -> Option<&Tensor> {
        if let Self::Packed(weight) = self { weight.compressed() } else { None }
    }

    /// The convolution whose weight it is.
    pub fn convolution(&self) -> Convolution<'_> {
        match self {
            Self::Plain(weight) => Convolution::new(weight),
            Self::Packed(weight) => Convolution::packed(weight),
        }
    }
}

impl Unrounded {
    pub fn upload(&self, device: &Device) -> Result<Uploaded> {
        let tensor = match self.dtype.format() {
            Format::I8 => {
                device.upload(&Vec::from_iter(self.values.iter().map(|&value| value as i8)), &self.shape)
            }
            Format::F16 => device.upload(&self.rounded::<f16>()?, &self.shape),
            Format::BF16 => device.upload(&self.rounded::<bf16>()?, &self.shape),
            Format::I32 => unreachable!("no layer has such a constant"),
            Format::F32 => device.upload(&self.values, &self.shape),
        }?;
        // Packing reads a weight back, which is wasted on one with too few zeros for the 2:4 pattern.
        let zeros = self.values.iter().filter(|&&value| value == 0.0).count();
        if self.shape.len() > 1 && 2 * zeros >= self.values.len() {
            return device.pack(tensor).map(Uploaded::Packed);
        }
        Ok(Uploaded::Plain(tensor))
    }

    fn rounded<T: Copy + Default>(&self) -> Result<Vec<T>>
    where
        [T]: HalfFloatSliceExt,
    {
        let mut rounded = reserved(self.values.len())?;
        rounded.resize(self.values.len(), T::default());
        rounded.convert_from_f32_slice(&self.values);
        Ok(rounded)
    }
}
