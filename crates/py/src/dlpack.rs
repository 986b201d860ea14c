//! Reads a tensor's layout through DLPack's table of C functions, which a recent torch has.
//!
//! That is one call where Python's attributes take six. Whatever is unusual is left to those.

use std::{
    ffi::{c_int, c_void},
    ptr, slice,
};

use pyo3::{ffi::PyObject, prelude::*, sync::PyOnceLock, types::PyCapsule};
use sparsefold::{BackendKind, DType, Selector};

use crate::memory::{Layout, Shape};

/// `DLTensor`.
#[repr(C)]
struct Descriptor {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Describe = unsafe extern "C" fn(*mut PyObject, *mut Descriptor) -> c_int;

/// The start of `DLPackExchangeAPI`, in major version 1.
#[repr(C)]
struct Table {
    version: [u32; 2],
    unused: [*const c_void; 4],
    describe: Option<Describe>,
}

struct Exchange {
    describe: Describe,
    /// Tensors and parameters. A subclass may redefine any attribute.
    types: [Py<PyAny>; 2],
}

impl Exchange {
    fn find(py: Python<'_>) -> Option<Self> {
        let tensor = py.import("torch").ok()?.getattr("Tensor").ok()?;
        let parameter = py.import("torch.nn").ok()?.getattr("Parameter").ok()?;
        let capsule = tensor.getattr("__dlpack_c_exchange_api__").ok()?.cast_into::<PyCapsule>().ok()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?.cast::<Table>().as_ptr();
        // SAFETY: a capsule of this name holds a table that lives for ever, and every version starts with its number.
        let describe = unsafe { if (*table).version[0] == 1 { (*table).describe } else { None } }?;
        Some(Self { describe, types: [tensor.unbind(), parameter.unbind()] })
    }
}

/// The device and layout of a plain contiguous tensor of indices or values.
pub(crate) fn describe(tensor: &Bound<'_, PyAny>) -> Option<(Selector, Layout)> {
    static EXCHANGE: PyOnceLock<Option<Exchange>> = PyOnceLock::new();
    let py = tensor.py();
    let exchange = EXCHANGE.get_or_init(py, || Exchange::find(py)).as_ref()?;
    exchange.types.iter().find(|known| ptr::eq(known.as_ptr().cast(), tensor.get_type_ptr()))?;
    // SAFETY: zeros are valid integers and pointers.
    let mut found: Descriptor = unsafe { std::mem::zeroed() };
    // SAFETY: the object is one of torch's tensors, and this thread is attached.
    if unsafe { (exchange.describe)(tensor.as_ptr(), &mut found) } != 0 {
        drop(PyErr::take(py));
        return None;
    }
    let backend = match found.device[0] {
        1 => BackendKind::Cpu,
        2 => BackendKind::Cuda,
        10 => BackendKind::Hip,
        _ => return None,
    };
    let dtype = match (found.code, found.bits, found.lanes) {
        (0, 32, 1) => DType::I32,
        (2, 16, 1) => DType::F16,
        (2, 32, 1) => DType::F32,
        (4, 16, 1) => DType::BF16,
        _ => return None,
    };
    let dimensions = usize::try_from(found.dimensions).ok()?;
    // SAFETY: each array has an entry for each dimension, and lasts until Python runs again.
    let read =
        |array: *const i64| (!array.is_null()).then(|| unsafe { slice::from_raw_parts(array, dimensions) });
    let (extents, strides) = (read(found.shape)?, read(found.strides)?);
    extents.iter().zip(strides).try_rfold(1, |size: i64, (&extent, &stride)| {
        size.checked_mul(extent).filter(|_| stride == size || extent == 1)
    })?;
    let shape = extents.iter().map(|&extent| extent.try_into().ok()).collect::<Option<Shape>>()?;
    let device = Selector { backend, index: found.device[1].try_into().ok()? };
    Some((device, Layout { address: found.data as u64 + found.byte_offset, dtype, shape }))
}
