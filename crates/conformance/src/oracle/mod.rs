//! What each operation must return, computed in the plainest way and in `f64`.
//!
//! Nothing here calls sparsefold, not even for geometry.

pub mod chain;
pub mod convolution;
#[cfg(test)]
mod dense_check;
pub mod geometry;
pub mod norm;
pub mod pooling;
pub mod rows;
pub mod voxels;
