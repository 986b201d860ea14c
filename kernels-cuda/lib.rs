//! The CUDA prelude and matrix-unit kernels, as text.

use sparsefold_kernels_common::{File, files};

/// This vendor's spelling of the shared dialect.
pub const PRELUDE: &str = include_str!("prelude.cuh");

/// Every kernel and header.
pub static FILES: &[File] = files![
    "full_float_wgmma.cu",
    "implicit_gemm.cuh",
    "implicit_gemm_mma.cu",
    "implicit_gemm_wgmma.cu",
    "pair_gemm.cuh",
    "pair_gemm_mma.cu",
    "pair_gemm_wgmma.cu",
    "persistent_wgmma.cu",
    "ptx.cuh",
    "ring.cuh",
    "two_of_four.cuh",
    "two_of_four_mma.cu",
    "two_of_four_wgmma.cu",
    "wgmma.cuh"
];
