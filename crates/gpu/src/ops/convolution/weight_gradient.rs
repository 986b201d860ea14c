//! The weight gradient: partial sums over shares of the pairs, then their sum in a fixed order.

use sparsefold_core::{
    Channels, DType, Map, Plan, Policy, Problem, Result, Role, Sites, Tensor, WeightGradient, require,
};

use super::layout::Strides;
use crate::{
    Backend, Program, Source, TiledKernel,
    geometry::map::{Pairs, most_pairs},
    program::vector_width,
    queue::Queue,
};

const MOST_LINES: usize = 16;

pub(super) fn summing(dtype: DType, width: usize) -> Program {
    Program::typed(Source::shared("sum_partials"), dtype).define_size("WIDTH", width)
}

impl<B: Backend> Queue<'_, B> {
    pub(crate) fn weight_gradient(&self, pass: &WeightGradient<'_>, output: &Tensor) -> Result<()> {
        let WeightGradient { problem, plan, rulebook, input, upstream, layout } = pass;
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
        let (units, policy) = (self.target().compute_units, self.context.policy());
        let filling = filling_workers(&kernel, units, problem, rulebook.forward());
        let spare = spare_workers(policy, plan, filling, offsets, padded)?;
        let shape = [offsets + spare, groups, padded.output, padded.input];
        let partials = self.context.allocate(Role::Workspace, DType::F32, &shape)?;
        self.launch_tiled(
            &kernel,
            "weight_gradient",
            offsets + spare,
            &[&*input, &*upstream, pairs, starts, stride, &spare, &partials],
        )?;
        let strides = Strides::new(*layout, &rulebook.forward().window, problem.channels);
        // The more workers an offset has, the more lines of threads share them.
        let (width, lines) =
            (vector_width(padded.input), (spare / offsets / 2).next_power_of_two().min(MOST_LINES));
        let (vectors, across) = (groups * outputs * inputs.div_ceil(width), self.threads() / lines);
        #[rustfmt::skip]
        return self.launch(&summing(output.dtype(), width), "sum_partials", offsets * vectors.div_ceil(across), &[
            &partials, starts, stride, &spare, &across, &groups, &outputs, &offsets, &inputs, &padded.output,
            &padded.input, &strides.output, &strides.offset, &strides.input, output,
        ]);
    }
}

/// The workers, beyond the one that each offset has, that fill the device.
///
/// They make whole waves, with several for each offset so that shares come out even, unless the pairs are too
/// few to repay a worker's partial sum.
pub(crate) fn filling_workers(
    kernel: &TiledKernel,
    compute_units: u32,
    problem: &Problem,
    map: &Map,
) -> usize {
    const WORKERS_PER_OFFSET: usize = 4;
    const MIN_PAIRS: usize = 1024;
    let Problem { dtype, tf32, channels, offsets, .. } = *problem;
    // Sites have from half to all of their planned rows.
    let most_pairs = most_pairs(map, Sites::planned_rows) / 4 * 3;
    let wave = (compute_units as usize * kernel.resident_groups as usize / kernel.channel_tiles).max(1);
    let filling = (WORKERS_PER_OFFSET * offsets).next_multiple_of(wave) - offsets;
    if channels.groups > 1 || (dtype.size() > 2 && !tf32) {
        return filling.min(most_pairs / MIN_PAIRS);
    }
    // On matrix units a partial sum costs as much as many pairs. The products' time falls as 1 / workers and the
    // sums' rises with them, so the best number is a square root. The factor is fitted to an H100.
    let likely_pairs = if offsets > 8 { most_pairs / 4 } else { most_pairs };
    let repaid = offsets + 64 * likely_pairs.isqrt() / (channels.input * channels.output).isqrt().max(64);
    let rounded = if repaid > wave { (repaid + wave / 2) / wave * wave } else { repaid };
    filling.min(rounded.saturating_sub(offsets).max(offsets.min(repaid - offsets)))
}

/// The workers beyond the one that each offset has: the plan's, or else as near to `filling` as the policy
/// allows, and no more than the workspace holds. The kernels need one.
pub(crate) fn spare_workers(
    policy: &Policy,
    plan: &Plan,
    filling: usize,
    offsets: usize,
    channels: Channels,
) -> Result<usize> {
    const USUAL_LIMIT: usize = 64 << 20;
    let spare_of = |parts: u32| (parts as usize - 1) * offsets;
    let nearest = || policy.split_k?.iter().map(spare_of).min_by_key(|spare| spare.abs_diff(filling));
    let wanted = plan.split_k.map(spare_of).or_else(nearest).unwrap_or(filling);
    let bytes = size_of::<f32>() * channels.groups * channels.input * channels.output;
    let least = (offsets + 1) * bytes;
    let limit = policy.workspace_limit.unwrap_or(USUAL_LIMIT.max(least));
    require!(
        least <= limit,
        "this weight gradient needs {least} bytes, and workspace_limit is {limit}; raise it"
    );
    Ok(wanted.clamp(1, limit / bytes - offsets))
}

#[cfg(test)]
mod tests {
    use sparsefold_core::Tiling;

    use super::*;

    #[test]
    fn the_plan_and_the_policy_set_the_workers() {
        let spare = |split_k, candidates: &str, workspace_limit| {
            let (mut policy, mut plan) =
                (Policy::default(), Plan::new("", Tiling::new([1; 2], [1; 2], 1, 1)));
            (plan.split_k, policy.split_k) = (split_k, candidates.parse().ok());
            policy.workspace_limit = workspace_limit;
            spare_workers(&policy, &plan, 100, 27, Channels { groups: 1, input: 5, output: 5 }).ok()
        };
        assert_eq!(
            ["", "1", "1,3", "2,4,64"].map(|list| spare(None, list, None)),
            [100, 1, 54, 81].map(Some)
        );
        assert_eq!([1, 64].map(|parts| spare(Some(parts), "", None)), [1, 1701].map(Some));
        assert_eq!([2799, 2800, 5000].map(|bytes| spare(None, "", Some(bytes))), [None, Some(1), Some(23)]);
    }
}
