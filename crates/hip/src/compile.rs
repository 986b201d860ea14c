//! Compiling for one AMD architecture.

use std::{
    ffi::{CStr, CString, c_int},
    ptr,
};

use sparsefold_core::{BackendKind, Config, Error, Result, invalid};
use sparsefold_gpu::{Binary, Compiler, Target, Usage};

use crate::{
    Resources, code_object,
    library::{Comgr, Handle, Hiprtc, Rocm, SUCCESS, Version},
    solvers::Family,
};

/// The kernels read one buffer as several types, and voxels need a correctly rounded division.
const OPTIONS: [&str; 4] =
    ["-O3", "-std=c++17", "-fno-strict-aliasing", "-fhip-fp32-correctly-rounded-divide-sqrt"];

/// What comgr puts before a target ID.
const TRIPLE: &str = "amdgcn-amd-amdhsa--";

/// hipRTC, aimed at one architecture.
pub struct HipCompiler {
    rocm: &'static Rocm,
    target: Target,
    options: Vec<String>,
    fingerprint: String,
}

impl HipCompiler {
    /// A compiler for a typical card of an architecture, which need not be present.
    ///
    /// The name may have target features, as in `gfx942` or `gfx90a:sramecc+:xnack-`.
    pub fn offline(architecture: &str) -> Result<Self> {
        let shared_kib = if architecture.starts_with("gfx950") { 160 } else { 64 };
        Self::new(Rocm::get()?, architecture, 100, shared_kib << 10).map_err(|reason| invalid!("{reason}"))
    }

    /// What each kernel in one of this compiler's binaries uses.
    pub fn resources(&self, binary: &Binary) -> Result<Vec<Resources>> {
        // Features change no instruction's encoding, and ROCm 6.3's disassembler garbles them.
        let architecture = &self.target.architecture;
        code_object::resources(&self.rocm.compiler()?.1, &isa_name(architecture), &binary.code)
            .map_err(|error| invalid!("the binary is not a code object for {architecture}: {error}"))
    }

    /// Fails, with the reason, if the compiler does not know the target. hipRTC itself would crash.
    pub(crate) fn new(
        rocm: &'static Rocm,
        target_id: &str,
        compute_units: u32,
        shared_bytes: u32,
    ) -> Result<Self, String> {
        let architecture = target_id.split(':').next().unwrap_or_default();
        let solvers = Family::of(architecture).map(Family::solvers).unwrap_or_default();
        let target = Target::new(architecture, compute_units, shared_bytes).with_solvers(solvers);
        let Ok((_, comgr)) = rocm.compiler() else {
            return Ok(Self { rocm, target, options: Vec::new(), fingerprint: "no compiler".into() });
        };
        let (version, known) = (rocm.version, comgr.architectures());
        if !known.iter().any(|known| known == architecture) {
            let known = known.join(", ");
            return Err(format!(
                "hipRTC {version} does not know {architecture:?}; use a newer ROCm, or one of {known}"
            ));
        }
        if !has_plain_features(target_id) || !comgr.accepts(&isa_name(target_id)) {
            return Err(format!(
                "{target_id:?} has a feature that {architecture} lacks; write them like gfx90a:sramecc+:xnack-"
            ));
        }

        let code_object = code_object_version(version);
        let mut options =
            vec![format!("--offload-arch={target_id}"), format!("-mcode-object-version={code_object}")];
        options.extend(OPTIONS.map(String::from));
        let config = Config::get().map_err(|error| error.to_string())?;
        options.extend(config.line_info.then(|| "-gline-tables-only".into()));
        let (major, minor) = comgr.version();
        let fingerprint = format!("hiprtc {version} comgr {major}.{minor} {}", options.join(" "));
        Ok(Self { rocm, target, options, fingerprint })
    }
}

/// comgr's name for a target.
fn isa_name(target_id: &str) -> CString {
    CString::new(format!("{TRIPLE}{target_id}")).unwrap_or_default()
}

/// The format that a runtime is sure to load. It is asked for by number, since a distribution may pair the
/// runtime with a newer compiler.
fn code_object_version(runtime: Version) -> u8 {
    if runtime < Version(6, 4, 0) { 5 } else { 6 }
}

/// Whether each feature is known, switched on or off, and named once.
fn has_plain_features(target_id: &str) -> bool {
    let features = target_id.split(':').skip(1).map(|feature| feature.strip_suffix(['+', '-']));
    let features: Option<Vec<_>> = features.collect();
    matches!(features.as_deref(), Some([] | ["sramecc" | "xnack"] | ["sramecc", "xnack"]))
}

