//! Checking the numbers and pointers that C passes.

use std::{
    ffi::{CStr, c_char},
    ptr, slice,
};

use sparsefold_core::{invalid, require};
use sparsefold_net::{DType, Result};

use crate::{Status, status::guard};

/// The type of a tensor's elements.
pub type Dtype = i32;
/// When a network is loaded: the type in which it was exported.
pub const SPARSEFOLD_AS_EXPORTED: Dtype = 0;
/// IEEE single precision.
pub const SPARSEFOLD_F32: Dtype = 1;
/// IEEE half precision.
pub const SPARSEFOLD_F16: Dtype = 2;
/// bfloat16.
pub const SPARSEFOLD_BF16: Dtype = 3;
/// `int32_t`.
pub const SPARSEFOLD_I32: Dtype = 4;

const DTYPES: [(Dtype, DType); 4] = [
    (SPARSEFOLD_F32, DType::F32),
    (SPARSEFOLD_F16, DType::F16),
    (SPARSEFOLD_BF16, DType::BF16),
    (SPARSEFOLD_I32, DType::I32),
];

pub(crate) fn float_type(code: Dtype) -> Result<DType> {
    let found = DTYPES.into_iter().find(|(known, dtype)| *known == code && DType::FLOATS.contains(dtype));
    Ok(found
        .ok_or_else(|| invalid!("dtype is {code}; use SPARSEFOLD_F32, SPARSEFOLD_F16 or SPARSEFOLD_BF16"))?
        .1)
}

pub(crate) fn type_code(dtype: DType) -> Result<Dtype> {
    let found = DTYPES.into_iter().find(|&(_, known)| known == dtype);
    Ok(found.ok_or_else(|| invalid!("the C interface has no type for {dtype}"))?.0)
}

/// Fails unless a pointer could be that of `count` values.
pub(crate) fn check_pointer<T>(name: &str, pointer: *const T, count: usize) -> Result<()> {
    require!(count == 0 || !pointer.is_null(), "{name} is null");
    require!(pointer.is_aligned(), "{name} is {pointer:p}; it must be aligned to {} bytes", align_of::<T>());
    require!(count <= isize::MAX as usize / size_of::<T>(), "{name} cannot have {count} elements");
    Ok(())
}

/// # Safety
///
/// The pointer must be null, or point to `count` values that do not change during `'a`.
pub(crate) unsafe fn array<'a, T>(name: &str, pointer: *const T, count: usize) -> Result<&'a [T]> {
    check_pointer(name, pointer, count)?;
    // SAFETY: it is not null, and the caller promises the rest.
    Ok(if count == 0 { &[] } else { unsafe { slice::from_raw_parts(pointer, count) } })
}

/// # Safety
///
/// As for [`array()`], with one value.
pub(crate) unsafe fn object<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    // SAFETY: the caller promises it.
    Ok(&unsafe { array(name, pointer, 1) }?[0])
}

/// # Safety
///
/// The pointer must be null, or point to a value that nothing else uses during `'a`.
pub(crate) unsafe fn object_mut<'a, T>(name: &str, pointer: *mut T) -> Result<&'a mut T> {
    check_pointer(name, pointer, 1)?;
    // SAFETY: it is not null, and the caller promises the rest.
    Ok(unsafe { &mut *pointer })
}

/// # Safety
///
/// The pointer must be null, or point to terminated text that does not change during `'a`.
pub(crate) unsafe fn text<'a>(name: &str, pointer: *const c_char) -> Result<&'a str> {
    check_pointer(name, pointer, 1)?;
    // SAFETY: it is not null, and the caller promises the rest.
    let text = unsafe { CStr::from_ptr(pointer) };
    text.to_str().map_err(|_| invalid!("{name} is {text:?}; it must be UTF-8"))
}

/// Writes a new handle to `place`, or null after a failure.
///
/// # Safety
///
/// `place` must be null or writable.
pub(crate) unsafe fn create<T>(
    name: &str,
    place: *mut *mut T,
    make: impl FnOnce() -> Result<Box<T>>,
) -> Status {
    guard(|| {
        check_pointer(name, place, 1)?;
        // SAFETY: it is not null, and the caller promises the rest.
        unsafe {
            place.write(ptr::null_mut());
            place.write(Box::into_raw(make()?));
        }
        Ok(())
    })
}

/// # Safety
///
/// The handle must be null, or come from [`create`] and never be used again.
pub(crate) unsafe fn destroy<T>(handle: *mut T) {
    guard(|| {
        // SAFETY: the caller promises that it is a box's.
        drop((!handle.is_null()).then(|| unsafe { Box::from_raw(handle) }));
        Ok(())
    });
}
