//! Compiling for one CUDA architecture.

use std::{ffi::CString, sync::Arc};

use sparsefold_core::{BackendKind, Config, Error, Result, invalid};
use sparsefold_gpu::{Binary, Compiler, Target, Usage};

use crate::{
    nvrtc::{Nvrtc, Output},
    report, solvers,
};

/// Warning 177 is about unused functions, of which shared headers have many.
const OPTIONS: [&str; 4] = ["-std=c++17", "-default-device", "-diag-suppress=177", "--ptxas-options=-v"];

/// NVRTC, aimed at one architecture.
pub struct CudaCompiler {
    /// A card that only runs bundles may have none.
    nvrtc: Result<Arc<Nvrtc>>,
    target: Target,
    options: Vec<String>,
    fingerprint: String,
}

impl CudaCompiler {
    /// A compiler for a typical card of an architecture such as `sm_89`, which need not be present.
    pub fn offline(architecture: &str) -> Result<Self> {
        const NEWEST_DRIVER: i32 = 13;
        let nvrtc = Nvrtc::find(NEWEST_DRIVER)?;
        let capability =
            architecture.strip_prefix("sm_").and_then(|number| number.trim_end_matches('a').parse().ok());
        let capability =
            capability.filter(|capability| nvrtc.architectures.contains(capability)).ok_or_else(|| {
                let known: Vec<_> =
                    nvrtc.architectures.iter().map(|capability| format!("sm_{capability}")).collect();
                invalid!(
                    "this NVRTC does not know the target {architecture:?}; it knows {}",
                    known.join(", ")
                )
            })?;
        Self::new(Ok(Arc::new(nvrtc)), [capability; 2], 100, typical_shared_bytes(capability))
    }

    /// A compiler whose kernels are those for `capability`, and run on a card that has `actual`.
    pub(crate) fn new(
        nvrtc: Result<Arc<Nvrtc>>,
        [capability, actual]: [i32; 2],
        compute_units: u32,
        shared_bytes: u32,
    ) -> Result<Self> {
        let ((major, minor), architectures) = nvrtc
            .as_ref()
            .map_or(((0, 0), vec![capability]), |nvrtc| (nvrtc.version, nvrtc.architectures.clone()));
        let known = architectures.iter().copied().filter(|&known| known <= capability).max().ok_or_else(|| {
            BackendKind::Cuda.unavailable(format!(
                "NVRTC {major}.{minor} does not compile for sm_{capability}; run `pip install nvidia-cuda-nvrtc-cu12`, \
                 or set SPARSEFOLD_NVRTC to a libnvrtc.so.12"
            ))
        })?;
        // A card that is newer than the compiler gets PTX, which its driver translates.
        let (machine, hopper) = match known {
            _ if known < actual => (format!("compute_{known}"), false),
            90 if major != 11 => ("sm_90a".into(), true),
            _ => (format!("sm_{known}"), false),
        };
        let mut options = vec![format!("-arch={machine}")];
        options.extend(OPTIONS.map(String::from));
        options.extend(Config::get()?.line_info.then(|| "-lineinfo".into()));
        let fingerprint = format!("nvrtc {major}.{minor} {}", options.join(" "));
        // A card with no compiler runs a bundle, which may have any kernel.
        let has_sparse_wgmma = nvrtc.is_err() || (major, minor) >= (12, 2);
        let solvers =
            solvers::for_build(solvers::Build { card: capability, known, hopper, has_sparse_wgmma });
        let architecture = format!("sm_{capability}");
        Ok(Self {
            nvrtc,
            target: Target::new(architecture, compute_units, shared_bytes)
                .with_large_groups()
                .with_solvers(solvers),
            options,
            fingerprint,
        })
    }

    /// The same compiler, for a card on which the portable kernels beat `mma.sync`.
    pub(crate) fn without_tensor_cores(mut self) -> Self {
        self.target.prefers_portable = true;
        self
    }
}

/// The most shared memory that a work-group can have on the cards of a compute capability.
pub(crate) fn typical_shared_bytes(capability: i32) -> u32 {
    let kib = match capability {
        ..70 => 48,
        70..80 => 64,
        80 | 87 => 163,
        90..120 => 227,
        _ => 99,
    };
    kib << 10
}

impl Compiler for CudaCompiler {
    fn target(&self) -> &Target {
        &self.target
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn describe(&self) -> Option<String> {
        self.nvrtc.as_ref().ok().map(|nvrtc| format!("NVRTC {}.{}", nvrtc.version.0, nvrtc.version.1))
    }

    fn usage(&self, binary: &Binary) -> Result<Vec<Usage>> {
        Ok(report::usage(&binary.log))
    }

    fn prelude(&self) -> &str {
        sparsefold_kernels_cuda::PRELUDE
    }

    fn compile(&self, name: &str, text: &str) -> Result<Binary> {
        let terminated = |text: &str| CString::new(text).map_err(|error| invalid!("{name}: {error}"));
        let options = self.options.iter().map(|option| terminated(option)).collect::<Result<Vec<_>>>()?;
        let Output { cubin, ptx, mut log } =
            self.nvrtc.clone()?.compile(&terminated(name)?, &terminated(text)?, &options);
        let Some(ptx) = ptx else {
            let architecture = self.target.architecture.clone();
            return Err(Error::Compile { program: name.to_owned(), architecture, log });
        };
        log += &report::matrix_notes(&String::from_utf8_lossy(&ptx));
        Ok(Binary::new(cubin.unwrap_or(ptx), log))
    }
}
