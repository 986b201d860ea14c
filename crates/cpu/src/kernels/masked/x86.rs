//! The product over the features that are not zero, with AVX2 or AVX-512.
//!
//! No two rows have the same steps, so a tile is one row. Every multiplication then loads its weights, which is
//! as fast as the multiplying only while the panel stays in the nearest cache.

use std::{
    arch::{asm, x86_64::*},
    mem,
};

use super::{MASK_BITS, Mask, MaskedKernel, MaskedSet, Rates};
use crate::{
    kernels::{Product, is_amd, tile::Tile, vector::Vector},
    memory::prefetch,
    pairs::{OUTLOOK, Pair},
};

/// The last steps of a row, which need no branch. They follow the mispredicted end of the loop at once.
const LAST_STEPS: u32 = 8;

fn is_supported() -> bool {
    is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("popcnt")
}

macro_rules! kernels {
    ($vector:ty, $features:literal, [$($vectors:literal),+]) => {{
        #[target_feature(enable = $features)]
        unsafe fn enabled<const VECTORS: usize>(operands: Product<'_>, masks: &[Mask]) {
            // SAFETY: the caller makes the same promise.
            unsafe { product::<$vector, VECTORS>(operands, masks) }
        }
        &[$(MaskedKernel { columns: $vectors * <$vector>::LANES, product: enabled::<$vectors> }),+]
    }};
}

pub static AVX2: MaskedSet = MaskedSet {
    kernels: kernels!(__m256, "avx2,fma,bmi1,popcnt", [4, 6, 8, 10, 12]),
    // A Zen 3 core.
    rates: Rates { lanes: 8, loads: 2.0, products: 14.0, least_step: 3.0, slice: 4.0 },
    mark,
    is_supported,
};

pub static AVX512: MaskedSet = MaskedSet {
    kernels: kernels!(__m512, "avx512f,bmi1,popcnt", [4, 5, 6, 7, 8]),
    // A Zen 5 core.
    rates: Rates { lanes: 16, loads: 2.0, products: 31.4, least_step: 3.1, slice: 5.8 },
    mark,
    // The widest panel takes 32 KiB. The cores that have AVX-VNNI too have a nearest cache of 48.
    is_supported: || is_supported() && is_x86_feature_detected!("avxvnni"),
};

/// For cores that take each instruction in two halves. A vector then lasts long enough for narrow tiles to gain too.
pub static AVX512_IN_HALVES: MaskedSet = MaskedSet {
    kernels: kernels!(__m512, "avx512f,bmi1,popcnt", [2, 3, 4, 5, 6, 7, 8]),
    // A Zen 4 core.
    rates: Rates { lanes: 16, loads: 1.0, products: 15.0, least_step: 3.2, slice: 4.0 },
    mark,
    is_supported: || is_supported() && is_amd(),
};

#[target_feature(enable = "avx2")]
unsafe fn mark(values: &[f32]) -> Mask {
    const LANES: usize = __m256::LANES;
    let ((vectors, rest), mut mask) = (values.as_chunks::<LANES>(), 0);
    for (number, &vector) in vectors.iter().enumerate() {
        let differ = _mm256_cmp_ps::<_CMP_NEQ_UQ>(bytemuck::cast(vector), _mm256_setzero_ps());
        mask |= (_mm256_movemask_ps(differ) as u64) << (number * LANES);
    }
    for (bit, &value) in (vectors.len() * LANES..).zip(rest) {
        mask |= u64::from(value != 0.0) << bit;
    }
    mask.to_ne_bytes()
}

#[inline(always)]
unsafe fn product<V: Vector, const VECTORS: usize>(product: Product<'_>, masks: &[Mask]) {
    let Product { block, features, feature_stride, weights, offset_stride, sums, .. } = product;
    let width = VECTORS * V::LANES;
    let row = |pair: &Pair| features.wrapping_add(pair.source as usize * feature_stride);
    let mask = |pair: &Pair| masks.as_ptr().wrapping_add(pair.source as usize);
    let mut lists = block.lists_with_outlook().peekable();
    while let Some((offset, pairs)) = lists.next() {
        let mut next_weights =
            weights.wrapping_add(lists.peek().unwrap_or(&(offset, pairs)).0 * offset_stride);
        // SAFETY: the caller's promise covers the offset, every pair of the block, and the steps of their masks.
        unsafe {
            let (weights, mut next) =
                (weights.add(offset * offset_stride), (*mask(&pairs[0]), row(&pairs[0])));
            for pairs in pairs.windows(1 + OUTLOOK) {
                // What the next row starts with is loaded before this one's mispredicted branch.
                let (own_mask, own_row) = mem::replace(&mut next, (*mask(&pairs[1]), row(&pairs[1])));
                prefetch(mask(&pairs[OUTLOOK]), 1);
                prefetch(row(&pairs[OUTLOOK]), MASK_BITS.min(width));
                prefetch(next_weights, width / 2);
                next_weights = next_weights.wrapping_add(width / 2);
                let sums = sums.add(pairs[0].slot as usize * width);
                multiply::<V, VECTORS>(u64::from_ne_bytes(own_mask), own_row, weights).add_to(1, |_| sums);
            }
        }
    }
}

/// The sum of `row[step] * weights[step]`, over the steps whose bits are set.
#[inline(always)]
unsafe fn multiply<V: Vector, const VECTORS: usize>(
    mut mask: u64,
    row: *const f32,
    weights: *const f32,
) -> Tile<V, 1, VECTORS> {
    // SAFETY: the caller has the instruction set, and gives both operands of each step.
    unsafe {
        let (mut tile, steps) = (Tile::zero(), mask.count_ones());
        if steps > LAST_STEPS {
            for _ in LAST_STEPS..steps {
                take_step(&mut tile, &mut mask, row, weights);
            }
            for _ in 0..LAST_STEPS {
                take_step(&mut tile, &mut mask, row, weights);
            }
        } else {
            while mask != 0 {
                take_step(&mut tile, &mut mask, row, weights);
            }
        }
        tile
    }
}

/// Takes the step of the mask's lowest bit, and clears that.
#[inline(always)]
unsafe fn take_step<V: Vector, const VECTORS: usize>(
    tile: &mut Tile<V, 1, VECTORS>,
    mask: &mut u64,
    row: *const f32,
    weights: *const f32,
) {
    let step = mask.trailing_zeros() as usize;
    *mask &= *mask - 1;
    // SAFETY: as for `multiply`.
    unsafe {
        let mut weights = weights.add(step * VECTORS * V::LANES);
        // Hiding the sum keeps the compiler from adding its terms in every load, which is slower.
        asm!("/* {} */", inout(reg) weights, options(pure, readonly, nostack, preserves_flags));
        tile.step(&[row], step, weights);
    }
}
