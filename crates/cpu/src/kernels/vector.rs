//! One SIMD register of `f32`, for each instruction set.

/// The few operations that the kernels need.
///
/// # Safety
///
/// Every method needs a processor with the type's instruction set. Pointers must be valid for `LANES`
/// values, and need no alignment beyond that of `f32`.
pub trait Vector: Copy {
    const LANES: usize;
    /// Whether a panel of weights ends in one more row, which its sums start from.
    const IS_CORRECTED: bool = false;
    /// Whether [`add_lane_product`](Self::add_lane_product) is one instruction, and a register has four lanes.
    const HAS_LANE_PRODUCTS: bool = false;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    /// `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// `self + a[LANE] * b`.
    #[inline(always)]
    unsafe fn add_lane_product<const LANE: i32>(self, a: Self, b: Self) -> Self {
        // SAFETY: the caller has the instruction set, and a vector is an array of words that has this lane.
        unsafe { self.add_product(Self::splat(*(&raw const a).cast::<f32>().add(LANE as usize)), b) }
    }
    /// Adds the lanes to the values in memory.
    unsafe fn add_to(self, sums: *mut f32);
}

/// Four lanes in plain Rust, which compilers keep in one register.
#[derive(Clone, Copy)]
#[repr(align(16))]
pub struct Portable([f32; 4]);

impl Vector for Portable {
    const LANES: usize = 4;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller gives four values.
        Self(unsafe { from.cast::<[f32; 4]>().read() })
    }

    #[inline(always)]
    unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
        for (sum, (a, b)) in self.0.iter_mut().zip(a.0.into_iter().zip(b.0)) {
            // Without an instruction for it, `mul_add` is a call into the maths library.
            let is_fused = cfg!(any(target_arch = "aarch64", target_feature = "fma"));
            *sum = if is_fused { a.mul_add(b, *sum) } else { *sum + a * b };
        }
        self
    }

    #[inline(always)]
    unsafe fn add_to(self, sums: *mut f32) {
        // SAFETY: the caller gives four values.
        crate::floats::add_to(unsafe { &mut *sums.cast::<[f32; 4]>() }, &self.0);
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    macro_rules! vector {
        ($type:ty, $lanes:literal, $splat:ident, $load:ident, $store:ident, $add:ident, $fma:ident) => {
            impl super::Vector for $type {
                const LANES: usize = $lanes;

                #[inline(always)]
                unsafe fn splat(value: f32) -> Self {
                    // SAFETY: the caller has the instruction set.
                    unsafe { $splat(value) }
                }

                #[inline(always)]
                unsafe fn load(from: *const f32) -> Self {
                    // SAFETY: the caller has the instruction set, and gives a register's worth of values.
                    unsafe { $load(from) }
                }

                #[inline(always)]
                unsafe fn add_product(self, a: Self, b: Self) -> Self {
                    // SAFETY: the caller has the instruction set.
                    unsafe { $fma(a, b, self) }
                }

                #[inline(always)]
                unsafe fn add_to(self, sums: *mut f32) {
                    // SAFETY: the caller has the instruction set, and gives a register's worth of values.
                    unsafe { $store(sums, $add($load(sums), self)) }
                }
            }
        };
    }

    vector!(__m256, 8, _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_add_ps, _mm256_fmadd_ps);
    vector!(__m512, 16, _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_add_ps, _mm512_fmadd_ps);
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    impl super::Vector for float32x4_t {
        const LANES: usize = 4;
        const HAS_LANE_PRODUCTS: bool = true;

        #[inline(always)]
        unsafe fn splat(value: f32) -> Self {
            // SAFETY: the caller has NEON.
            unsafe { vdupq_n_f32(value) }
        }

        #[inline(always)]
        unsafe fn load(from: *const f32) -> Self {
            // SAFETY: the caller has NEON, and gives four values.
            unsafe { vld1q_f32(from) }
        }

        #[inline(always)]
        unsafe fn add_product(self, a: Self, b: Self) -> Self {
            // SAFETY: the caller has NEON.
            unsafe { vfmaq_f32(self, a, b) }
        }

        #[inline(always)]
        unsafe fn add_lane_product<const LANE: i32>(self, a: Self, b: Self) -> Self {
            // SAFETY: the caller has NEON.
            unsafe { vfmaq_laneq_f32::<LANE>(self, b, a) }
        }

        #[inline(always)]
        unsafe fn add_to(self, sums: *mut f32) {
            // SAFETY: the caller has NEON, and gives four values.
            unsafe { vst1q_f32(sums, vaddq_f32(vld1q_f32(sums), self)) }
        }
    }
}
