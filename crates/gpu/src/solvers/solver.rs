//! A kernel family that computes convolutions, described as data.

use std::fmt;

use sparsefold_core::{Channels, Pass, Problem, Tiling};

use crate::{Program, Source, Target, program::chain::Chain};

/// One way to compute convolution passes on a GPU. Listing it in a [`Target`] enrols it in conformance.
///
/// Its kernels follow `kernels-common/convolution/convolution.h` for the forward pass and the input gradient, which are
/// one product to a kernel, and `weight_gradient.h` for the weight gradient. The host code is shared.
pub trait Solver: fmt::Debug + Sync {
    /// The name in plans, which is also the stem of its kernel file.
    fn name(&self) -> &'static str;

    /// The tilings with which it can compute the problem, best first; none if it does not apply.
    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling>;

    /// Whether its first tiling suits the problem better than those of the solvers that are listed before it.
    fn leads(&self, _target: &Target, _problem: &Problem) -> bool {
        false
    }

    /// The kernel for one of those tilings.
    fn kernel(&self, target: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel;
}

/// A solver's kernel for one problem and tiling.
#[derive(Clone, Debug)]
pub struct TiledKernel {
    /// The program, whose entry point is `convolve` or `weight_gradient`.
    pub program: Program,
    /// The channels as the kernel reads them. The host pads its operands with zeros to match.
    pub channels: Channels,
    /// The work-groups that share one tile of target rows, or one worker's pairs.
    pub channel_tiles: usize,
    /// The threads of a work-group.
    pub threads: u32,
    /// The dynamic shared memory of a work-group.
    pub shared_bytes: u32,
    /// The shared memory that the kernel declares itself, if the tiling does not tell.
    pub declared_bytes: Option<u32>,
    /// About how many work-groups a compute unit runs at once.
    pub resident_groups: u32,
    /// Whether it reads the weight in the form of [`sparsefold_core::two_of_four`], which is padded already.
    pub reads_compressed: bool,
    /// Whether only the resident work-groups are launched. They share the tiles out with a last parameter, a counter
    /// that they find at zero and leave so.
    pub is_persistent: bool,
}

impl TiledKernel {
    /// The usual kernel, in which each group of channels has its own tiles.
    ///
    /// The channels that it reads are padded to a `multiple`, which is 1 or a multiple of 4. The macros that the two headers describe are
    /// set, with the usual chain's; there is no dynamic shared memory, and two work-groups are taken to be resident.
    pub fn new(source: Source, problem: &Problem, tiling: Tiling, multiple: usize, threads: u32) -> Self {
        let mut channels = problem.channels;
        let [rows, columns] = tiling.block.map(|extent| extent as usize);
        channels.input = channels.input.next_multiple_of(multiple);
        let tiles = if problem.pass == Pass::WeightGradient {
            channels.output = channels.output.next_multiple_of(multiple);
            channels.output.div_ceil(rows) * channels.input.div_ceil(columns)
        } else {
            channels.output.div_ceil(columns)
        };
        let program = Program::typed(source, problem.dtype)
            .define_size("GROUPS", channels.groups)
            .define_size("INPUTS", channels.input)
            .define_size("OUTPUTS", channels.output)
            .define_size("OFFSETS", problem.offsets)
            .define("BLOCK_ROWS", tiling.block[0])
            .define("BLOCK_COLUMNS", tiling.block[1])
            .define("REGISTER_ROWS", tiling.register[0])
            .define("REGISTER_COLUMNS", tiling.register[1])
            .define("DEPTH", tiling.depth)
            .define("STAGES", tiling.stages)
            .define("THREADS", threads);
        let program = match problem.pass {
            Pass::WeightGradient => program,
            _ => Chain::usual(problem.dtype).define(program),
        };
        Self {
            program,
            channels,
            channel_tiles: channels.groups * tiles,
            threads,
            shared_bytes: 0,
            declared_bytes: None,
            resident_groups: 2,
            reads_compressed: false,
            is_persistent: false,
        }
    }

    /// Gives it dynamic shared memory. The kernel gets the size as `SHARED_BYTES`, and asserts that its layout has it.
    pub fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { program: self.program.define("SHARED_BYTES", shared_bytes), shared_bytes, ..self }
    }
}
