//! The OpenCL spelling of the shared dialect, and the kernels that only OpenCL has, as text.

/// `prelude.cl`
pub const PRELUDE: &str = include_str!("prelude.cl");
