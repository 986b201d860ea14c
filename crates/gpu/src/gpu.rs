//! A whole device, made of a vendor's backend and the shared kernels.

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use sparsefold_core::{
    Allocator, BatchNorm, Compile, DeviceInfo, DeviceKind, ExecutionContext, Footprint, Forward, Grid,
    InputGradient, Layout, Map, NormGradients, NormState, Operations, Pass, Plan, Policy, Pool, Pooling,
    PostOp, Problem, Result, Role, Rule, Rulebook, Running, Sites, Tape, Tensor, Voxelizer, Voxels,
    WeightGradient, Window,
};
use xxhash_rust::xxh3::Xxh3;

use crate::{
    Backend, OpenBlas,
    blas::{self, LazyLibrary},
    kernels::Kernels,
    queue::Queue,
    solvers,
    tape::Recorder,
    workspace,
};

/// The operations on one GPU of any vendor.
pub struct Gpu<B: Backend> {
    pub(crate) kernels: Kernels<B>,
    pub(crate) backend: Arc<B>,
    pub(crate) info: DeviceInfo,
    pub(crate) library: LazyLibrary<B>,
    portable_notice: Once,
}

impl<B: Backend> Gpu<B> {
    /// Opens a device that [`Backend::enumerate`] described.
    pub fn open(info: &DeviceInfo) -> Result<Self> {
        let backend = Arc::new(B::open(info)?);
        Ok(Self {
            kernels: Kernels::new(),
            backend,
            info: info.clone(),
            library: LazyLibrary::new(),
            portable_notice: Once::new(),
        })
    }

    /// Lets plans use a BLAS library, which is opened when one is first asked for.
    pub fn with_blas(mut self, open: OpenBlas<B>) -> Self {
        self.library.open = Some(open);
        self
    }

    /// A new pool of this device's memory.
    pub fn allocator(&self) -> Arc<dyn Allocator> {
        Arc::new(Pool::new(self.backend.clone()))
    }
}

/// Implements operations by the [`Queue`] methods of the same names.
macro_rules! queued {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty = ($($argument:expr),*);)+) => {$(
        unsafe fn $name(&self, context: &ExecutionContext, $($parameter: $type),*) -> Result<$result> {
            // SAFETY: the caller keeps the trait's contract, which is the queue's.
            unsafe { Queue::new(self, context) }.$name($($argument),*)
        }
    )+};
}

impl<B: Backend> Operations for Gpu<B> {
    unsafe fn upload(&self, context: &ExecutionContext, bytes: &[u8], output: &mut Tensor) -> Result<()> {
        // SAFETY: the caller promises this device's stream, and a tensor of that size on it.
        unsafe { self.backend.upload(context.stream(), bytes, output.buffer().address()) }
    }

    unsafe fn download(&self, context: &ExecutionContext, input: &Tensor, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller promises this device's stream, and a tensor of that size on it.
        unsafe { self.backend.download(context.stream(), input.buffer().address(), 0, bytes) }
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

    fn tape(&self) -> Option<Arc<dyn Tape>> {
        Some(Arc::new(Recorder::new(self.backend.clone())))
    }

    fn plans(&self, problem: &Problem) -> Vec<Plan> {
        let DeviceInfo { selector, name, architecture, kind, matrix_units, .. } = &self.info;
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
            .get(&self.backend, &kernel.program, name, kernel.shared_bytes, compile == Compile::Anything)
            .map(drop)
    }

    unsafe fn forward(
        &self,
        context: &ExecutionContext,
        pass: &Forward<'_>,
        output: &mut Tensor,
    ) -> Result<()> {
        // SAFETY: the caller keeps the trait's contract, which is the queue's.
        let queue = unsafe { Queue::new(self, context) };
        if pass.plan.is_blas() {
            blas::forward(self, &queue, pass, output)
        } else {
            queue.forward(pass, output)
        }
    }

    queued! {
        fn paste(input: &Tensor, at: [usize; 2], output: &mut Tensor) -> () = (input, at, output);
        fn add(a: &Tensor, b: &Tensor, output: &mut Tensor) -> () = (a, b, output);
        fn apply(input: &Tensor, chain: &[PostOp<'_>], output: &mut Tensor) -> () = (input, chain, output);
        fn gather(input: &Tensor, rows: &Tensor, output: &mut Tensor) -> () = (input, rows, output);
        fn nonzero(flags: &Tensor) -> Tensor = (Role::Output, flags);
        fn voxelize(voxelizer: &Voxelizer, points: &Tensor) -> Voxels = (voxelizer, points);
        fn reach(sources: &Sites, window: &Window, rule: Rule, grid: &Grid) -> Tensor = (sources, window, rule, grid);
        fn reach_onto(sources: &Sites, window: &Window, rule: Rule, output: &Sites) -> () = (sources, window, rule, output);
        fn table(map: &Map, output: &mut Tensor) -> () = (map, output);

        fn input_gradient(pass: &InputGradient<'_>, output: &mut Tensor) -> () = (pass, output);
        fn weight_gradient(pass: &WeightGradient<'_>, output: &mut Tensor) -> () = (pass, output);
        fn bias_gradient(upstream: &Tensor, output: &mut Tensor) -> () = (upstream, output);

        fn batch_norm(input: &Tensor, layer: &BatchNorm<'_>, running: Option<Running<'_>>, outputs: [&mut Tensor; 2]) -> ()
            = (input, layer, running, outputs);
        fn batch_norm_gradient(input: &Tensor, state: &NormState, upstream: &Tensor, gradients: &mut NormGradients) -> ()
            = (input, state, upstream, gradients);

        fn pool(pooling: Pooling, rulebook: &Rulebook, input: &Tensor, output: &mut Tensor) -> ()
            = (pooling, rulebook, input, output);
        fn pool_gradient(
            pooling: Pooling, rulebook: &Rulebook, input: &Tensor, pooled: &Tensor, upstream: &Tensor, output: &mut Tensor
        ) -> () = (pooling, rulebook, [input, pooled, upstream], output);
        fn global_pool(pooling: Pooling, sites: &Sites, input: &Tensor, output: &mut Tensor) -> ()
            = (pooling, sites, input, output);
        fn global_pool_gradient(
            pooling: Pooling, sites: &Sites, input: &Tensor, pooled: &Tensor, upstream: &Tensor, output: &mut Tensor
        ) -> () = (pooling, sites, [input, pooled, upstream], output);

        fn densify(layout: Layout, sites: &Sites, input: &Tensor, output: &mut Tensor) -> ()
            = (layout, sites, input, output);
        fn densify_gradient(layout: Layout, sites: &Sites, upstream: &Tensor, output: &mut Tensor) -> ()
            = (layout, sites, upstream, output);
    }
}
