//! The weight's gradient: each task sums one offset over one share of the blocks.
//!
//! The shares depend only on the problem's sizes, and are added in their order.

use sparsefold_core::{
    Channels, DType, ExecutionContext, Result, Role, Tensor, WeightGradient, WeightLayout,
};

use super::plans::Solver;
use crate::{
    floats::{add_to, load_rows, write_rows},
    kernels::OuterProduct,
    memory::{Aligned, LINE_FLOATS, filled, view, view_mut},
    pairs::Pairs,
    threads::Team,
};

/// Enough tasks to keep a large machine busy.
const TASKS: usize = 256;
/// The most partial sums that are kept for the sake of more tasks.
const MOST_SUMS: usize = 1 << 22;
/// The most pairs in a batch, and the most values in one side of it.
const BATCH_PAIRS: usize = 128;
const BATCH_VALUES: usize = 1 << 17;

/// A tile may read past a group's channels. Those sums land in the padding, and are dropped.
pub fn padded_inputs(solver: Solver, channels: Channels) -> usize {
    match solver {
        Solver::Gemm(_, kernel) => channels.input.next_multiple_of(kernel.columns),
        Solver::Depthwise(_) => 1,
    }
}

pub fn most_shares(offsets: usize, matrix_len: usize) -> usize {
    TASKS.div_ceil(offsets).min(MOST_SUMS / (offsets * matrix_len)).max(1)
}

pub fn weight_gradient(
    context: &ExecutionContext,
    team: &Team,
    pass: &WeightGradient<'_>,
    output: &mut Tensor,
) -> Result<()> {
    let (channels, offsets) = (pass.problem.channels, pass.problem.offsets);
    let (solver, pairs) = (Solver::of(&pass.problem, pass.plan)?, Pairs::of(team, pass.rulebook.forward())?);
    let padded = padded_inputs(solver, channels);
    let matrix_len = channels.groups * channels.output * padded;
    let shares = most_shares(offsets, matrix_len).min(pairs.len()).max(1);
    let mut partial = context.allocate(Role::Workspace, DType::F32, &[shares, offsets, matrix_len])?;
    let tasks = view_mut::<f32>(&mut partial).chunks_exact_mut(matrix_len).enumerate();
    let batch = || Batch::new(pass, solver, padded);
    team.try_for_each(tasks, batch, |batch, (task, sums)| {
        let (share, offset) = (task / offsets, task % offsets);
        sums.fill(0.0);
        for number in share * pairs.len() / shares..(share + 1) * pairs.len() / shares {
            let block = pairs.block(number);
            for pair in block.list(offset) {
                batch.push(block.rows[pair.slot as usize], pair.source, sums);
            }
        }
        batch.flush(sums);
        Ok(())
    })?;

    if pass.layout != WeightLayout::OutputsFirst {
        let (window, mut offset_at) = (&pass.rulebook.forward().window, filled(0, offsets)?);
        (0..offsets).for_each(|offset| offset_at[pass.layout.place(window, offset)] = offset);
        return write_rows(team, channels.groups * channels.output, output, |row, sums| {
            let first = offset_at[row / channels.input] * matrix_len + row % channels.input;
            sums.fill(0.0);
            for share in view::<f32>(&partial).chunks_exact(offsets * matrix_len) {
                sums.iter_mut()
                    .zip(share[first..].iter().step_by(padded))
                    .for_each(|(sum, term)| *sum += term);
            }
        });
    }
    write_rows(team, channels.input, output, |row, sums| {
        let (channel, offset) = (row / offsets, row % offsets);
        sums.fill(0.0);
        for share in view::<f32>(&partial).chunks_exact(offsets * matrix_len) {
            add_to(sums, &share[offset * matrix_len + channel * padded..]);
        }
    })
}

