//! The runtime's functions, behind safe types.

use std::{
    ffi::{CStr, CString},
    marker::PhantomData,
    panic::{self, AssertUnwindSafe},
    ptr,
};

use ort_sys::{
    ONNXTensorElementDataType as ElementType, OrtApi, OrtErrorCode, OrtKernelContext, OrtKernelInfo,
    OrtSessionOptions, OrtStatusPtr, OrtValue,
};
use sparsefold_core::{invalid, require};
use sparsefold_net::{DType, Device, Result, Tensor};

/// Calls one of the runtime's functions, and turns its status into a `Result`.
macro_rules! call {
    ($runtime:expr, $function:ident($($argument:expr),*)) => {
        $runtime.check(($runtime.0.$function)($($argument),*))
    };
}

pub(crate) use call;

const DTYPES: [(DType, ElementType); 4] = [
    (DType::F32, ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
    (DType::F16, ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16),
    (DType::BF16, ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16),
    (DType::I32, ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32),
];

/// The runtime's name for a type, or for any.
pub fn element_type(dtype: Option<DType>) -> ElementType {
    let found = DTYPES.into_iter().find(|&(known, _)| Some(known) == dtype);
    found.map_or(ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, |(_, element)| element)
}

/// Its table of functions.
#[derive(Clone, Copy)]
pub struct Runtime(pub &'static OrtApi);

/// One of its tensors. The type is a number, since a newer runtime has more of them.
struct Value {
    element: i32,
    shape: Vec<usize>,
    data: *mut u8,
}

impl Runtime {
    /// The version of that table, which is also the runtime's minor version.
    pub const VERSION: u32 = 17;

    /// Runs the body of a callback. No panic leaves it.
    pub fn guard(self, work: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
        let message = match panic::catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => return OrtStatusPtr::default(),
            Ok(Err(error)) => format!("sparsefold: {error}"),
            Err(_) => "sparsefold has a fault; please report it".into(),
        };
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        // SAFETY: the message is terminated, and is copied.
        unsafe { (self.0.CreateStatus)(OrtErrorCode::ORT_FAIL, message.as_ptr()) }
    }

    /// # Safety
    ///
    /// The status must be one that the runtime has just returned.
    pub unsafe fn check(self, OrtStatusPtr(status): OrtStatusPtr) -> Result<()> {
        if status.is_null() {
            return Ok(());
        }
        // SAFETY: it is released once, after its message has been copied.
        unsafe {
            let error = invalid!("{}", CStr::from_ptr((self.0.GetErrorMessage)(status)).to_string_lossy());
            (self.0.ReleaseStatus)(status);
            Err(error)
        }
    }

    /// One of the entries of a session's configuration, if it is set.
    ///
    /// # Safety
    ///
    /// The options must be the runtime's.
    pub unsafe fn entry(self, options: *const OrtSessionOptions, key: &CStr) -> Result<Option<String>> {
        let mut is_set = 0;
        // SAFETY: the caller promises the options, and the runtime writes no more than the size that it gave.
        unsafe {
            call!(self, HasSessionConfigEntry(options, key.as_ptr(), &mut is_set))?;
            let read = |text: *mut u8, size: &mut _| {
                call!(self, GetSessionConfigEntry(options, key.as_ptr(), text.cast(), size))
            };
            (is_set != 0).then(|| measured(read).map(text)).transpose()
        }
    }

    /// # Safety
    ///
    /// The value must be one of the runtime's tensors.
    unsafe fn describe(self, value: *const OrtValue) -> Result<Value> {
        let (mut info, mut element, mut rank, mut data) = (ptr::null_mut(), 0, 0, ptr::null_mut());
        // SAFETY: each call writes its outputs, and the description is released after its last use.
        unsafe {
            call!(self, GetTensorMutableData(value.cast_mut(), &mut data))?;
            call!(self, GetTensorTypeAndShape(value, &mut info))?;
            let mut read = || {
                call!(self, GetTensorElementType(info, (&raw mut element).cast()))?;
                call!(self, GetDimensionsCount(info, &mut rank))?;
                let mut extents = vec![0; rank];
                call!(self, GetDimensions(info, extents.as_mut_ptr(), rank))?;
                Result::Ok(extents.into_iter().map(|extent| extent as usize).collect())
            };
            let shape = read();
            (self.0.ReleaseTensorTypeAndShapeInfo)(info);
            Ok(Value { element, shape: shape?, data: data.cast() })
        }
    }
}

impl Value {
    /// Its memory, if each element has `size` bytes.
    fn memory(&self, size: usize) -> *mut [u8] {
        let len = size * self.shape.iter().product::<usize>();
        ptr::slice_from_raw_parts_mut(if len == 0 { ptr::dangling_mut() } else { self.data }, len)
    }
}

/// Calls a function that gives a list's length if it gets no room, and then the list.
fn measured<T: Copy + Default>(mut read: impl FnMut(*mut T, &mut usize) -> Result<()>) -> Result<Vec<T>> {
    let mut len = 0;
    read(ptr::null_mut(), &mut len)?;
    let mut values = vec![T::default(); len];
    read(values.as_mut_ptr(), &mut len).map(|()| values)
}

fn text(terminated: Vec<u8>) -> String {
    CStr::from_bytes_until_nul(&terminated).unwrap_or_default().to_string_lossy().into()
}

/// What the graph says of one node.
pub struct Attributes<'a>(Runtime, &'a OrtKernelInfo);

