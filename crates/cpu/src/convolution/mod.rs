//! A convolution's three passes.

mod plans;
mod weight_gradient;
mod weights;
mod words;
mod workspace;

use plans::Solver;
pub use plans::{footprint, plans, revision};
use sparsefold_core::{
    Channels, DType, ExecutionContext, Forward, InputGradient, Plan, Problem, Result, Tensor,
};
pub use weight_gradient::weight_gradient;
use weights::Weights;
use words::Side;
pub use workspace::workspace;

use crate::{
    blocks::{Strips, write_blocks},
    chain::Chain,
    floats::Widened,
    kernels::Product,
    memory::view,
    pairs::Pairs,
    threads::Team,
};

pub fn forward(
    context: &ExecutionContext,
    team: &Team,
    pass: &Forward<'_>,
    output: &mut Tensor,
) -> Result<()> {
    let Forward { problem, plan, rulebook, input, weight, chain, .. } = *pass;
    let chain = &Chain::new(chain)?;
    let pairs = &*Pairs::of(team, rulebook.forward())?;
    Gather { problem, plan, pairs, mirrored: false, input, weight, chain }.run(context, team, output)
}

pub fn input_gradient(
    context: &ExecutionContext,
    team: &Team,
    pass: &InputGradient<'_>,
    output: &mut Tensor,
) -> Result<()> {
    let InputGradient { problem, plan, rulebook, upstream: input, weight } = *pass;
    let (pairs, mirrored) = Pairs::transposed(team, rulebook)?;
    let chain = &Chain::default();
    Gather { problem, plan, pairs: &pairs, mirrored, input, weight, chain }.run(context, team, output)
}

/// `output[target] = chain(sum over pairs of input[source] * weight[offset])`, in either direction.
struct Gather<'a> {
    problem: Problem,
    plan: Plan,
    pairs: &'a Pairs,
    mirrored: bool,
    input: &'a Tensor,
    weight: &'a Tensor,
    chain: &'a Chain<'a>,
}

impl Gather<'_> {
    fn run(&self, context: &ExecutionContext, team: &Team, output: &mut Tensor) -> Result<()> {
        let Self { problem, pairs, mirrored, chain, .. } = *self;
        let channels = problem.channels;
        if let Some((kernel, packing)) = plans::packed_solver(&problem, self.plan) {
            let pack = |tensor, side| words::pack(context, team, tensor, channels.input, packing, side);
            let (input, weight) = (pack(self.input, Side::Features)?, pack(self.weight, Side::Weight)?);
            let in_words = Problem { channels: Channels { input: weight.columns(), ..channels }, ..problem };
            let weights = Weights::new(context, team, &in_words, &weight, mirrored)?;
            let panels = weights.pack_panels(context, team, kernel.columns)?;
            return self.multiply(team, kernel.product, view(&input), input.columns(), &panels, output);
        }
        match Solver::of(&problem, self.plan)? {
            Solver::Gemm(kernel) => {
                let weights = Weights::new(context, team, &problem, self.weight, mirrored)?;
                let panels = weights.pack_panels(context, team, kernel.columns)?;
                let input = Widened::new(context, team, self.input)?;
                self.multiply(team, kernel.product, input.values(), channels.input, &panels, output)
            }
            Solver::Depthwise(set) => {
                let packed =
                    Weights::new(context, team, &problem, self.weight, mirrored)?.pack_depthwise(context)?;
                let input = Widened::new(context, team, self.input)?;
                let (input, stride) = (input.values(), channels.groups);
                let (packed, strips) = (view::<f32>(&packed), Strips::plain(stride));
                write_blocks(team, pairs, strips, chain, output, |block, strip, sums| {
                    for (offset, pairs) in block.lists() {
                        let weights = &packed[offset * stride..][strip.columns.clone()];
                        for pair in pairs {
                            let sums = &mut sums[pair.slot as usize * strips.width..][..weights.len()];
                            let features = &input[pair.source as usize * stride + strip.columns.start..];
                            // SAFETY: the solver is supported.
                            unsafe { (set.add_products)(sums, features, weights) };
                        }
                    }
                })
            }
        }
    }

    /// Runs a supported kernel's `product` on rows of `depth` words a group, and on the panels packed for it.
    fn multiply(
        &self,
        team: &Team,
        product: unsafe fn(Product<'_>),
        input: &[f32],
        depth: usize,
        panels: &Tensor,
        output: &mut Tensor,
    ) -> Result<()> {
        let Problem { channels, offsets, dtype, .. } = self.problem;
        let [width, columns] =
            [self.plan.tiling.block[1], self.plan.tiling.register[1]].map(|count| count as usize);
        let (per_matrix, panel_len) =
            (channels.output.div_ceil(columns), panels.shape()[3..].iter().product::<usize>());
        let (panels, strips) =
            (view::<f32>(panels), Strips { groups: channels.groups, columns: channels.output, width });
        let converts = dtype == DType::I8 && output.dtype() != DType::I32;
        write_blocks(team, self.pairs, strips, self.chain, output, |block, strip, sums| {
            let (first, count) = (strip.columns.start / columns, strip.columns.len().div_ceil(columns));
            for (offset, pairs) in block.lists() {
                let panel = (strip.group * offsets + offset) * per_matrix + first;
                let operands = Product {
                    pairs,
                    features: input[strip.group * depth..].as_ptr(),
                    feature_stride: channels.groups * depth,
                    depth,
                    weights: panels[panel * panel_len..][..count * panel_len].as_ptr(),
                    panels: count,
                    sums: sums.as_mut_ptr(),
                    sum_stride: width,
                };
                // SAFETY: the solver is supported, each source is a row of the input, each slot has sums, and
                // a strip's width is a whole number of panels.
                unsafe { product(operands) };
            }
            if converts {
                sums.iter_mut().for_each(|sum| *sum = sum.to_bits().cast_signed() as f32);
            }
        })
    }
}
