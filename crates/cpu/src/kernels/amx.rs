//! The product on Intel's tile registers, for `bf16` and `i8`.
//!
//! A register holds 16 lines of 16 words. Features are gathered into such lines; a panel of weights has that
//! layout as it is. Registers 0 to 3 hold sums, 4 features, and the others take turns with the weights.

use std::{
    arch::{asm, x86_64::*},
    iter::repeat,
    mem::MaybeUninit,
    sync::LazyLock,
};

use super::{Product, packed::LINE_WORDS as SIDE};

/// The most words of a row that are gathered at once.
const DEPTH: usize = 8 * SIDE;

#[repr(C, align(64))]
struct Aligned<T>(T);

/// Palette 1, in which all eight registers are whole: each one's bytes in a line, and then its lines.
static SHAPES: Aligned<[u8; 64]> = {
    let (mut shapes, mut register) = ([0; 64], 0);
    shapes[0] = 1;
    while register < 8 {
        (shapes[16 + 2 * register], shapes[48 + register]) = (4 * SIDE as u8, SIDE as u8);
        register += 1;
    }
    Aligned(shapes)
};

/// Whether the processor has the instructions, and Linux lets this process use them. It is asked only once.
pub fn is_supported() -> bool {
    static IS_SUPPORTED: LazyLock<bool> = LazyLock::new(|| {
        const REQUEST_PERMISSION: libc::c_long = 0x1023;
        const TILE_DATA: libc::c_long = 18;
        // SAFETY: the system call touches no memory.
        is_present() && unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 }
    });
    *IS_SUPPORTED
}

/// Whether the processor has the instructions. Asking changes nothing in the process.
#[allow(unused_unsafe, reason = "`cpuid` is unsafe in the oldest Rust that builds this crate")]
pub fn is_present() -> bool {
    const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    // SAFETY: a processor with AVX-512 has leaf 7.
    is_x86_feature_detected!("avx512f")
        && unsafe { __cpuid_count(7, 0) }.edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8
}

/// Repeats some code for each register of sums, with the register that brings its weights.
macro_rules! each_register {
    ($count:ident, |$sums:ident, $weights:ident| $body:expr) => {
        each_register!(@ $count, $sums, $weights, $body, 0 5, 1 6, 2 7, 3 5)
    };
    (@ $count:ident, $sums:ident, $weights:ident, $body:expr, $($number:literal $other:literal),+) => {$(
        if $number < $count {
            const $sums: usize = $number;
            #[allow(dead_code, reason = "not all code reads weights")]
            const $weights: usize = $other;
            $body;
        }
    )+};
}

/// Runs a product whose panels are `ACROSS` registers wide.
///
/// # Safety
///
/// [`is_supported`] must be true, the pointers must be as the fields describe, and the depth must be whole lines.
#[target_feature(enable = "avx512f")]
pub unsafe fn product<const IS_INTEGER: bool, const ACROSS: usize>(product: Product<'_>) {
    let Product { block, features, feature_stride, depth, panel_stride, panels, sums, sum_stride, .. } =
        product;
    let mut gathered = MaybeUninit::<Aligned<[[__m512; SIDE]; DEPTH / SIDE]>>::uninit();
    let mut results = MaybeUninit::<Aligned<[[__m512; ACROSS]; SIDE]>>::uninit();
    let (gathered, results) = (gathered.as_mut_ptr().cast::<__m512>(), results.as_mut_ptr().cast::<__m512>());
    let width = ACROSS * SIDE;
    // SAFETY: the caller's promise covers the operands. Lines past the last pair hold anything, and only reach
    // results that are dropped. Compiled code never uses the tile registers, so they last between blocks.
    unsafe {
        asm!("ldtilecfg [{}]", in(reg) &SHAPES, options(nostack, readonly));
        for (offset, pairs) in
            block.lists().flat_map(|(offset, pairs)| repeat(offset).zip(pairs.chunks(SIDE)))
        {
            let weights = product.weights.add(offset * product.offset_stride);
            for first in (0..depth).step_by(DEPTH) {
                let steps = DEPTH.min(depth - first) / SIDE;
                for (line, pair) in pairs.iter().enumerate() {
                    let row = features.add(pair.source as usize * feature_stride + first);
                    (0..steps).for_each(|step| {
                        *gathered.add(step * SIDE + line) = _mm512_loadu_ps(row.add(step * SIDE))
                    });
                }
                for panel in 0..panels {
                    multiply::<IS_INTEGER, ACROSS>(
                        gathered,
                        weights.add(panel * panel_stride + first * width),
                        steps,
                        results,
                    );
                    for (line, pair) in pairs.iter().enumerate() {
                        let row = sums.add(pair.slot as usize * sum_stride + panel * width);
                        (0..ACROSS).for_each(|part| {
                            add::<IS_INTEGER>(row.add(part * SIDE), *results.add(line * ACROSS + part))
                        });
                    }
                }
            }
        }
        asm!("tilerelease", options(nostack, nomem));
    }
}

/// Writes 16 lines of results, from `steps` registers of features and as many rows of registers of weights.
#[inline(always)]
unsafe fn multiply<const IS_INTEGER: bool, const ACROSS: usize>(
    features: *const __m512,
    weights: *const f32,
    steps: usize,
    results: *mut __m512,
) {
    let (line, row) = (size_of::<__m512>(), ACROSS * size_of::<__m512>());
    // SAFETY: the caller has set the registers' shapes, and gives all three operands.
    unsafe {
        each_register!(ACROSS, |SUMS, WEIGHTS| asm!("tilezero tmm{}", const SUMS, options(nostack, nomem)));
        for step in 0..steps {
            let (features, weights) = (features.add(step * SIDE), weights.add(step * SIDE * ACROSS * SIDE));
            asm!("tileloadd tmm4, [{} + {}]", in(reg) features, in(reg) line, options(nostack, readonly));
            each_register!(ACROSS, |SUMS, WEIGHTS| {
                let weights = weights.add(SUMS * SIDE);
                asm!("tileloadd tmm{}, [{} + {}]", const WEIGHTS, in(reg) weights, in(reg) row, options(nostack, readonly));
                if IS_INTEGER {
                    asm!("tdpbssd tmm{}, tmm4, tmm{}", const SUMS, const WEIGHTS, options(nostack, nomem));
                } else {
                    asm!("tdpbf16ps tmm{}, tmm4, tmm{}", const SUMS, const WEIGHTS, options(nostack, nomem));
                }
            });
        }
        each_register!(ACROSS, |SUMS, WEIGHTS| {
            asm!("tilestored [{} + {}], tmm{}", in(reg) results.add(SUMS), in(reg) row, const SUMS, options(nostack));
        });
    }
}

#[inline(always)]
unsafe fn add<const IS_INTEGER: bool>(sums: *mut f32, terms: __m512) {
    // SAFETY: the caller has AVX-512, and gives a register's worth of sums.
    unsafe {
        let old = _mm512_loadu_ps(sums);
        let new = match IS_INTEGER {
            true => {
                _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(old), _mm512_castps_si512(terms)))
            }
            false => _mm512_add_ps(old, terms),
        };
        _mm512_storeu_ps(sums, new);
    }
}