impl<'a> Attributes<'a> {
    /// # Safety
    ///
    /// The description must be the runtime's.
    pub unsafe fn new(runtime: Runtime, info: &'a OrtKernelInfo) -> Self {
        Self(runtime, info)
    }

    pub fn outputs(&self) -> Result<usize> {
        let (&Self(runtime, info), mut count) = (self, 0);
        // SAFETY: the call writes the count.
        unsafe { call!(runtime, KernelInfo_GetOutputCount(info, &mut count)) }.map(|()| count)
    }

    pub fn text(&self, name: &CStr) -> Result<String> {
        let &Self(runtime, info) = self;
        // SAFETY: the runtime writes no more than the size that it gave.
        measured(|text: *mut u8, size| unsafe {
            call!(runtime, KernelInfoGetAttribute_string(info, name.as_ptr(), text.cast(), size))
        })
        .map(text)
    }

    pub fn integers(&self, name: &CStr) -> Result<Vec<i64>> {
        let &Self(runtime, info) = self;
        // SAFETY: as above.
        measured(|values, len| unsafe {
            call!(runtime, KernelInfoGetAttributeArray_int64(info, name.as_ptr(), values, len))
        })
    }

    /// The contents of a tensor of `uint8`.
    pub fn bytes(&self, name: &CStr) -> Result<Vec<u8>> {
        let (&Self(runtime, info), mut allocator, mut value) = (self, ptr::null_mut(), ptr::null_mut());
        // SAFETY: each call writes its output, and the value is released after its bytes have been copied.
        unsafe {
            call!(runtime, GetAllocatorWithDefaultOptions(&mut allocator))?;
            call!(runtime, KernelInfoGetAttribute_tensor(info, name.as_ptr(), allocator, &mut value))?;
            let bytes = runtime.describe(value).and_then(|tensor| {
                let is_bytes = tensor.element == ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8 as i32;
                require!(is_bytes, "the attribute {name:?} must be a tensor of uint8");
                Ok((*tensor.memory(1)).to_vec())
            });
            (runtime.0.ReleaseValue)(value);
            bytes
        }
    }
}

/// One run of one node.
pub struct Call<'a>(Runtime, *mut OrtKernelContext, PhantomData<&'a mut OrtKernelContext>);

impl Call<'_> {
    /// # Safety
    ///
    /// The context must be the runtime's, and outlive the call.
    pub unsafe fn new(runtime: Runtime, context: *mut OrtKernelContext) -> Self {
        Self(runtime, context, PhantomData)
    }

    /// Copies an input, which must be a matrix, to a device.
    pub fn input(&self, device: &Device, index: usize) -> Result<Tensor> {
        let (&Self(runtime, context, _), mut value) = (self, ptr::null());
        // SAFETY: the runtime checks the index, and an input lies in host memory during the call.
        unsafe {
            call!(runtime, KernelContext_GetInput(context, index, &mut value))?;
            require!(!value.is_null(), "input {index} is missing");
            let input @ Value { element, shape, .. } = &runtime.describe(value)?;
            let found = DTYPES.into_iter().find(|&(_, known)| known as i32 == *element);
            let (dtype, _) =
                found.ok_or_else(|| invalid!("input {index} has ONNX's type {element}; cast it to float"))?;
            require!(shape.len() == 2, "input {index} has the shape {shape:?}; it must be a matrix");
            device.upload_bytes(&*input.memory(dtype.size()), dtype, shape)
        }
    }

    /// Copies tensors of a device into the outputs, in order.
    pub fn write<'t>(&self, device: &Device, tensors: impl IntoIterator<Item = &'t Tensor>) -> Result<()> {
        let &Self(runtime, context, _) = self;
        for (index, tensor) in tensors.into_iter().enumerate() {
            let (shape, mut value) =
                (Vec::from_iter(tensor.shape().iter().map(|&extent| extent as i64)), ptr::null_mut());
            // SAFETY: the runtime checks the index, and an output is this call's own host memory, of the shape given.
            unsafe {
                call!(
                    runtime,
                    KernelContext_GetOutput(context, index, shape.as_ptr(), shape.len(), &mut value)
                )?;
                // An output that the graph leaves unnamed has no value.
                if value.is_null() {
                    continue;
                }
                let (output, dtype) = (runtime.describe(value)?, tensor.dtype());
                require!(
                    output.element == element_type(Some(dtype)) as i32,
                    "output {index} is {dtype}, and the graph gives it ONNX's type {}",
                    output.element
                );
                device.download_into(tensor, &mut *output.memory(dtype.size()))?;
            }
        }
        Ok(())
    }
}
