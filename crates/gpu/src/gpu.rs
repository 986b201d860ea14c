//! A whole device, made of a vendor's backend and the shared kernels.

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use sparsefold_core::{
    Allocator, Buffer, Call, Compile, DeviceInfo, DeviceKind, ExecutionContext, Footprint, Op, Operations,
    Pass, Plan, Planner, Policy, Pool, Problem, Request, Result, Rulebook, Tape, Tensor, Transfer,
    ops::Tensors,
};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    Backend, OpenBlas,
    ops::{
        self,
        convolution::{
            blas::{self, LazyLibrary},
            workspace,
        },
    },
    program::loaded::Kernels,
    queue::{Queue, tape::LaunchTape},
    solvers,
};

/// The operations on one GPU of any vendor.
pub struct Gpu<B: Backend> {
    pub(crate) kernels: Kernels<B>,
    pub(crate) backend: Arc<B>,
    pub(crate) library: LazyLibrary<B>,
    portable_notice: Once,
}

impl<B: Backend> Gpu<B> {
    /// A whole device, made of a backend.
    pub fn new(backend: B) -> Self {
        Self {
            kernels: Kernels::new(),
            backend: Arc::new(backend),
            library: LazyLibrary::new(),
            portable_notice: Once::new(),
        }
    }

    /// Lets plans use a BLAS library, which is opened when one is first asked for.
    pub fn with_blas(mut self, open: OpenBlas<B>) -> Self {
        self.library.open = Some(open);
        self
    }

    /// A new pool of this device's memory.
    pub fn allocator(&self) -> Arc<dyn Allocator> {
        Arc::new(OwnPool { pool: Pool::new(self.backend.clone()), backend: self.backend.clone() })
    }
}

/// Takes the backend's counters with it, so that a program that frees its networks leaves nothing on the device.
struct OwnPool<B: Backend> {
    pool: Pool<B>,
    backend: Arc<B>,
}

// SAFETY: every buffer is the pool's.
unsafe impl<B: Backend> Allocator for OwnPool<B> {
    fn allocate(&self, request: &Request<'_>) -> Result<Buffer> {
        self.pool.allocate(request)
    }
}

impl<B: Backend> Drop for OwnPool<B> {
    fn drop(&mut self) {
        self.backend.release_counters();
    }
}

impl<B: Backend> Operations for Gpu<B> {
    fn supports(&self, op: &Op) -> bool {
        ops::supports(op)
    }

    unsafe fn run(&self, op: &Op, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        // SAFETY: the caller keeps the trait's contract, which is the queue's.
        let queue = unsafe { Queue::new(self, call.context) };
        if let Some((tape, extents)) = queue.tape().zip(call.new_sites.and_then(|new| new.extents.as_ref())) {
            tape.expect_record(extents.record);
        }
        ops::run(op, &queue, call, outputs)
    }
}

impl<B: Backend> Transfer for Gpu<B> {
    unsafe fn upload(&self, context: &ExecutionContext, bytes: &[u8], output: &mut Tensor) -> Result<()> {
        // SAFETY: the caller promises this device's stream, and a tensor of that size on it.
        unsafe { self.backend.upload(context.stream(), bytes, output.buffer().address()) }
    }

    unsafe fn download(&self, context: &ExecutionContext, input: &Tensor, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller promises this device's stream, and a tensor of that size on it.
        unsafe { self.backend.download(context.stream(), input.buffer().address(), 0, bytes) }
    }

    unsafe fn clear(&self, context: &ExecutionContext, output: &mut Tensor) -> Result<()> {
        // SAFETY: the caller promises this device's context, and a tensor that came from it.
        unsafe { Queue::new(self, context) }.clear(output)
    }

    unsafe fn synchronize(&self, context: &ExecutionContext) -> Result<()> {
        // SAFETY: the caller promises this device's stream.
        unsafe { self.backend.synchronize(context.stream()) }
    }

    unsafe fn time(
        &self,
        context: &ExecutionContext,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Duration> {
        // SAFETY: the caller promises this device's stream.
        unsafe { self.backend.time(context.stream(), work) }
    }

    fn free_memory(&self) -> Option<u64> {
        self.backend.free_memory()
    }

    fn tape(&self) -> Option<Arc<dyn Tape>> {
        Some(Arc::new(LaunchTape::new(self.backend.clone())))
    }
}

impl<B: Backend> Planner for Gpu<B> {
    fn plans(&self, problem: &Problem) -> Vec<Plan> {
        let DeviceInfo { selector, name, architecture, kind, matrix_units, .. } = self.backend.info();
        if *kind == DeviceKind::Gpu && matrix_units.is_empty() {
            self.portable_notice.call_once(|| {
                sparsefold_core::warn!(
                    "no matrix-unit kernel suits {selector} ({name}, {architecture}); the portable one runs"
                );
            });
        }
        solvers::plans(self.backend.compiler().target(), problem)
    }

    fn blas_plan(&self, policy: &Policy, problem: &Problem) -> Option<(Plan, &str)> {
        blas::plan(self, policy, problem)
    }

    fn variants(&self, problem: &Problem, plan: Plan) -> Vec<Plan> {
        solvers::variants(problem, plan)
    }

    fn workspace(
        &self,
        policy: &Policy,
        problem: &Problem,
        plan: Plan,
        rulebook: &Rulebook,
    ) -> Result<usize> {
        if plan.is_blas() {
            return blas::workspace(policy, problem, rulebook.output().rows());
        }
        workspace::bytes(self.backend.compiler().target(), policy, problem, &plan, rulebook)
    }

    fn footprint(&self, problem: &Problem, plan: Plan) -> Result<Footprint> {
        solvers::footprint(self.backend.compiler().target(), problem, &plan)
    }

    fn revision(&self, problem: &Problem, plans: &[Plan]) -> u64 {
        let (compiler, mut hash) = (self.backend.compiler(), Xxh3::new());
        for kernel in plans.iter().flat_map(|plan| solvers::kernel(compiler.target(), problem, plan)) {
            hash.update(kernel.program.text(compiler.prelude()).as_bytes());
        }
        hash.digest()
    }

    fn load(&self, problem: &Problem, plan: Plan, compile: Compile) -> Result<()> {
        if plan.is_blas() {
            return Ok(());
        }
        let kernel = solvers::kernel(self.backend.compiler().target(), problem, &plan)?;
        let name = if problem.pass == Pass::WeightGradient { "weight_gradient" } else { "convolve" };
        self.kernels
            .own(&self.backend, &kernel.program, name, kernel.shared_bytes, compile == Compile::Anything)
            .map(drop)
    }
}