/// One tensor's rows of a batch.
///
/// Kernels read a little of every row, many times over. Rows a power of two apart would share a few cache
/// sets, so they are copied an odd number of lines apart.
struct Side<'a> {
    tensor: &'a Tensor,
    rows: [u32; BATCH_PAIRS],
    pitch: usize,
    copies: Aligned,
}

impl<'a> Side<'a> {
    /// Room for `capacity` rows, and for a tile to read `slack` values past the last.
    fn new(tensor: &'a Tensor, capacity: usize, slack: usize) -> Result<Self> {
        let pitch = (tensor.columns().div_ceil(LINE_FLOATS) | 1) * LINE_FLOATS;
        Ok(Self { tensor, rows: [0; BATCH_PAIRS], pitch, copies: Aligned::new(capacity * pitch + slack)? })
    }

    /// The copies of the first `len` rows, and their pitch.
    fn load(&mut self, len: usize) -> (&[f32], usize) {
        let copies = self.copies.values();
        load_rows(self.tensor, &self.rows[..len], self.pitch, copies);
        (copies, self.pitch)
    }
}

/// Pairs of one offset, collected until there are enough to keep a tile of sums in registers for long.
struct Batch<'a> {
    solver: Solver,
    channels: Channels,
    padded: usize,
    len: usize,
    capacity: usize,
    upstream: Side<'a>,
    input: Side<'a>,
    depthwise_sums: Vec<f32>,
}

impl<'a> Batch<'a> {
    fn new(pass: &WeightGradient<'a>, solver: Solver, padded: usize) -> Result<Self> {
        let (channels, widest) = (pass.problem.channels, pass.input.columns().max(pass.upstream.columns()));
        let capacity = (BATCH_VALUES / widest).clamp(1, BATCH_PAIRS);
        let [tile_rows, tile_columns] = pass.plan.tiling.register.map(|extent| extent as usize);
        let upstream = Side::new(pass.upstream, capacity, tile_rows)?;
        let input = Side::new(pass.input, capacity, tile_columns)?;
        let depthwise_sums = filled(0.0, channels.groups)?;
        Ok(Self { solver, channels, padded, len: 0, capacity, upstream, input, depthwise_sums })
    }

    #[inline]
    fn push(&mut self, target: u32, source: u32, sums: &mut [f32]) {
        (self.upstream.rows[self.len], self.input.rows[self.len]) = (target, source);
        self.len += 1;
        if self.len == self.capacity {
            self.flush(sums);
        }
    }

    /// Adds the pairs' products to `sums`, and forgets the pairs.
    fn flush(&mut self, sums: &mut [f32]) {
        let (depth, channels, padded) = (std::mem::take(&mut self.len), self.channels, self.padded);
        let (upstream, upstream_stride) = self.upstream.load(depth);
        let (input, feature_stride) = self.input.load(depth);
        match self.solver {
            _ if depth == 0 => {}
            Solver::Gemm(_, kernel) => {
                for (group, sums) in sums.chunks_exact_mut(channels.output * padded).enumerate() {
                    for column in (0..padded).step_by(kernel.columns) {
                        let product = OuterProduct {
                            depth,
                            upstream: upstream[group * channels.output..].as_ptr(),
                            upstream_stride,
                            channels: channels.output,
                            features: input[group * channels.input + column..].as_ptr(),
                            feature_stride,
                            sums: sums[column..].as_mut_ptr(),
                            sum_stride: padded,
                        };
                        // SAFETY: the solver is supported, both sides have a tile of slack, and the sums are
                        // padded to whole tiles.
                        unsafe { (kernel.outer_product)(product) };
                    }
                }
            }
            Solver::Depthwise(set) => {
                self.depthwise_sums.fill(0.0);
                for (upstream, input) in
                    upstream.chunks(upstream_stride).zip(input.chunks(feature_stride)).take(depth)
                {
                    // SAFETY: the solver is supported.
                    unsafe { (set.add_products)(&mut self.depthwise_sums, upstream, input) };
                }
                add_to(sums, &self.depthwise_sums);
            }
        }
    }
}
