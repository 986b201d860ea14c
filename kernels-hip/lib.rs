//! The HIP prelude and matrix-unit kernels, as text.

use sparsefold_kernels_common::{File, files};

/// This vendor's spelling of the shared dialect.
pub const PRELUDE: &str = include_str!("prelude.h");

/// Every kernel and header.
pub static FILES: &[File] =
    files!["implicit_gemm_matrix.hip", "lanes.h", "matrix_tile.h", "pair_gemm_matrix.hip"];
