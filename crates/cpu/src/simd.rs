//! Plain loops in wider vectors than the build's baseline.

/// Runs `work`, compiled for AVX2 if the processor has it. The compiler fuses no arithmetic, so the bits are the same.
///
/// Only what is inlined gains, so a long closure needs `#[inline(always)]`. A loop that leaves some values as they
/// are, such as a ReLU's, is better left out: it would get masked stores, which are slow on AMD's cores.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}
