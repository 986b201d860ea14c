//! Allocating and launching within one operation.

pub(crate) mod argument;
pub(crate) mod scan;
mod schedule;
mod script;
pub(crate) mod tape;

use std::{any::Any, ops::Deref};

use sparsefold_core::{Compile, DType, ExecutionContext, Extents, Result, Role, Sites, Tensor, require};

use crate::{
    Backend, Gpu, Launch, Program, Target, TiledKernel, constants,
    queue::argument::{Arguments, Rows, ToArguments, Uses, word},
    queue::tape::LaunchTape,
};

/// A device with the context of the operation in hand.
///
/// Its methods, here and in the other modules, take their arguments on the trust that
/// [`Operations::run`](sparsefold_core::Operations::run) describes, and size every buffer for the kernel that gets it.
pub(crate) struct Queue<'a, B: Backend> {
    pub(crate) gpu: &'a Gpu<B>,
    pub(crate) context: &'a ExecutionContext,
}

/// A tensor that was either usable as it was, or had to be copied.
pub(crate) enum Operand<'a> {
    Given(&'a Tensor),
    Copied(Tensor),
}

impl Deref for Operand<'_> {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        match self {
            Self::Given(tensor) => tensor,
            Self::Copied(tensor) => tensor,
        }
    }
}

impl<'a, B: Backend> Queue<'a, B> {
    /// # Safety
    ///
    /// The context must be the device's, and what is then passed must meet the contract of `Operations`.
    pub(crate) unsafe fn new(gpu: &'a Gpu<B>, context: &'a ExecutionContext) -> Self {
        Self { gpu, context }
    }

    pub(crate) fn target(&self) -> &Target {
        self.gpu.backend.compiler().target()
    }

    /// The work-group size of every kernel that is not a solver's.
    pub(crate) fn threads(&self) -> usize {
        self.target().group_size as usize
    }

    pub(crate) fn tape(&self) -> Option<&LaunchTape<B>> {
        (self.context.tape()? as &dyn Any).downcast_ref()
    }

