//! The kernels whose lanes hold several factors each: `i8`, and `bf16` for dot products. Listing one here makes it a plan.
//!
//! All but AMX share the blocking loop of the float kernels, through which a 32-bit word travels as the bits of an `f32`.

use sparsefold_core::{Channels, DType};

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use super::is_detected;
use super::{Product, vector::Vector};

/// How the factors of a reduction are packed into words.
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "no processor has kernels for all")]
pub enum Packing {
    /// Two `i16`. The instructions for `i8` that lack VNNI saturate, so they cannot serve.
    Shorts,
    /// Four bytes. VNNI wants one operand unsigned, so features are raised by 128, and each run of weights ends
    /// in a word that takes the excess off again.
    Bytes,
    /// Four bytes as they are, for Arm's dot product.
    SignedBytes,
    /// Two `bf16`. Their dot product takes subnormal numbers for zero.
    Bfloats,
    /// `bf16` or `i8` as they are, in whole lines of [`LINE_WORDS`] for tile registers.
    Lines(DType),
}

/// The words in a line of a tile register.
pub const LINE_WORDS: usize = 16;

impl Packing {
    /// The type of the operands.
    pub fn dtype(self) -> DType {
        match self {
            Self::Shorts | Self::Bytes | Self::SignedBytes => DType::I8,
            Self::Bfloats => DType::BF16,
            Self::Lines(dtype) => dtype,
        }
    }

    /// Whether its kernels are likely to be faster than `f32` ones.
    pub fn beats_widening(self) -> bool {
        // Intel's cores take longer over AVX-512's dot product than over two FMAs.
        #[cfg(target_arch = "x86_64")]
        if self == Self::Bfloats {
            return super::is_amd();
        }
        true
    }
}

/// The product for one shape of register tile.
pub struct PackedKernel {
    pub rows: usize,
    pub columns: usize,
    pub product: unsafe fn(Product<'_>),
}

/// An instruction set's solver for one packing.
pub struct PackedSet {
    name: &'static str,
    pub solver: &'static str,
    pub lanes: usize,
    pub packing: Packing,
    /// The fastest first, where none pads its columns.
    pub kernels: &'static [PackedKernel],
    is_supported: fn() -> bool,
}

macro_rules! packed_set {
    ($name:literal, $vector:ty, $packing:ident, [$($feature:tt),*], $tiles:tt) => {
        packed_set!(@ $name, $vector, $packing, cfg_attr(all(), $(target_feature(enable = $feature)),*), $tiles,
            || true $(&& is_detected!($feature))*)
    };
    (@ $name:literal, $vector:ty, $packing:ident, $enable:meta, [$($rows:literal x $vectors:literal),+], $is_supported:expr) => {{
        #[$enable]
        unsafe fn product<const ROWS: usize, const VECTORS: usize>(product: Product<'_>) {
            // SAFETY: the caller makes the same promise.
            unsafe { product.run::<$vector, ROWS, VECTORS>() }
        }
        PackedSet {
            name: $name,
            solver: concat!("pair_gemm_", $name),
            lanes: <$vector>::LANES,
            packing: Packing::$packing,
            kernels: &[$(PackedKernel {
                rows: $rows,
                columns: $vectors * <$vector>::LANES,
                product: product::<$rows, $vectors>,
            }),+],
            is_supported: $is_supported,
        }
    }};
}

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
macro_rules! amx_set {
    ($dtype:ident, $is_integer:literal) => {
        PackedSet {
            name: "amx",
            solver: "pair_gemm_amx",
            lanes: LINE_WORDS,
            packing: Packing::Lines(DType::$dtype),
            kernels: &[
                PackedKernel { rows: 16, columns: 64, product: super::amx::product::<$is_integer, 4> },
                PackedKernel { rows: 16, columns: 48, product: super::amx::product::<$is_integer, 3> },
                PackedKernel { rows: 16, columns: 32, product: super::amx::product::<$is_integer, 2> },
            ],
            is_supported: super::amx::is_supported,
        }
    };
}

static PACKED_SETS: &[PackedSet] = &[
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    amx_set!(I8, true),
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    amx_set!(BF16, false),
    #[cfg(target_arch = "x86_64")]
    packed_set!("avx512_vnni", x86::Avx512Vnni, Bytes, ["avx512f", "avx512vnni"], [6 x 4, 8 x 3, 8 x 2, 8 x 1]),
    #[cfg(target_arch = "x86_64")]
    packed_set!("avx_vnni", x86::AvxVnni, Bytes, ["avx2", "avxvnni"], [6 x 2, 8 x 1]),
    #[cfg(target_arch = "x86_64")]
    packed_set!("avx2", x86::Avx2, Shorts, ["avx2"], [5 x 2, 8 x 1]),
    #[cfg(target_arch = "aarch64")]
    packed_set!("neon_dotprod", arm::DotProduct, SignedBytes, ["neon", "dotprod"], [5 x 4, 7 x 3, 8 x 2, 8 x 1]),
    #[cfg(target_arch = "aarch64")]
    packed_set!("neon", arm::Widening, SignedBytes, ["neon"], [4 x 4, 8 x 2, 8 x 1]),
    packed_set!(@ "portable", Portable, Shorts, inline, [4 x 2], || true),
    #[cfg(target_arch = "x86_64")]
    packed_set!("avx512_bf16", x86::Avx512Bf16, Bfloats, ["avx512f", "avx512bf16"], [6 x 4, 8 x 2, 8 x 1]),
];

/// The sets that this processor has for a layer, best first. Their functions are safe to run on it.
pub fn supported(dtype: DType, channels: Channels) -> impl Iterator<Item = &'static PackedSet> {
    // A tile register would be mostly padding in a narrower layer.
    let is_wide = channels.input * dtype.size() > 2 * LINE_WORDS && channels.output > LINE_WORDS;
    let applies = move |set: &&PackedSet| {
        set.packing.dtype() == dtype && (is_wide || set.packing != Packing::Lines(dtype))
    };
    PACKED_SETS.iter().filter(applies).filter(|set| (set.is_supported)())
}

