//! The CUDA prelude and matrix-unit kernels, as text.

/// CUDA's spelling of the shared dialect.
pub const PRELUDE: &str = include_str!("prelude.cuh");
/// Asynchronous copies, and the warp-level matrix instructions.
pub const PTX: &str = include_str!("ptx.cuh");
/// The gathering pipeline and the store that the implicit GEMMs share.
pub const IMPLICIT_GEMM: &str = include_str!("implicit_gemm.cuh");
/// Convolution with `mma.sync`.
pub const IMPLICIT_GEMM_MMA: &str = include_str!("implicit_gemm_mma.cu");
/// Hopper's warpgroup matrix instruction.
pub const WGMMA: &str = include_str!("wgmma.cuh");
/// Convolution with `wgmma`.
pub const IMPLICIT_GEMM_WGMMA: &str = include_str!("implicit_gemm_wgmma.cu");
/// Convolution of `f32` at full accuracy with `wgmma`.
pub const FULL_FLOAT_WGMMA: &str = include_str!("full_float_wgmma.cu");
/// Rings of buffers between warps that have different jobs.
pub const RING: &str = include_str!("ring.cuh");
/// Convolution with `wgmma` in work-groups that take tile after tile.
pub const PERSISTENT_WGMMA: &str = include_str!("persistent_wgmma.cu");
/// The fragments and the store that both kernels for 2:4 weights use.
pub const TWO_OF_FOUR: &str = include_str!("two_of_four.cuh");
/// Convolution of 2:4 weights with `mma.sp`.
pub const TWO_OF_FOUR_MMA: &str = include_str!("two_of_four_mma.cu");
/// Convolution of 2:4 weights with `wgmma.sp`.
pub const TWO_OF_FOUR_WGMMA: &str = include_str!("two_of_four_wgmma.cu");
/// The weight gradient with `mma.sync`.
pub const PAIR_GEMM_MMA: &str = include_str!("pair_gemm_mma.cu");
/// The store that both weight gradients use.
pub const PAIR_GEMM: &str = include_str!("pair_gemm.cuh");
/// The weight gradient with `wgmma`.
pub const PAIR_GEMM_WGMMA: &str = include_str!("pair_gemm_wgmma.cu");
