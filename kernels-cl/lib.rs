//! The OpenCL spelling of the shared dialect, and the kernels that only OpenCL has, as text.

/// The dialect.
pub const PRELUDE: &str = include_str!("prelude.cl");
/// How sub-groups share a block.
pub const SUB_GROUP_H: &str = include_str!("sub_group.h");
/// The matrix instruction of Intel's GPUs.
pub const XMX_H: &str = include_str!("xmx.h");
/// Convolution with sub-group broadcasts.
pub const IMPLICIT_GEMM_SUB_GROUP: &str = include_str!("implicit_gemm_sub_group.cl");
/// Convolution on matrix units.
pub const IMPLICIT_GEMM_XMX: &str = include_str!("implicit_gemm_xmx.cl");
/// The weight gradient on matrix units.
pub const PAIR_GEMM_XMX: &str = include_str!("pair_gemm_xmx.cl");
