//! A convolution's three passes.

mod plans;
mod weight_gradient;
mod weights;
mod workspace;

use plans::Solver;
pub use plans::{footprint, plans, revision};
use sparsefold_core::{Epilogue, ExecutionContext, Forward, InputGradient, Plan, Problem, Result, Tensor};
pub use weight_gradient::weight_gradient;
use weights::Weights;
pub use workspace::workspace;

use crate::{
    blocks::{Strips, write_blocks},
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
    let Forward { problem, plan, rulebook, input, weight, epilogue } = *pass;
    let pairs = &*Pairs::of(team, rulebook.forward())?;
    Gather { problem, plan, pairs, mirrored: false, input, weight, epilogue }.run(context, team, output)
}

pub fn input_gradient(
    context: &ExecutionContext,
    team: &Team,
    pass: &InputGradient<'_>,
    output: &mut Tensor,
) -> Result<()> {
    let InputGradient { problem, plan, rulebook, upstream: input, weight } = *pass;
    let (pairs, mirrored) = Pairs::transposed(team, rulebook)?;
    let epilogue = Epilogue::default();
    Gather { problem, plan, pairs: &pairs, mirrored, input, weight, epilogue }.run(context, team, output)
}

/// `output[target] = epilogue(sum over pairs of input[source] * weight[offset])`, in either direction.
struct Gather<'a> {
    problem: Problem,
    plan: Plan,
    pairs: &'a Pairs,
    mirrored: bool,
    input: &'a Tensor,
    weight: &'a Tensor,
    epilogue: Epilogue<'a>,
}

impl Gather<'_> {
    fn run(&self, context: &ExecutionContext, team: &Team, output: &mut Tensor) -> Result<()> {
        let Self { problem: Problem { channels, offsets, .. }, pairs, epilogue, .. } = *self;
        let weights = Weights::new(context, team, &self.problem, self.weight, self.mirrored)?;
        let input = Widened::new(context, team, self.input)?;
        let (input, stride) = (input.values(), channels.groups * channels.input);
        match Solver::of(&self.problem, self.plan)? {
            Solver::Gemm(kernel) => {
                let packed = weights.pack_panels(context, team, kernel.columns)?;
                let (packed, panels) = (view::<f32>(&packed), channels.output.div_ceil(kernel.columns));
                let (width, panel_len) =
                    (self.plan.tiling.block[1] as usize, channels.input * kernel.columns);
                let strips = Strips { groups: channels.groups, columns: channels.output, width };
                write_blocks(team, pairs, strips, epilogue, output, |block, strip, sums| {
                    let first = strip.columns.start / kernel.columns;
                    let count = strip.columns.len().div_ceil(kernel.columns);
                    for (offset, pairs) in block.lists() {
                        let panel = (strip.group * offsets + offset) * panels + first;
                        let product = Product {
                            pairs,
                            features: input[strip.group * channels.input..].as_ptr(),
                            feature_stride: stride,
                            depth: channels.input,
                            weights: packed[panel * panel_len..][..count * panel_len].as_ptr(),
                            panels: count,
                            sums: sums.as_mut_ptr(),
                            sum_stride: width,
                        };
                        // SAFETY: the solver is supported, each source is a row of the input, each slot has
                        // sums, and a strip's width is a whole number of panels.
                        unsafe { (kernel.product)(product) };
                    }
                })
            }
            Solver::Depthwise(set) => {
                let packed = weights.pack_depthwise(context)?;
                let (packed, strips) = (view::<f32>(&packed), Strips::plain(stride));
                write_blocks(team, pairs, strips, epilogue, output, |block, strip, sums| {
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
}
