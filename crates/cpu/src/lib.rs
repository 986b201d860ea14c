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
mod batches;
mod blocks;
mod chain;
mod floats;
mod host;
mod index;
mod kernels;
mod matches;
mod memory;
mod openmp;
mod ops;
mod pairs;
mod simd;
mod threads;

use std::{
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use sparsefold_core::{
    Allocator, Call, Config, DeviceInfo, ExecutionContext, Footprint, Op, Operations, Plan, Planner, Policy,
    Pool, Problem, Result, Rulebook, Tensor, Transfer, ops::Tensors,
};

use crate::{
    floats::CHUNK,
    memory::{HostHeap, view, view_mut},
    ops::convolution,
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
    fn supports(&self, op: &Op) -> bool {
        ops::supports(op)
    }

    unsafe fn run(&self, op: &Op, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        ops::run(op, &self.team(call.context)?, call, outputs)
    }
}

impl Transfer for Cpu {
    unsafe fn upload(&self, _: &ExecutionContext, bytes: &[u8], output: &mut Tensor) -> Result<()> {
        view_mut(output).copy_from_slice(bytes);
        Ok(())
    }

    unsafe fn download(&self, _: &ExecutionContext, input: &Tensor, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(view(input));
        Ok(())
    }

    unsafe fn clear(&self, context: &ExecutionContext, output: &mut Tensor) -> Result<()> {
        self.team(context)?.for_each(view_mut::<u8>(output).chunks_mut(4 * CHUNK), bytemuck::fill_zeroes);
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

    fn free_memory(&self) -> Option<u64> {
        host::memory("MemAvailable")
    }
}

impl Planner for Cpu {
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
}
