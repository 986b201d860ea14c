//! A kind of node as the table of callbacks that the runtime takes.

use std::ffi::{c_char, c_int, c_void};

use ort_sys::{
    ONNXTensorElementDataType, OrtApi, OrtCustomOp, OrtCustomOpInputOutputCharacteristic as Arity,
    OrtKernelContext, OrtKernelInfo, OrtMemType, OrtStatusPtr,
};

use crate::{
    OPSET,
    nodes::{Node, Place},
    runtime::{Attributes, Call, Runtime, element_type},
};

/// The runtime sees only the start.
#[repr(C)]
pub struct Operator {
    table: OrtCustomOp,
    runtime: Runtime,
    place: Place,
}

type Op = *const OrtCustomOp;

/// One node of a session's graph.
struct Kernel<N>(Runtime, N);

impl Operator {
    pub fn leak<N: Node>(runtime: Runtime, place: Place) -> Op {
        // SAFETY: every field is a number or an optional function. Those of later versions stay empty.
        let mut table: OrtCustomOp = unsafe { std::mem::zeroed() };
        table.version = Runtime::VERSION;
        table.GetName = Some(name::<N>);
        table.GetExecutionProviderType = Some(provider);
        table.GetStartVersion = Some(constant::<OPSET>);
        table.GetEndVersion = Some(constant::<OPSET>);
        table.GetInputTypeCount = Some(inputs::<N>);
        table.GetOutputTypeCount = Some(outputs::<N>);
        table.GetInputType = Some(input_type::<N>);
        table.GetOutputType = Some(output_type::<N>);
        table.GetInputCharacteristic = Some(input_arity);
        table.GetOutputCharacteristic = Some(output_arity::<N>);
        table.GetVariadicInputMinArity = Some(constant::<1>);
        table.GetVariadicOutputMinArity = Some(constant::<1>);
        table.GetVariadicInputHomogeneity = Some(constant::<0>);
        table.GetVariadicOutputHomogeneity = Some(constant::<0>);
        table.GetInputMemoryType = Some(memory);
        table.CreateKernelV2 = Some(create::<N>);
        table.KernelComputeV2 = Some(compute::<N>);
        table.KernelDestroy = Some(destroy::<N>);
        Box::into_raw(Box::new(Self { table, runtime, place })).cast()
    }
}

extern "system" fn name<N: Node>(_: Op) -> *const c_char {
    N::NAME.as_ptr()
}

extern "system" fn provider(_: Op) -> *const c_char {
    c"CPUExecutionProvider".as_ptr()
}

extern "system" fn constant<const VALUE: c_int>(_: Op) -> c_int {
    VALUE
}

extern "system" fn inputs<N: Node>(_: Op) -> usize {
    N::INPUTS.len()
}

extern "system" fn outputs<N: Node>(_: Op) -> usize {
    N::OUTPUTS.len().max(1)
}

extern "system" fn input_type<N: Node>(_: Op, index: usize) -> ONNXTensorElementDataType {
    element_type(N::INPUTS.get(index).copied().flatten())
}

extern "system" fn output_type<N: Node>(_: Op, index: usize) -> ONNXTensorElementDataType {
    element_type(N::OUTPUTS.get(index).copied())
}

extern "system" fn input_arity(_: Op, _: usize) -> Arity {
    Arity::INPUT_OUTPUT_REQUIRED
}

extern "system" fn output_arity<N: Node>(_: Op, _: usize) -> Arity {
    if N::OUTPUTS.is_empty() { Arity::INPUT_OUTPUT_VARIADIC } else { Arity::INPUT_OUTPUT_REQUIRED }
}

extern "system" fn memory(_: Op, _: usize) -> OrtMemType {
    OrtMemType::OrtMemTypeDefault
}

unsafe extern "system" fn create<N: Node>(
    op: Op,
    _: *const OrtApi,
    info: *const OrtKernelInfo,
    kernel: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: the runtime passes a table that `leak` made, a node's description, and a place for the kernel.
    unsafe {
        let &Operator { runtime, place, .. } = &*op.cast();
        runtime.guard(|| {
            let node = N::new(place.open()?, &Attributes::new(runtime, &*info))?;
            kernel.write(Box::into_raw(Box::new(Kernel(runtime, node))).cast());
            Ok(())
        })
    }
}

unsafe extern "system" fn compute<N: Node>(
    kernel: *mut c_void,
    context: *mut OrtKernelContext,
) -> OrtStatusPtr {
    // SAFETY: the runtime passes a kernel that `create` made, and the context of one of its runs.
    unsafe {
        let Kernel(runtime, node) = &*kernel.cast::<Kernel<N>>();
        runtime.guard(|| node.compute(&Call::new(*runtime, context)))
    }
}

unsafe extern "system" fn destroy<N: Node>(kernel: *mut c_void) {
    // SAFETY: the runtime passes a kernel that `create` made, or null if that failed, and never uses it again.
    drop((!kernel.is_null()).then(|| unsafe { Box::from_raw(kernel.cast::<Kernel<N>>()) }));
}
