//! Weights with at most two non-zeros in each run of four input channels, and their form for sparse matrix units.
//!
//! The packed form has the layout of a weight, `[lines][offsets][padded input channels]`, so that kernels fetch
//! it as they fetch any other. A *band* of 16 output channels becomes 10 lines, and each *slice* of 64 bytes of
//! those lines holds the operands of one instruction:
//!
//! | Line | Its slice |
//! |---|---|
//! | `g` below 8 | The kept values in chunks of 16 bytes: the first of channels `g` and `g + 8`, then their second |
//! | 8 and 9 | A word of positions for each of a warp's 32 lanes, four bits for each run, XOR `0x4444_4444` |
//!
//! The XOR makes zeros stand for positions 0 and 1, so that padding is a valid operand.

use crate::DType;

/// The bytes of features that one instruction reduces over.
pub const SLICE_BYTES: usize = 64;
/// Output channels are padded to a multiple of this.
pub const OUTPUT_MULTIPLE: usize = 64;

const BAND: usize = 16;
const BAND_LINES: usize = 10;

/// The lines that hold this many output channels.
pub const fn lines(outputs: usize) -> usize {
    outputs.next_multiple_of(OUTPUT_MULTIPLE) / BAND * BAND_LINES
}

/// The shape of the packed form of a weight.
pub fn packed_shape(dtype: DType, [outputs, offsets, inputs]: [usize; 3]) -> [usize; 3] {
    [lines(outputs), offsets, inputs.next_multiple_of(SLICE_BYTES / dtype.size())]
}

/// A weight in host memory, of shape `[outputs, offsets, inputs]`.
#[derive(Clone, Copy, Debug)]
pub struct HostWeight<'a> {
    /// The elements.
    pub bytes: &'a [u8],
    /// Their type.
    pub dtype: DType,
    /// The number of offsets.
    pub offsets: usize,
    /// The input channels, of which there is at least one.
    pub inputs: usize,
}

impl HostWeight<'_> {
    /// A bit for each element of a run that is not zero. A negative zero is zero.
    fn non_zeros(&self, run: &[u8]) -> u8 {
        let is_zero = |element: &[u8]| match self.dtype.size() {
            1 => element == [0],
            2 => bytemuck::pod_read_unaligned::<u16>(element) << 1 == 0,
            _ => bytemuck::pod_read_unaligned::<u32>(element) << 1 == 0,
        };
        run.chunks(self.dtype.size()).rfold(0, |bits, element| bits << 1 | u8::from(!is_zero(element)))
    }

    /// Each run of four, with the number of its row of input channels and its own number there.
    fn runs(&self) -> impl Iterator<Item = (usize, usize, &[u8])> {
        let size = self.dtype.size();
        let rows = self.bytes.chunks(self.inputs * size).enumerate();
        rows.flat_map(move |(row, bytes)| {
            bytes.chunks(4 * size).enumerate().map(move |(number, run)| (row, number, run))
        })
    }

    /// Whether no run has more than two non-zeros.
    pub fn has_pattern(&self) -> bool {
        self.runs().all(|(_, _, run)| self.non_zeros(run).count_ones() <= 2)
    }

    /// The shape of the packed form.
    pub fn packed_shape(&self) -> [usize; 3] {
        let outputs = self.bytes.len() / (self.offsets * self.inputs * self.dtype.size());
        packed_shape(self.dtype, [outputs, self.offsets, self.inputs])
    }

    /// Writes the packed form of a weight of 8 or 16 bits that has the pattern, over zeros.
    pub fn pack(&self, packed: &mut [u8]) {
        let size = self.dtype.size();
        let (row_bytes, slice_runs) = (self.packed_shape()[2] * size, SLICE_BYTES / (4 * size));
        for (row, number, run) in self.runs() {
            let (output, offset) = (row / self.offsets, row % self.offsets);
            let (slice, number) = (number / slice_runs, number % slice_runs);
            let start = |line: usize| {
                ((output / BAND * BAND_LINES + line) * self.offsets + offset) * row_bytes
                    + slice * SLICE_BYTES
            };
            let (group, lower) = (output % 8, output % BAND / 8);
            let (half, number) = (number / (slice_runs / 2), number % (slice_runs / 2));

            let kept = kept(self.non_zeros(run));
            let values = start(group) + (2 * half + lower) * 16 + number * 2 * size;
            for (to, position) in packed[values..].chunks_mut(size).zip(kept) {
                if let Some(element) = run.chunks(size).nth(position.into()) {
                    to.copy_from_slice(element);
                }
            }

            let (lane, nibble) = match size {
                1 => (4 * group + 2 * half + lower, number),
                _ => (4 * group + half, 4 * lower + number),
            };
            let positions = (kept[0] | kept[1] << 2) ^ 4;
            packed[start(8 + lane / 16) + lane % 16 * 4 + nibble / 2] |= positions << (nibble % 2 * 4);
        }
    }
}

/// Two ascending positions that cover a run's non-zeros.
fn kept(mut non_zeros: u8) -> [u8; 2] {
    while non_zeros.count_ones() < 2 {
        non_zeros |= non_zeros + 1;
    }
    [non_zeros.trailing_zeros() as u8, non_zeros.ilog2() as u8]
}