    /// Runs work that depends only on coords, and writes only buffers that it is the first to use. In a graph
    /// it runs beside the work on features.
    pub(crate) fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.tape() {
            Some(tape) => tape.aside(work),
            None => work(),
        }
    }

    /// The rows of a matrix that a sum is to take, and the power of two for which to divide it. The same rows then give
    /// the same bits within any bound.
    pub(crate) fn summed_rows<'s>(&self, matrix: &Tensor, sites: &[&'s Sites]) -> Result<(Rows<'s>, usize)> {
        let rows = Rows::of_matrix(matrix, sites);
        require!(
            rows.1.is_some() || self.tape().is_none(),
            "a sum over rows cannot be recorded without their sites"
        );
        Ok((rows, sites.first().map_or(matrix.rows().next_power_of_two(), |sites| sites.planned_rows())))
    }

    /// An array of 32-bit words with any contents.
    pub(crate) fn words(&self, role: Role, count: usize) -> Result<Tensor> {
        self.context.allocate(role, DType::I32, &[count])
    }

    /// Waits for the stream, and reads one word of an array.
    fn read_word(&self, words: &Tensor, at: usize) -> Result<usize> {
        require!(self.context.tape().is_none(), "a count cannot be read back while work is being recorded");
        let mut value = 0u32;
        // SAFETY: the stream is the device's, and callers read within arrays that they allocated.
        unsafe {
            self.gpu.backend.download(
                self.context.stream(),
                words.buffer().address(),
                4 * at,
                bytemuck::bytes_of_mut(&mut value),
            )?;
        }
        Ok(value as usize)
    }

    /// The rows of the sites that an operation makes: on a tape their bound, and otherwise the total that ends
    /// `starts`, which it waits for.
    pub(crate) fn new_rows<'s>(&self, extents: Option<&'s Extents>, starts: &Tensor) -> Result<Rows<'s>> {
        Ok(Rows(
            extents
                .map_or_else(|| self.read_word(starts, starts.len() - 1), |extents| Ok(extents.most_rows))?,
            extents,
        ))
    }

    /// Launches `groups` work-groups of a shared kernel, which may be none.
    pub(crate) fn launch(
        &self,
        program: &Program,
        name: &'static str,
        groups: usize,
        parameters: &[&dyn ToArguments],
    ) -> Result<()> {
        self.launch_with(self.target().group_size, program, name, groups, parameters)
    }

    /// The same, with so many threads in each.
    pub(crate) fn launch_with(
        &self,
        threads: u32,
        program: &Program,
        name: &'static str,
        groups: usize,
        parameters: &[&dyn ToArguments],
    ) -> Result<()> {
        let launch = Launch { groups: word(groups)?, threads, shared_bytes: 0 };
        if launch.threads == constants::THREADS {
            return self.submit(program, name, launch, parameters);
        }
        self.submit(&program.clone().define("THREADS", launch.threads), name, launch, parameters)
    }

    /// Launches a shared kernel that visits `items` with `FOR_EACH`.
    pub(crate) fn for_each(
        &self,
        program: &Program,
        name: &'static str,
        items: usize,
        parameters: &[&dyn ToArguments],
    ) -> Result<()> {
        self.launch(program, name, self.groups_for(items, 32), parameters)
    }

    /// Like `for_each`, in few work-groups: for a kernel that mostly returns at once.
    pub(crate) fn for_each_sparingly(
        &self,
        program: &Program,
        name: &'static str,
        items: usize,
        parameters: &[&dyn ToArguments],
    ) -> Result<()> {
        self.launch(program, name, self.groups_for(items, 4), parameters)
    }

    /// Launches a solver's kernel over `tiles` tiles of rows, or workers.
    pub(crate) fn launch_tiled(
        &self,
        kernel: &TiledKernel,
        name: &'static str,
        tiles: usize,
        parameters: &[&dyn ToArguments],
    ) -> Result<()> {
        let groups = word(tiles.saturating_mul(kernel.channel_tiles))?;
        let launch = Launch { groups, threads: kernel.threads, shared_bytes: kernel.shared_bytes };
        if !kernel.is_persistent {
            return self.submit(&kernel.program, name, launch, parameters);
        }
        let groups = groups.min(self.target().compute_units * kernel.resident_groups);
        let counter = self.counter()?;
        self.submit(&kernel.program, name, Launch { groups, ..launch }, &[parameters, &[&counter]].concat())
    }

    /// A word that is zero when the next launch starts. Sharing a tape's or a stream's spares a launch to clear it.
    fn counter(&self) -> Result<Tensor> {
        let cleared = || Ok(self.zeros(Role::Workspace, 1)?.buffer().clone());
        // SAFETY: the stream is the device's. Each buffer is a word there.
        unsafe {
            let word = match self.tape() {
                Some(tape) => tape.counter(cleared)?,
                None => self.gpu.backend.counter(self.context.stream())?.map_or_else(cleared, Ok)?,
            };
            Tensor::from_buffer(word, self.context.device(), DType::I32, &[1])
        }
    }

    fn groups_for(&self, items: usize, most_per_compute_unit: usize) -> usize {
        items.div_ceil(self.threads()).min(self.target().compute_units as usize * most_per_compute_unit)
    }

    fn submit(
        &self,
        program: &Program,
        name: &'static str,
        launch: Launch,
        parameters: &[&dyn ToArguments],
    ) -> Result<()> {
        if launch.groups == 0 {
            return Ok(());
        }
        let tape = self.tape();
        let mut arguments = Arguments { values: Default::default(), uses: tape.map(|_| Uses::default()) };
        parameters.iter().try_for_each(|parameter| parameter.push(&mut arguments))?;
        let may_compile = self.context.policy().compile != Compile::Nothing;
        let (kernel, declaration) =
            self.gpu.kernels.own(&self.gpu.backend, program, name, launch.shared_bytes, may_compile)?;
        if let Some(declaration) = declaration.filter(|_| cfg!(debug_assertions)) {
            declaration.check(&arguments.values)?;
            require!(
                declaration.threads == launch.threads,
                "{name} of {program} is launched with {} threads",
                launch.threads
            );
        }
        if let Some((tape, uses)) = tape.zip(arguments.uses) {
            tape.note(kernel, launch, &arguments.values, uses);
            return Ok(());
        }
        // SAFETY: see the type's documentation. Conformance checks each kernel against guarded buffers.
        unsafe { self.gpu.backend.launch(self.context.stream(), &kernel, launch, &arguments.values) }
    }
}
