//! The forward pass through a vendor's BLAS library.
//!
//! A one-tap submanifold layer is a single product. Any other gathers each pair's source row, multiplies those
//! by their offsets' weights, and adds up each target's products. The library needs the number of pairs on the
//! host, so it is read back once for each map.

mod bands;
mod forward;

use std::sync::{Arc, OnceLock};

use sparsefold_core::{
    Channels, Compile, DType, Gemm, Pass, Plan, Policy, Problem, Result, Stream, Tensor, Tiling,
};
use sparsefold_tune::{Algorithm, Algorithms};

pub(crate) use self::{
    bands::workspace,
    forward::{forward, program},
};
use crate::{Backend, Gpu};

/// The most workspace that an algorithm may need.
const MOST_WORKSPACE: usize = 4 << 20;

/// A vendor's BLAS library, opened for one device.
pub trait Blas: Send + Sync {
    /// Its name and version, such as `cuBLASLt 13.1.0`.
    fn name(&self) -> &str;

    /// Its algorithms for a product, the heuristic's first; none if it cannot compute it.
    ///
    /// Each keeps its sums in `f32` until the last, gives the same bits on every run, reads operands that are
    /// aligned to 16 bytes, and needs at most `most_workspace`. The list depends on the arguments alone.
    fn algorithms(&self, gemm: &Gemm, most_workspace: usize) -> Result<Vec<Algorithm>>;

    /// Queues a product. The algorithm may have been listed for more rows, and then may be refused with an error.
    ///
    /// # Safety
    ///
    /// The stream and tensors must be the device's, and hold what the product and the algorithm describe.
    unsafe fn multiply(
        &self,
        stream: Stream,
        gemm: &Gemm,
        algorithm: &Algorithm,
        operands: &Operands<'_>,
    ) -> Result<()>;
}

/// Where a product's matrices lie. Each is a tensor and the element at which the first of the batch starts.
pub struct Operands<'a> {
    /// `[batch][m][k]`.
    pub features: (&'a Tensor, usize),
    /// `[n][offsets][k]`.
    pub weight: (&'a Tensor, usize),
    /// `[batch][m][n]`, which is written.
    pub results: (&'a Tensor, usize),
    /// `[n]`, if the product has one.
    pub bias: Option<&'a Tensor>,
    /// At least the algorithm's workspace, unless that is none.
    pub workspace: Option<&'a Tensor>,
}

/// Opens a backend's library.
pub type OpenBlas<B> = fn(&Arc<B>) -> Result<Box<dyn Blas>>;

/// A library that is loaded when a plan first needs it, since that takes long and few processes do.
pub(crate) struct LazyLibrary<B> {
    pub(crate) open: Option<OpenBlas<B>>,
    loaded: OnceLock<Option<Library>>,
}

pub(crate) struct Library {
    blas: Box<dyn Blas>,
    algorithms: Algorithms,
}

impl<B: Backend> LazyLibrary<B> {
    pub(crate) fn new() -> Self {
        Self { open: None, loaded: OnceLock::new() }
    }

    fn get(&self, backend: &Arc<B>) -> Option<&Library> {
        let info = backend.info();
        let load = |open: OpenBlas<B>| {
            let blas = open(backend)?;
            Ok(Library { algorithms: Algorithms::new(info, blas.name())?, blas })
        };
        let report =
            |error: &sparsefold_core::Error| tracing::debug!("{} has no BLAS: {error}", info.selector);
        self.loaded.get_or_init(|| load(self.open?).inspect_err(report).ok()).as_ref()
    }
}

/// The plan, with the library's name, if the problem suits it and it loads.
pub(crate) fn plan<'g, B: Backend>(
    gpu: &'g Gpu<B>,
    policy: &Policy,
    problem: &Problem,
) -> Option<(Plan, &'g str)> {
    /// A narrower layer spends its time on gathering.
    const WIDE: usize = 64;
    let Problem { pass, dtype, channels: Channels { groups, input, output }, offsets, .. } = *problem;
    let suits = pass == Pass::Forward
        && DType::FLOATS.contains(&dtype)
        && groups == 1
        && (input * dtype.size()).is_multiple_of(16)
        && output.is_multiple_of(4)
        && (offsets == 1 || input.min(output) >= WIDE)
        && policy.compile != Compile::Nothing
        // Bands are cut for work-groups of the usual size.
        && gpu.backend.compiler().target().group_size == crate::constants::THREADS
        && bands::Budget::new(policy, problem).is_some();
    let blas = &suits.then(|| gpu.library.get(&gpu.backend))??.blas;
    let offered = blas.algorithms(&gathered_product(problem, 1, problem.rows), MOST_WORKSPACE);
    offered
        .is_ok_and(|offered| !offered.is_empty())
        .then(|| (Plan::new("gemm_blas", Tiling::NONE), blas.name()))
}

fn gathered_product(problem: &Problem, batch: usize, m: usize) -> Gemm {
    let Problem { dtype, tf32, channels, offsets, .. } = *problem;
    Gemm {
        dtype,
        tf32,
        result: DType::F32,
        bias: false,
        batch,
        m,
        n: channels.output,
        k: channels.input,
        offsets,
    }
}
