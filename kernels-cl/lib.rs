//! The OpenCL prelude and Intel's kernels, as text.

use sparsefold_kernels_common::{File, files};

/// This vendor's spelling of the shared dialect.
pub const PRELUDE: &str = include_str!("prelude.cl");

/// Every kernel and header.
pub static FILES: &[File] = files![
    "implicit_gemm_sub_group.cl",
    "implicit_gemm_xmx.cl",
    "pair_gemm_xmx.cl",
    "sub_group.h",
    "xmx.h",
    "xmx_weights.h"
];