/// The names of the sets that this processor has.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let is_present = |set: &&PackedSet| match set.packing {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        Packing::Lines(_) => super::amx::is_present(),
        _ => (set.is_supported)(),
    };
    PACKED_SETS.iter().filter(is_present).map(|set| set.name)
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
    use std::{arch::x86_64::*, mem::transmute};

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

    #[inline(always)]
    unsafe fn add_bfloat_products(sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the caller has AVX-512 BF16, and any bits are a vector of `bf16`.
        unsafe {
            let [a, b] = transmute::<[__m512i; 2], [__m512bh; 2]>([a, b]);
            _mm512_castps_si512(_mm512_dpbf16_ps(_mm512_castsi512_ps(sums), a, b))
        }
    }

    #[inline(always)]
    unsafe fn add_floats(a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the caller has AVX-512.
        unsafe { _mm512_castps_si512(_mm512_add_ps(_mm512_castsi512_ps(a), _mm512_castsi512_ps(b))) }
    }

    vector!(Avx512Bf16(__m512i), false, _mm512_set1_epi32, add_floats, add_bfloat_products);
    vector!(Avx512Vnni(__m512i), true, _mm512_set1_epi32, _mm512_add_epi32, _mm512_dpbusd_epi32);
    vector!(AvxVnni(__m256i), true, _mm256_set1_epi32, _mm256_add_epi32, _mm256_dpbusd_avx_epi32);
    vector!(Avx2(__m256i), false, _mm256_set1_epi32, _mm256_add_epi32, add_short_products);
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::{aarch64::*, asm};

    macro_rules! vector {
        ($name:ident, $add_product:ident, { $($lane_products:item)* }) => {
            #[derive(Clone, Copy)]
            pub struct $name(int32x4_t);

            impl super::Vector for $name {
                const LANES: usize = 4;

                #[inline(always)]
                unsafe fn splat(word: f32) -> Self {
                    // SAFETY: the caller has NEON.
                    Self(unsafe { vdupq_n_s32(word.to_bits().cast_signed()) })
                }

                #[inline(always)]
                unsafe fn load(from: *const f32) -> Self {
                    // SAFETY: the caller has NEON, and gives four words.
                    Self(unsafe { vld1q_s32(from.cast()) })
                }

                #[inline(always)]
                unsafe fn add_product(self, a: Self, b: Self) -> Self {
                    // SAFETY: the caller has the instruction set.
                    Self(unsafe { $add_product(self.0, a.0, b.0) })
                }

                #[inline(always)]
                unsafe fn add_to(self, sums: *mut f32) {
                    // SAFETY: the caller has NEON, and gives four words.
                    unsafe { vst1q_s32(sums.cast(), vaddq_s32(Self::load(sums).0, self.0)) }
                }

                $($lane_products)*
            }
        };
    }

    // Stable Rust has no intrinsic for `sdot`.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn add_dot_products(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        // SAFETY: the instruction is enabled, and touches only these registers.
        unsafe {
            asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b,
                options(pure, nomem, nostack, preserves_flags));
        }
        sums
    }

    #[inline]
    #[target_feature(enable = "dotprod")]
    fn add_lane_dot_products<const LANE: i32>(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        // SAFETY: the instruction is enabled, and touches only these registers.
        unsafe {
            asm!("sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]", inout(vreg) sums, in(vreg) b, in(vreg) a, const LANE,
                options(pure, nomem, nostack, preserves_flags));
        }
        sums
    }

    /// Two products of -128 overflow 16 bits, so neighbours are widened as they are added.
    #[inline]
    #[target_feature(enable = "neon")]
    fn add_widened_products(sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        let (a, b) = (vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
        let (low, high) = (vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
        vaddq_s32(sums, vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)))
    }

    vector!(Widening, add_widened_products, {});
    vector!(DotProduct, add_dot_products, {
        const HAS_LANE_PRODUCTS: bool = true;

        #[inline(always)]
        unsafe fn add_lane_product<const LANE: i32>(self, a: Self, b: Self) -> Self {
            // SAFETY: the caller has the instruction set.
            Self(unsafe { add_lane_dot_products::<LANE>(self.0, a.0, b.0) })
        }
    });
}
