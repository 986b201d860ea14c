//! The weight gradient: partial sums over shares of the pairs, then their sum in a fixed order.

use sparsefold_core::{Channels, DType, Policy, Result, Role, Tensor, WeightGradient, require};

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
        let spare = within_policy(self.context.policy(), spare, offsets, padded)?;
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

/// Cuts the spare workers down to what the policy allows. The kernels need one.
fn within_policy(policy: &Policy, spare: usize, offsets: usize, channels: Channels) -> Result<usize> {
    let spare = policy.split_k.map_or(spare, |parts| spare.min((parts.get() as usize - 1) * offsets).max(1));
    let Some(limit) = policy.workspace_limit else { return Ok(spare) };
    let bytes = size_of::<f32>() * channels.groups * channels.input * channels.output;
    let least = (offsets + 1) * bytes;
    require!(
        least <= limit,
        "this weight gradient needs {least} bytes, and workspace_limit is {limit}; raise it"
    );
    Ok(spare.min(limit / bytes - offsets))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_policy_caps_the_workers() {
        let spare = |split_k: u32, workspace_limit| {
            let mut policy = Policy::default();
            (policy.split_k, policy.workspace_limit) = (split_k.try_into().ok(), workspace_limit);
            within_policy(&policy, 100, 27, Channels { groups: 1, input: 5, output: 5 }).ok()
        };
        assert_eq!([0, 1, 3, 64].map(|parts| spare(parts, None)), [100, 1, 54, 100].map(Some));
        assert_eq!([2799, 2800, 5000].map(|bytes| spare(0, Some(bytes))), [None, Some(1), Some(23)]);
    }
}
