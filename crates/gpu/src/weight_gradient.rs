//! The weight gradient: partial sums over shares of the pairs, then their sum in a fixed order.

use sparsefold_core::{Channels, DType, Result, Role, Tensor, WeightGradient};

use crate::{Backend, Program, TiledKernel, map::Pairs, queue::Queue, sources};

impl<B: Backend> Queue<'_, B> {
    pub(crate) fn weight_gradient(&self, pass: &WeightGradient<'_>, output: &Tensor) -> Result<()> {
        let WeightGradient { problem, plan, rulebook, input, upstream } = pass;
        if input.is_empty() || upstream.is_empty() {
            return self.clear(output);
        }
        let kernel = self.kernel_for(problem, plan)?;
        let (Channels { groups, input: inputs, output: outputs }, padded) =
            (problem.channels, kernel.channels);
        let lists = self.pairs(rulebook.forward())?;
        let Pairs { pairs, starts, stride } = &*lists;
        let input = self.padded(input, inputs, padded.input)?;
        let upstream = self.padded(upstream, outputs, padded.output)?;

        let offsets = problem.offsets;
        let spare = spare_workers(&kernel, self.target().compute_units as usize, offsets, pairs.len() / 2);
        let shape = [offsets + spare, groups, padded.output, padded.input];
        let partials = self.context.allocate(Role::Workspace, DType::F32, &shape)?;
        self.launch_tiled(
            &kernel,
            "weight_gradient",
            offsets + spare,
            &[&*input, &*upstream, pairs, starts, stride, &spare, &partials],
        )?;
        self.for_each(
            &Program::typed(&sources::SUM_PARTIALS, problem.dtype),
            "sum_partials",
            output.len(),
            &[
                &partials,
                starts,
                stride,
                &spare,
                &groups,
                &outputs,
                &offsets,
                &inputs,
                &padded.output,
                &padded.input,
                output,
            ],
        )
    }
}

/// The workers beyond the one that each offset has.
///
/// They fill whole waves of the device, with several for each offset so that shares come out even, unless
/// the pairs are too few to repay a worker's partial sum, or those sums would take too much memory.
fn spare_workers(kernel: &TiledKernel, compute_units: usize, offsets: usize, most_pairs: usize) -> usize {
    const WORKERS_PER_OFFSET: usize = 4;
    const MIN_PAIRS: usize = 1024;
    const MAX_PARTIAL_BYTES: usize = 64 << 20;
    let wave = (compute_units * kernel.resident_groups as usize / kernel.channel_tiles).max(1);
    let wanted = (WORKERS_PER_OFFSET * offsets).next_multiple_of(wave) - offsets;
    let Channels { groups, input, output } = kernel.channels;
    wanted.min(most_pairs / MIN_PAIRS).min(MAX_PARTIAL_BYTES / (4 * groups * input * output)).max(1)
}