impl Compiler for HipCompiler {
    fn target(&self) -> &Target {
        &self.target
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// With the version of the code objects that it writes.
    fn describe(&self) -> Option<String> {
        let version @ Version(major, minor, _) = self.rocm.version;
        self.rocm
            .compiler()
            .ok()
            .map(|_| format!("hipRTC {major}.{minor}, code object v{}", code_object_version(version)))
    }

    fn usage(&self, binary: &Binary) -> Result<Vec<Usage>> {
        let summary = |used: Resources| Usage {
            kernel: used.kernel,
            registers: used.vector_registers,
            spilled_bytes: 4 * used.vector_spills,
            matrix_instructions: used.matrix_instructions > 0,
        };
        Ok(self.resources(binary)?.into_iter().map(summary).collect())
    }

    fn prelude(&self) -> &str {
        sparsefold_kernels_hip::PRELUDE
    }

    fn compile(&self, name: &str, text: &str) -> Result<Binary> {
        let terminated = |text: &str| CString::new(text).map_err(|error| invalid!("{name}: {error}"));
        let options = self.options.iter().map(|option| terminated(option)).collect::<Result<Vec<_>>>()?;
        let file = terminated(&format!("{name}.hip"))?;
        match self.rocm.compiler()?.0.compile(&file, &terminated(text)?, &options)? {
            (Some(code), log) => Ok(Binary::new(code, log)),
            (None, log) => Err(Error::Compile {
                program: name.to_owned(),
                architecture: self.target.architecture.clone(),
                log,
            }),
        }
    }
}

impl Hiprtc {
    /// Returns the code object if there is one, and the log.
    fn compile(&self, name: &CStr, text: &CStr, options: &[CString]) -> Result<(Option<Vec<u8>>, String)> {
        type Getter<T> = unsafe extern "C" fn(Handle, *mut T) -> c_int;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the strings outlive the calls, each buffer is longer than the size that hipRTC gave for
        // it, and the program is destroyed once, after its last use.
        unsafe {
            let (mut program, none) = (ptr::null_mut(), ptr::null());
            let status =
                (self.hiprtcCreateProgram)(&mut program, text.as_ptr(), name.as_ptr(), 0, none, none);
            if status != SUCCESS {
                let message = format!("hipRTC error {status}");
                return Err(Error::Driver {
                    backend: BackendKind::Hip,
                    call: "hiprtcCreateProgram",
                    message,
                });
            }
            let read = |size_of: Getter<usize>, copy: Getter<u8>| {
                let mut size = 0;
                size_of(program, &mut size);
                // The log's size leaves out its terminator.
                let mut bytes = vec![0; size + 1];
                (size > 0 && copy(program, bytes.as_mut_ptr()) == SUCCESS).then(|| bytes[..size].to_vec())
            };
            let status = (self.hiprtcCompileProgram)(program, options.len() as c_int, options.as_ptr());
            let code =
                (status == SUCCESS).then(|| read(self.hiprtcGetCodeSize, self.hiprtcGetCode)).flatten();
            let log = read(self.hiprtcGetProgramLogSize, self.hiprtcGetProgramLog).unwrap_or_default();
            (self.hiprtcDestroyProgram)(&mut program);
            Ok((code, String::from_utf8_lossy(&log).trim_end_matches('\0').into()))
        }
    }
}

impl Comgr {
    fn version(&self) -> (usize, usize) {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the call writes both numbers.
        unsafe { (self.amd_comgr_get_version)(&mut major, &mut minor) };
        (major, minor)
    }

    /// The architectures of real cards that it compiles for. The `gfx11-generic` kind is left out.
    fn architectures(&self) -> Vec<String> {
        let mut count = 0;
        // SAFETY: the call writes the count.
        unsafe { (self.amd_comgr_get_isa_count)(&mut count) };
        let name = |index| {
            let mut name = ptr::null();
            // SAFETY: a call that succeeds yields a static string.
            let name = unsafe {
                ((self.amd_comgr_get_isa_name)(index, &mut name) == SUCCESS).then(|| CStr::from_ptr(name))
            };
            Some(name?.to_str().ok()?.strip_prefix(TRIPLE)?.to_owned())
        };
        (0..count).filter_map(name).filter(|name| !name.contains('-')).collect()
    }

    fn accepts(&self, isa: &CStr) -> bool {
        let mut metadata = 0;
        // SAFETY: the first call writes a handle if it succeeds, which the second releases.
        unsafe {
            (self.amd_comgr_get_isa_metadata)(isa.as_ptr(), &mut metadata) == SUCCESS
                && (self.amd_comgr_destroy_metadata)(metadata) == SUCCESS
        }
    }
}
