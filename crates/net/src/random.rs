//! Random numbers that are the same on every platform and in every version.

use sparsefold::{DType, Device, Result, Tensor};

use crate::host::reserved;

/// The SplitMix64 generator.
pub struct Random(u64);

impl Random {
    /// The sequence of this seed.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A value spread evenly from `low` to `high`.
    pub(crate) fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * ((self.bits() >> 40) as u32 as f32 / (1 << 24) as f32)
    }

    /// The elements of a tensor, spread evenly about zero with this standard deviation.
    pub(crate) fn values(&mut self, shape: &[usize], deviation: f32) -> Result<Vec<f32>> {
        let len = shape.iter().fold(1usize, |len, &extent| len.saturating_mul(extent));
        let (mut values, bound) = (reserved(len)?, deviation * 3f32.sqrt());
        values.extend((0..len).map(|_| self.between(-bound, bound)));
        Ok(values)
    }

    /// A tensor of values spread evenly about zero, with this standard deviation.
    pub fn tensor(
        &mut self,
        device: &Device,
        dtype: DType,
        shape: &[usize],
        deviation: f32,
    ) -> Result<Tensor> {
        let tensor = device.upload(&self.values(shape, deviation)?, shape)?;
        if dtype == DType::F32 { Ok(tensor) } else { device.cast(&tensor, dtype) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sequence_is_splitmix64() {
        let mut random = Random::new(0);
        assert_eq!([random.bits(), random.bits()], [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }
}
