//! A vendor's run-time compiler, which also works with no card present.

use sparsefold_core::{Config, Result};

use crate::{Solver, constants};

/// What solvers and kernels need to know about a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Target {
    /// The instruction set, such as `sm_90`, `gfx942` or `bmg`.
    pub architecture: String,
    /// The multiprocessors or compute units.
    pub compute_units: u32,
    /// The most shared memory that one work-group can have.
    pub shared_bytes: u32,
    /// The threads of the portable kernels' work-groups: 256, 128 or 64.
    pub(crate) group_size: u32,
    /// Those of a kernel that gains from having few work-groups.
    pub(crate) large_group_size: u32,
    /// The vendor's solvers that this device and compiler support, best first.
    #[doc(hidden)]
    pub solvers: Vec<&'static dyn Solver>,
    /// Whether the device only emulates those solvers' instructions. They then come last, and still serve a bundle
    /// that was compiled for the architecture.
    #[doc(hidden)]
    pub prefers_portable: bool,
}

impl Target {
    /// The smallest work-groups in which the portable kernels run.
    #[doc(hidden)]
    pub const LEAST_GROUP_SIZE: u32 = 64;

    /// A device that runs the portable kernels, which need work-groups of 256 threads and 32 KiB of shared memory.
    pub fn new(architecture: impl Into<String>, compute_units: u32, shared_bytes: u32) -> Self {
        let target = Self {
            architecture: architecture.into(),
            compute_units: compute_units.max(1),
            shared_bytes,
            group_size: constants::THREADS,
            large_group_size: constants::THREADS,
            solvers: Vec::new(),
            prefers_portable: false,
        };
        target.with_group_limit(configured_limit())
    }

    /// Makes the portable kernels' work-groups smaller, for a device that has room for only so many threads.
    #[doc(hidden)]
    pub fn with_group_limit(self, threads: u32) -> Self {
        let [group_size, large_group_size] = [self.group_size, self.large_group_size]
            .map(|size| 1 << threads.clamp(Self::LEAST_GROUP_SIZE, size).ilog2());
        Self { group_size, large_group_size, ..self }
    }

    /// Says that any kernel can have work-groups of 1,024 threads, and 48 KiB of shared memory.
    #[doc(hidden)]
    pub fn with_large_groups(self) -> Self {
        Self { large_group_size: 1024, ..self }.with_group_limit(configured_limit())
    }

    /// Adds a vendor's solvers.
    #[doc(hidden)]
    pub fn with_solvers(self, solvers: Vec<&'static dyn Solver>) -> Self {
        Self { solvers, ..self }
    }
}

fn configured_limit() -> u32 {
    Config::get().ok().and_then(|config| config.group_size).map_or(u32::MAX, Into::into)
}

/// A compiled program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Binary {
    /// What [`Backend::load`](crate::Backend::load) takes.
    pub code: Vec<u8>,
    /// The compiler's output.
    pub log: String,
}

impl Binary {
    /// A compiler's result.
    pub fn new(code: Vec<u8>, log: String) -> Self {
        Self { code, log }
    }
}

/// What one compiled kernel uses.
#[derive(Clone, Debug)]
pub struct Usage {
    /// The entry point.
    pub kernel: String,
    /// The registers of a thread, as the vendor counts them.
    pub registers: u32,
    /// The bytes of a thread's registers that were spilled to memory.
    pub spilled_bytes: u32,
    /// Whether it has matrix instructions.
    pub matrix_instructions: bool,
}

/// Compiles programs for one target.
pub trait Compiler: Send + Sync {
    /// The device that it compiles for.
    fn target(&self) -> &Target;

    /// Everything besides the text that a binary depends on: the target with its features, the compiler's
    /// version and its options. It is part of the kernel cache's keys.
    fn fingerprint(&self) -> &str;

    /// Its name and version, as a device's description and the tuning database have them.
    #[doc(hidden)]
    fn describe(&self) -> Option<String> {
        None
    }

    /// The vendor's spelling of the dialect that `kernels-common/dialect/dialect.h` lists.
    fn prelude(&self) -> &str;

    /// Compiles `text`, which holds the prelude and needs no other file. `name` is an identifier, for logs and errors.
    fn compile(&self, name: &str, text: &str) -> Result<Binary>;

    /// What each kernel of one of its binaries uses. A compiler that cannot tell lists none.
    #[doc(hidden)]
    fn usage(&self, _binary: &Binary) -> Result<Vec<Usage>> {
        Ok(Vec::new())
    }
}
