//! sparsefold's operations on the CPU. Programs use it through the `sparsefold` crate.
//!
//! Sites are sorted into an `index`. A map is cut into blocks of targets, each with a list of `pairs` for
//! each offset. A task sums one block in the cache with register-tiled `kernels`, which read input rows
//! through the pairs: nothing is added atomically, and no absent neighbour is multiplied. Where it pays, no
//! feature that is zero is either.
//!
//! Results have the same bits on any number of threads. Tensors come from the context's allocator; indexes
//! and pairs come from the process's, and a failure of either is an error.

mod affine;
mod batch_norm;
mod blocks;
mod chain;
mod convolution;
mod dense;
mod floats;
mod host;
mod index;
mod kernels;
mod matches;
mod memory;
mod openmp;
mod pairs;
mod pooling;
mod reach;
mod reductions;
mod rows;
mod threads;
mod voxelize;

use std::{
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use sparsefold_core::{
    Allocator, BatchNorm, Config, DeviceInfo, ExecutionContext, Footprint, Forward, Grid, InputGradient,
    Layout, Map, NormGradients, NormState, Operations, Plan, Policy, Pool, Pooling, PostOp, Problem, Result,
    Rule, Rulebook, Running, Sites, Tensor, Voxelizer, Voxels, WeightGradient, Window,
};

use crate::{
    dense::Direction,
    memory::{HostHeap, view, view_mut},
    pairs::Pairs,
    pooling::Pooled,
    threads::{Team, Threads},
};

/// The host's processor.
pub struct Cpu {
    threads: Threads,
    default_threads: NonZeroUsize,
}

impl Cpu {
    /// Reads the settings. Threads start when work first needs them.
    pub fn new() -> Result<Self> {
        let default_threads = Config::get()?.threads.unwrap_or_else(host::hardware_threads);
        Ok(Self { threads: Threads::default(), default_threads })
    }

    /// Describes the processor.
    pub fn info() -> DeviceInfo {
        host::info()
    }

    /// A new pool of host memory, whose blocks are initialised and aligned to 64 bytes.
    pub fn allocator() -> Arc<dyn Allocator> {
        Arc::new(Pool::new(Arc::new(HostHeap)))
    }

    fn team(&self, context: &ExecutionContext) -> Result<Team> {
        let policy = context.policy();
        self.threads.team(policy.threads.unwrap_or(self.default_threads), policy.openmp)
    }
}

impl Operations for Cpu {
    unsafe fn upload(&self, _: &ExecutionContext, bytes: &[u8], output: &mut Tensor) -> Result<()> {
        view_mut(output).copy_from_slice(bytes);
        Ok(())
    }

    unsafe fn download(&self, _: &ExecutionContext, input: &Tensor, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(view(input));
        Ok(())
    }

    unsafe fn synchronize(&self, _: &ExecutionContext) -> Result<()> {
        Ok(())
    }

    unsafe fn time(&self, _: &ExecutionContext, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let start = Instant::now();
        work()?;
        Ok(start.elapsed())
    }

    unsafe fn paste(
        &self,
        context: &ExecutionContext,
        input: &Tensor,
        at: [usize; 2],
        output: &mut Tensor,
    ) -> Result<()> {
        rows::paste(&self.team(context)?, input, at, output)
    }

    unsafe fn add(
        &self,
        context: &ExecutionContext,
        a: &Tensor,
        b: &Tensor,
        output: &mut Tensor,
    ) -> Result<()> {
        rows::add(&self.team(context)?, a, b, output)
    }

    unsafe fn apply(
        &self,
        context: &ExecutionContext,
        input: &Tensor,
        chain: &[PostOp<'_>],
        output: &mut Tensor,
    ) -> Result<()> {
        chain::apply(&self.team(context)?, input, chain, output)
    }

    unsafe fn gather(
        &self,
        context: &ExecutionContext,
        input: &Tensor,
        rows: &Tensor,
        output: &mut Tensor,
    ) -> Result<()> {
        rows::gather(&self.team(context)?, input, rows, output);
        Ok(())
    }

    unsafe fn nonzero(&self, context: &ExecutionContext, flags: &Tensor) -> Result<Tensor> {
        rows::nonzero(context, flags)
    }

    unsafe fn voxelize(
        &self,
        context: &ExecutionContext,
        voxelizer: &Voxelizer,
        points: &Tensor,
    ) -> Result<Voxels> {
        voxelize::voxelize(context, voxelizer, points)
    }

    unsafe fn reach(
        &self,
        context: &ExecutionContext,
        sources: &Sites,
        window: &Window,
        rule: Rule,
        grid: &Grid,
    ) -> Result<Tensor> {
        reach::reach(context, &self.team(context)?, sources, window, rule, grid)
    }

    unsafe fn table(&self, context: &ExecutionContext, map: &Map, output: &mut Tensor) -> Result<()> {
        Pairs::of(&self.team(context)?, map)?.write_table(output);
        Ok(())
    }

    fn plans(&self, problem: &Problem) -> Vec<Plan> {
        convolution::plans(problem)
    }

    fn workspace(&self, _: &Policy, problem: &Problem, plan: Plan, rulebook: &Rulebook) -> Result<usize> {
        convolution::workspace(problem, plan, rulebook)
    }

    fn footprint(&self, problem: &Problem, plan: Plan) -> Result<Footprint> {
        Ok(convolution::footprint(problem, plan))
    }

    fn revision(&self, _: &Problem, plans: &[Plan]) -> u64 {
        convolution::revision(plans)
    }

    unsafe fn forward(
        &self,
        context: &ExecutionContext,
        pass: &Forward<'_>,
        output: &mut Tensor,
    ) -> Result<()> {
        convolution::forward(context, &self.team(context)?, pass, output)
    }

    unsafe fn input_gradient(
        &self,
        context: &ExecutionContext,
        pass: &InputGradient<'_>,
        output: &mut Tensor,
    ) -> Result<()> {
        convolution::input_gradient(context, &self.team(context)?, pass, output)
    }

    unsafe fn weight_gradient(
        &self,
        context: &ExecutionContext,
        pass: &WeightGradient<'_>,
        output: &mut Tensor,
    ) -> Result<()> {
        convolution::weight_gradient(context, &self.team(context)?, pass, output)
    }

    unsafe fn bias_gradient(
        &self,
        context: &ExecutionContext,
        upstream: &Tensor,
        output: &mut Tensor,
    ) -> Result<()> {
        reductions::bias_gradient(&self.team(context)?, upstream, output)
    }

    unsafe fn batch_norm(
        &self,
        context: &ExecutionContext,
        input: &Tensor,
        layer: &BatchNorm<'_>,
        running: Option<Running<'_>>,
        outputs: [&mut Tensor; 2],
    ) -> Result<()> {
        batch_norm::batch_norm(&self.team(context)?, input, layer, running, outputs)
    }

    unsafe fn batch_norm_gradient(
        &self,
        context: &ExecutionContext,
        input: &Tensor,
        state: &NormState,
        upstream: &Tensor,
        gradients: &mut NormGradients,
    ) -> Result<()> {
        batch_norm::batch_norm_gradient(&self.team(context)?, input, state, upstream, gradients)
    }

    unsafe fn pool(
        &self,
        context: &ExecutionContext,
        pooling: Pooling,
        rulebook: &Rulebook,
        input: &Tensor,
        output: &mut Tensor,
    ) -> Result<()> {
        pooling::pool(context, &self.team(context)?, pooling, rulebook, input, output)
    }

    unsafe fn pool_gradient(
        &self,
        context: &ExecutionContext,
        pooling: Pooling,
        rulebook: &Rulebook,
        input: &Tensor,
        pooled: &Tensor,
        upstream: &Tensor,
        output: &mut Tensor,
    ) -> Result<()> {
        let layer = Pooled { pooling, input, pooled, upstream };
        pooling::pool_gradient(context, &self.team(context)?, rulebook, layer, output)
    }

    unsafe fn global_pool(
        &self,
        context: &ExecutionContext,
        pooling: Pooling,
        sites: &Sites,
        input: &Tensor,
        output: &mut Tensor,
    ) -> Result<()> {
        reductions::global_pool(&self.team(context)?, pooling, sites, input, output)
    }

    unsafe fn global_pool_gradient(
        &self,
        _: &ExecutionContext,
        pooling: Pooling,
        sites: &Sites,
        input: &Tensor,
        pooled: &Tensor,
        upstream: &Tensor,
        output: &mut Tensor,
    ) -> Result<()> {
        reductions::global_pool_gradient(sites, Pooled { pooling, input, pooled, upstream }, output)
    }

    unsafe fn densify(
        &self,
        context: &ExecutionContext,
        layout: Layout,
        sites: &Sites,
        input: &Tensor,
        output: &mut Tensor,
    ) -> Result<()> {
        dense::copy(&self.team(context)?, Direction::ToDense, layout, sites, input, output)
    }

    unsafe fn densify_gradient(
        &self,
        context: &ExecutionContext,
        layout: Layout,
        sites: &Sites,
        upstream: &Tensor,
        output: &mut Tensor,
    ) -> Result<()> {
        dense::copy(&self.team(context)?, Direction::ToSparse, layout, sites, upstream, output)
    }
}
