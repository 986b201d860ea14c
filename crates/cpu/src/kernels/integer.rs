//! The kernels for `i8`, whose lanes hold `i32` sums or several packed factors. Listing one here makes it a plan.
//!
//! They share the blocking loop of the float kernels, through which a 32-bit word travels as the bits of an `f32`.

use super::{Product, vector::Vector};

/// How the factors of a reduction are packed into words.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    /// Two `i16`. The instructions for `i8` that lack VNNI saturate, so they cannot serve.
    Shorts,
    /// Four bytes. VNNI wants one operand unsigned, so features are raised by 128, and each run of weights ends
    /// in a word that takes the excess off again.
    Bytes,
}

/// The product for one shape of register tile.
pub struct IntegerKernel {
    pub rows: usize,
    pub columns: usize,
    pub product: unsafe fn(Product<'_>),
}

/// An instruction set's solver for `i8`.
pub struct IntegerSet {
    pub solver: &'static str,
    pub lanes: usize,
    pub packing: Packing,
    /// The fastest first, where none pads its columns.
    pub kernels: &'static [IntegerKernel],
    is_supported: fn() -> bool,
}

macro_rules! integer_set {
    ($name:literal, $vector:ty, [$($feature:tt),*], $tiles:tt) => {
        integer_set!(@ $name, $vector, cfg_attr(all(), $(target_feature(enable = $feature)),*), $tiles,
            || true $(&& is_x86_feature_detected!($feature))*)
    };
    (@ $name:literal, $vector:ty, $enable:meta, [$($rows:literal x $vectors:literal),+], $is_supported:expr) => {{
        #[$enable]
        unsafe fn product<const ROWS: usize, const VECTORS: usize>(product: Product<'_>) {
            // SAFETY: the caller makes the same promise.
            unsafe { product.run::<$vector, ROWS, VECTORS>() }
        }
        IntegerSet {
            solver: concat!("pair_gemm_", $name),
            lanes: <$vector>::LANES,
            packing: if <$vector>::IS_CORRECTED { Packing::Bytes } else { Packing::Shorts },
            kernels: &[$(IntegerKernel {
                rows: $rows,
                columns: $vectors * <$vector>::LANES,
                product: product::<$rows, $vectors>,
            }),+],
            is_supported: $is_supported,
        }
    }};
}

static INTEGER_SETS: &[IntegerSet] = &[
    #[cfg(target_arch = "x86_64")]
    integer_set!("avx512_vnni", x86::Avx512Vnni, ["avx512f", "avx512vnni"], [6 x 4, 8 x 3, 8 x 2, 8 x 1]),
    #[cfg(target_arch = "x86_64")]
    integer_set!("avx_vnni", x86::AvxVnni, ["avx2", "avxvnni"], [6 x 2, 8 x 1]),
    #[cfg(target_arch = "x86_64")]
    integer_set!("avx2", x86::Avx2, ["avx2"], [5 x 2, 8 x 1]),
    integer_set!(@ "portable", Portable, inline, [4 x 2], || true),
];

/// The sets that this processor has, best first. Their functions are safe to run on it.
pub fn supported() -> impl Iterator<Item = &'static IntegerSet> {
    INTEGER_SETS.iter().filter(|set| (set.is_supported)())
}

/// Four lanes in plain Rust.
#[derive(Clone, Copy)]
#[repr(align(16))]
struct Portable([i32; 4]);

impl Vector for Portable {
    const LANES: usize = 4;

    #[inline(always)]
    unsafe fn splat(word: f32) -> Self {
        Self([word.to_bits().cast_signed(); 4])
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller gives four words.
        Self(unsafe { from.cast::<[i32; 4]>().read() })
    }

    #[inline(always)]
    unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
        for (sum, (a, b)) in self.0.iter_mut().zip(a.0.into_iter().zip(b.0)) {
            let (low, high) = (i32::from(a as i16) * i32::from(b as i16), (a >> 16) * (b >> 16));
            *sum = sum.wrapping_add(low).wrapping_add(high);
        }
        self
    }

    #[inline(always)]
    unsafe fn add_to(self, sums: *mut f32) {
        // SAFETY: the caller gives four words.
        let sums = unsafe { &mut *sums.cast::<[i32; 4]>() };
        sums.iter_mut().zip(self.0).for_each(|(sum, term)| *sum = sum.wrapping_add(term));
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    macro_rules! vector {
        ($name:ident($type:ty), $is_corrected:literal, $splat:ident, $add:ident, $add_product:expr) => {
            #[derive(Clone, Copy)]
            pub struct $name($type);

            impl super::Vector for $name {
                const LANES: usize = size_of::<$type>() / 4;
                const IS_CORRECTED: bool = $is_corrected;

                #[inline(always)]
                unsafe fn splat(word: f32) -> Self {
                    // SAFETY: the caller has the instruction set.
                    Self(unsafe { $splat(word.to_bits().cast_signed()) })
                }

                #[inline(always)]
                unsafe fn load(from: *const f32) -> Self {
                    // SAFETY: the caller gives a register's worth of words.
                    Self(unsafe { from.cast::<$type>().read_unaligned() })
                }

                #[inline(always)]
                unsafe fn add_product(self, a: Self, b: Self) -> Self {
                    // SAFETY: the caller has the instruction set.
                    Self(unsafe { $add_product(self.0, a.0, b.0) })
                }

                #[inline(always)]
                unsafe fn add_to(self, sums: *mut f32) {
                    // SAFETY: the caller has the instruction set, and gives a register's worth of words.
                    unsafe { sums.cast::<$type>().write_unaligned($add(Self::load(sums).0, self.0)) }
                }
            }
        };
    }

    #[inline(always)]
    unsafe fn add_short_products(sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the caller has AVX2.
        unsafe { _mm256_add_epi32(sums, _mm256_madd_epi16(a, b)) }
    }

    vector!(Avx512Vnni(__m512i), true, _mm512_set1_epi32, _mm512_add_epi32, _mm512_dpbusd_epi32);
    vector!(AvxVnni(__m256i), true, _mm256_set1_epi32, _mm256_add_epi32, _mm256_dpbusd_avx_epi32);
    vector!(Avx2(__m256i), false, _mm256_set1_epi32, _mm256_add_epi32, add_short_products);
}
