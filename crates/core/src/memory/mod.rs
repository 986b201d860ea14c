//! Tensors, and the memory that holds them.

mod buffer;
mod dtype;
mod pool;
mod tensor;

pub use buffer::{ALIGNMENT, Allocator, Buffer, Request, Role};
pub use dtype::{DType, Element, Format};
pub use pool::{Heap, Pool};
pub use tensor::Tensor;
pub(crate) use tensor::size_in_bytes;
