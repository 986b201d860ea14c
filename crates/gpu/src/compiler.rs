//! A vendor's run-time compiler, which also works with no card present.

use sparsefold_core::Result;

use crate::{Program, Solver};

/// What solvers and kernels need to know about a device.
#[derive(Clone, Debug)]
pub struct Target {
    /// The instruction set, such as `sm_90`, `gfx942` or `bmg`.
    pub architecture: String,
    /// The multiprocessors or compute units.
    pub compute_units: u32,
    /// The most shared memory that one work-group can have.
    pub shared_bytes: u32,
    /// The vendor's solvers that this device and compiler support, best first.
    pub solvers: Vec<&'static dyn Solver>,
}

/// A compiled program.
#[derive(Clone, Debug)]
pub struct Binary {
    /// What [`Backend::load`](crate::Backend::load) takes.
    pub code: Vec<u8>,
    /// The compiler's output.
    pub log: String,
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

    /// The vendor's spelling of the dialect that `kernels-common/dialect.h` lists.
    fn prelude(&self) -> &str;

    /// Compiles `text`, which is [`Program::text`] with this compiler's prelude.
    fn compile(&self, program: &Program, text: &str) -> Result<Binary>;

    /// What each kernel of one of its binaries uses. A compiler that cannot tell lists none.
    fn usage(&self, _binary: &Binary) -> Result<Vec<Usage>> {
        Ok(Vec::new())
    }
}
