//! The kernels that skip the features' zeros, of which a ReLU leaves about half.
//!
//! They take the same steps in the same order as the other kernels, less those that would add zero.

#[cfg(target_arch = "x86_64")]
pub mod x86;

use sparsefold_core::Channels;

use super::Product;

/// A bit for each of up to [`MASK_BITS`] values of a row, which is set unless the value is zero.
pub type Mask = [u8; 8];
pub const MASK_BITS: usize = 64;

/// The product for one width of panel.
pub struct MaskedKernel {
    pub columns: usize,
    /// Takes one panel, and for each source a mask with no bit set from the depth on.
    pub product: unsafe fn(Product<'_>, &[Mask]),
}

/// An instruction set's means to skip zeros.
pub struct MaskedSet {
    kernels: &'static [MaskedKernel],
    rates: Rates,
    /// The mask of up to [`MASK_BITS`] values.
    pub mark: unsafe fn(&[f32]) -> Mask,
    pub(super) is_supported: fn() -> bool,
}

/// Times that are fitted to one kind of core.
struct Rates {
    lanes: usize,
    /// The vectors that it loads in a cycle. It can multiply as many.
    loads: f32,
    /// The products in a cycle when nothing is skipped.
    products: f32,
    /// The fewest cycles of a step, since the sums of a narrow tile wait for each other.
    least_step: f32,
    /// The cycles to start and end a slice, for each load of a step.
    slice: f32,
}

impl MaskedSet {
    /// The best kernel for a layer, unless the layer is too narrow to gain from a ReLU's zeros.
    pub fn kernel(&self, channels: Channels) -> Option<&'static MaskedKernel> {
        let cycles = |kernel: &MaskedKernel| self.cycles(kernel, channels, 0.5);
        self.kernels
            .iter()
            .min_by(|a, b| cycles(a).total_cmp(&cycles(b)))
            .filter(|kernel| self.pays(kernel, channels, 0.5))
    }

    /// Whether a kernel beats multiplying everything, if this share of the features is not zero.
    pub fn pays(&self, kernel: &MaskedKernel, channels: Channels, density: f32) -> bool {
        self.cycles(kernel, channels, density)
            < channels.input as f32 * channels.output as f32 / self.rates.products
    }

    /// The time for one pair.
    fn cycles(&self, kernel: &MaskedKernel, Channels { input, output, .. }: Channels, density: f32) -> f32 {
        let vectors = (kernel.columns / self.rates.lanes) as f32;
        // A step loads its weights and one feature.
        let step = ((vectors + 1.0) / self.rates.loads).max(self.rates.least_step);
        let slice = self.rates.slice * (vectors + 1.0);
        let strip = density * input as f32 * step + input.div_ceil(MASK_BITS) as f32 * slice;
        output.div_ceil(kernel.columns) as f32 * strip
    }
}
