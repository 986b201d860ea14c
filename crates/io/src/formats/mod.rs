//! One reader for each format.

pub mod las;
mod laz;
mod lzf;
pub mod npy;
pub mod obj;
pub mod pcd;
pub mod ply;
pub mod raw;
pub mod text;
mod words;
