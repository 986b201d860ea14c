//! The HIP prelude and matrix-unit kernels, as text.

/// HIP's spelling of the shared dialect.
pub const PRELUDE: &str = include_str!("prelude.h");
/// Each family's matrix instruction, and which lane holds what.
pub const LANES: &str = include_str!("lanes.h");
/// The double-buffered block product that both kernels use.
pub const MATRIX_TILE: &str = include_str!("matrix_tile.h");
/// Convolution with MFMA or WMMA.
pub const IMPLICIT_GEMM_MATRIX: &str = include_str!("implicit_gemm_matrix.hip");
/// The weight gradient with MFMA or WMMA.
pub const PAIR_GEMM_MATRIX: &str = include_str!("pair_gemm_matrix.hip");
