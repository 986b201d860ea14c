//! The functions and types of ROCm that this crate uses. They are the same in ROCm 6 and 7.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::Library;

/// A module, function, stream, event, graph or program.
pub(crate) type Handle = *mut c_void;
type Text = *const c_char;

pub(crate) const SUCCESS: c_int = 0;
pub(crate) const INVALID_VALUE: c_int = 1;
pub(crate) const OUT_OF_MEMORY: c_int = 2;
pub(crate) const HOST_TO_DEVICE: c_int = 1;
pub(crate) const DEVICE_TO_HOST: c_int = 2;

/// `hipDeviceProp_tR0600`, with the fields that are read.
#[repr(C)]
pub(crate) struct Properties {
    pub(crate) name: [u8; 256],
    pub(crate) uuid: [u8; 16],
    _before_memory: [u8; 16],
    pub(crate) memory: u64,
    pub(crate) shared_bytes: u64,
    _before_max_group_size: [u8; 16],
    pub(crate) max_group_size: u32,
    _before_compute_units: [u8; 64],
    pub(crate) compute_units: u32,
    _before_is_integrated: [u8; 4],
    pub(crate) is_integrated: u32,
    _before_pci: [u8; 184],
    pub(crate) pci_bus: u32,
    pub(crate) pci_device: u32,
    pub(crate) pci_domain: u32,
    _before_target_id: [u8; 564],
    pub(crate) target_id: [u8; 256],
    _rest: [u8; 56],
}

/// `hipKernelNodeParams`. The function may be a module's.
#[repr(C)]
pub(crate) struct KernelNode {
    pub(crate) threads: [c_uint; 3],
    pub(crate) extra: *mut *mut c_void,
    pub(crate) function: Handle,
    pub(crate) groups: [c_uint; 3],
    pub(crate) arguments: *mut *mut c_void,
    pub(crate) shared_bytes: c_uint,
}

/// Declares a table of a library's functions.
macro_rules! functions {
    ($(#[$doc:meta])+ $table:ident { $(fn $name:ident($($parameter:ty),*) -> $result:ty;)+ }) => {
        $(#[$doc])+
        #[allow(non_snake_case, reason = "the names are ROCm's")]
        pub(crate) struct $table {
            $(pub(crate) $name: unsafe extern "C" fn($($parameter),*) -> $result,)+
        }

        impl $table {
            /// Resolves every function. The library is never unloaded, so they stay valid.
            pub(crate) fn resolve(library: Library) -> Result<Self, libloading::Error> {
                let library = std::mem::ManuallyDrop::new(library);
                // SAFETY: the signatures are those of ROCm's headers, which a test compares them with.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)+ }) }
            }

            /// Each function's name, with the shapes of its result and parameters.
            #[cfg(test)]
            pub(crate) fn signatures() -> Vec<(&'static str, Vec<String>)> {
                use super::headers::Shape;
                vec![$((stringify!($name), vec![<$result>::shape() $(, <$parameter>::shape())*]),)+]
            }
        }
    };
}

functions! {
    /// `libamdhip64`.
    Runtime {
        fn hipInit(c_uint) -> c_int;
        fn hipRuntimeGetVersion(*mut c_int) -> c_int;
        fn hipGetErrorString(c_int) -> Text;
        fn hipGetLastError() -> c_int;
        fn hipGetDeviceCount(*mut c_int) -> c_int;
        fn hipGetDevicePropertiesR0600(*mut Properties, c_int) -> c_int;
        fn hipGetDevice(*mut c_int) -> c_int;
        fn hipSetDevice(c_int) -> c_int;
        fn hipMalloc(*mut *mut c_void, usize) -> c_int;
        fn hipFree(*mut c_void) -> c_int;
        fn hipMemGetInfo(*mut usize, *mut usize) -> c_int;
        fn hipMemcpyAsync(*mut c_void, *const c_void, usize, c_int, Handle) -> c_int;
        fn hipStreamSynchronize(Handle) -> c_int;
        fn hipStreamIsCapturing(Handle, *mut c_uint) -> c_int;
        fn hipModuleLoadData(*mut Handle, *const c_void) -> c_int;
        fn hipModuleUnload(Handle) -> c_int;
        fn hipModuleGetFunction(*mut Handle, Handle, Text) -> c_int;
        fn hipModuleLaunchKernel(
            Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void
        ) -> c_int;
        fn hipGraphCreate(*mut Handle, c_uint) -> c_int;
        fn hipGraphAddKernelNode(*mut Handle, Handle, *const Handle, usize, *const KernelNode) -> c_int;
        fn hipGraphInstantiate(*mut Handle, Handle, *mut Handle, *mut c_char, usize) -> c_int;
        fn hipGraphLaunch(Handle, Handle) -> c_int;
        fn hipGraphExecDestroy(Handle) -> c_int;
        fn hipGraphDestroy(Handle) -> c_int;
        fn hipEventCreate(*mut Handle) -> c_int;
        fn hipEventRecord(Handle, Handle) -> c_int;
        fn hipEventSynchronize(Handle) -> c_int;
        fn hipEventElapsedTime(*mut f32, Handle, Handle) -> c_int;
        fn hipEventDestroy(Handle) -> c_int;
    }
}

functions! {
    /// `libhiprtc`.
    Hiprtc {
        fn hiprtcCreateProgram(*mut Handle, Text, Text, c_int, *const Text, *const Text) -> c_int;
        fn hiprtcCompileProgram(Handle, c_int, *const Text) -> c_int;
        fn hiprtcGetProgramLogSize(Handle, *mut usize) -> c_int;
        fn hiprtcGetProgramLog(Handle, *mut u8) -> c_int;
        fn hiprtcGetCodeSize(Handle, *mut usize) -> c_int;
        fn hiprtcGetCode(Handle, *mut u8) -> c_int;
        fn hiprtcDestroyProgram(*mut Handle) -> c_int;
    }
}

pub(crate) type ReadMemory = unsafe extern "C" fn(u64, *mut u8, u64, *mut c_void) -> u64;
pub(crate) type PrintInstruction = unsafe extern "C" fn(Text, *mut c_void);
pub(crate) type PrintAddress = unsafe extern "C" fn(u64, *mut c_void);

functions! {
    /// `libamd_comgr`, the compiler behind hipRTC. Its handles are structs of one `u64`.
    Comgr {
        fn amd_comgr_get_version(*mut usize, *mut usize) -> ();
        fn amd_comgr_get_isa_count(*mut usize) -> c_int;
        fn amd_comgr_get_isa_name(usize, *mut Text) -> c_int;
        fn amd_comgr_get_isa_metadata(Text, *mut u64) -> c_int;
        fn amd_comgr_destroy_metadata(u64) -> c_int;
        fn amd_comgr_create_disassembly_info(Text, ReadMemory, PrintInstruction, PrintAddress, *mut u64) -> c_int;
        fn amd_comgr_disassemble_instruction(u64, u64, *mut c_void, *mut u64) -> c_int;
        fn amd_comgr_destroy_disassembly_info(u64) -> c_int;
    }
}
