//! ONNX Runtime's way in.

/// ONNX Runtime's own.
pub struct OrtSessionOptions;
/// ONNX Runtime's own.
pub struct OrtApiBase;
/// ONNX Runtime's own.
pub struct OrtStatus;

/// Adds sparsefold's nodes to the options of an ONNX Runtime session, and returns null or that runtime's kind of error.
///
/// `base` is `OrtGetApiBase()`. The options' entries "sparsefold.device" and "sparsefold.threads" say where the nodes
/// compute, and must be set first.
///
/// # Safety
///
/// Both pointers are the runtime's, and no other thread uses the options meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_register_onnx(
    options: *mut OrtSessionOptions,
    base: *const OrtApiBase,
) -> *mut OrtStatus {
    // SAFETY: the caller promises it.
    unsafe { sparsefold_onnx::RegisterCustomOps(options.cast(), base.cast()) }.0.cast()
}
