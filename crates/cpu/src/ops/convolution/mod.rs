//! A convolution's three passes.

mod masks;
mod plans;
mod weight_gradient;
mod weights;
mod words;
mod workspace;

use masks::{Masks, Slices};
use plans::Solver;
pub use plans::{footprint, plans, revision};
use sparsefold_core::{
    Call, Channels, DType, ExecutionContext, Forward, InputGradient, Plan, PostOp, Problem, Result, Tensor,
    WeightGradient, WeightLayout,
    ops::{
        Tensors,
        convolution::{Convolve, ConvolveInputGradient, ConvolveWeightGradient},
    },
};
use weight_gradient::weight_gradient;
use weights::{Panels, Storage, Weights};
use words::Side;
pub use workspace::workspace;

use super::Compute;
use crate::{
    blocks::{Strips, write_blocks},
    chain::Chain,
    floats::Widened,
    kernels::{InstructionSet, Kernel, Product},
    memory::view,
    pairs::Pairs,
    threads::Team,
};

impl Compute for Convolve {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let Forward { problem, plan, rulebook, input, weight, layout, chain, .. } =
            Forward::of(call, self.layout);
        let storage = Storage { layout, window: &rulebook.forward().window };
        let chain = Chain::new(chain)?;
        let converts = problem.dtype == DType::I8 && outputs.result().dtype() != DType::I32;
        let chain = &if converts { chain.of_integers() } else { chain };
        let pairs = &*Pairs::of(team, rulebook.forward())?;
        Gather { problem, plan, pairs, mirrored: false, input, weight, storage, chain }.run(
            call.context,
            team,
            outputs.result(),
        )
    }
}

impl Compute for ConvolveInputGradient {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let InputGradient { problem, plan, rulebook, upstream: input, weight, layout, addend } =
            InputGradient::of(call, self.0.layout);
        let storage = Storage { layout, window: &rulebook.forward().window };
        let (pairs, mirrored) = Pairs::transposed(team, rulebook)?;
        let steps = addend.map(PostOp::Residual);
        let chain = &Chain::new(steps.as_slice())?;
        Gather { problem, plan, pairs: &pairs, mirrored, input, weight, storage, chain }.run(
            call.context,
            team,
            outputs.result(),
        )
    }
}

impl Compute for ConvolveWeightGradient {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        weight_gradient(call.context, team, &WeightGradient::of(call, self.layer.layout), outputs.result())
    }
}

/// `output[target] = chain(sum over pairs of input[source] * weight[offset])`, in either direction.
struct Gather<'a> {
    problem: Problem,
    plan: Plan,
    pairs: &'a Pairs,
    mirrored: bool,
    input: &'a Tensor,
    weight: &'a Tensor,
    storage: Storage<'a>,
    chain: &'a Chain<'a>,
}

impl Gather<'_> {
    fn run(&self, context: &ExecutionContext, team: &Team, output: &mut Tensor) -> Result<()> {
        let Self { problem, pairs, mirrored, chain, .. } = *self;
        let channels = problem.channels;
        if let Some((kernel, packing)) = plans::packed_solver(&problem, self.plan) {
            let pack =
                |tensor: &Tensor, side| words::pack(context, team, tensor, channels.input, packing, side);
            let weight = pack(&self.storage.rearranged(context, &problem, self.weight)?, Side::Weight)?;
            let (input, storage) = (
                pack(self.input, Side::Features)?,
                Storage { layout: WeightLayout::OutputsFirst, ..self.storage },
            );
            let in_words = Problem { channels: Channels { input: weight.columns(), ..channels }, ..problem };
            let weights = Weights::new(context, team, &in_words, &weight, storage, mirrored)?;
            let panels =
                weights.pack_panels(context, team, Slices::whole(weight.columns()), kernel.columns)?;
            let factors = Factors { input: view(&input), slices: Slices::whole(input.columns()), panels };
            // SAFETY: the solver is supported, and the panels are its own.
            return self.multiply(team, &factors, self.width(), output, |product, _| unsafe {
                (kernel.product)(product)
            });
        }
        match Solver::of(&problem, self.plan)? {
            Solver::Gemm(set, kernel) => self.run_floats(context, team, set, kernel, output),
            Solver::Depthwise(set) => {
                let packed = Weights::new(context, team, &problem, self.weight, self.storage, mirrored)?
                    .pack_depthwise(context)?;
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

    /// The columns of the plan's strips.
    fn width(&self) -> usize {
        self.plan.tiling.block[1] as usize
    }

    /// Skips the features' zeros where that pays. The sums are sliced alike either way, and have the same bits.
    fn run_floats(
        &self,
        context: &ExecutionContext,
        team: &Team,
        set: &InstructionSet,
        kernel: &Kernel,
        output: &mut Tensor,
    ) -> Result<()> {
        let (channels, input) = (self.problem.channels, Widened::new(context, team, self.input)?);
        let weights = Weights::new(context, team, &self.problem, self.weight, self.storage, self.mirrored)?;
        let (input, mut slices) = (input.values(), Slices::whole(channels.input));
        if let Some((set, masked)) = set.masked().and_then(|set| Some((set, set.kernel(channels)?))) {
            slices = Slices::masked(channels.input);
            if set.pays(masked, channels, masks::density(input)) {
                let panels = weights.pack_panels(context, team, slices, masked.columns)?;
                // Zero times an infinite weight is not zero.
                if panels.is_finite {
                    let masks = Masks::new(context, team, set, input, channels.groups, slices)?;
                    let factors = Factors { input, slices, panels };
                    return self.multiply(team, &factors, masked.columns, output, |product, slice| {
                        // SAFETY: the set is supported, the panels are the kernel's, and the masks the slice's.
                        unsafe { (masked.product)(product, masks.of(slice)) }
                    });
                }
            }
        }
        let panels = weights.pack_panels(context, team, slices, kernel.columns)?;
        let factors = Factors { input, slices, panels };
        // SAFETY: the solver is supported, and the panels are its own.
        self.multiply(team, &factors, self.width(), output, |product, _| unsafe { (kernel.product)(product) })
    }

    /// Gives `run` the product of each block, strip of `width` columns and slice, with the slice's number in a row.
    ///
    /// The product's pointers are as its fields describe, if the width is a whole number of panels.
    fn multiply(
        &self,
        team: &Team,
        factors: &Factors<'_>,
        width: usize,
        output: &mut Tensor,
        run: impl Fn(Product<'_>, usize) + Sync,
    ) -> Result<()> {
        let (Channels { groups, output: columns, .. }, Factors { input, slices, panels }) =
            (self.problem.channels, factors);
        let strips = Strips { groups, columns, width };
        write_blocks(team, self.pairs, strips, self.chain, output, |block, strip, sums| {
            for (slice, steps) in slices.iter().enumerate() {
                let (weights, [offset_stride, panel_stride]) =
                    panels.at(strip.group, slice, strip.columns.start);
                let product = Product {
                    block,
                    features: input.as_ptr().wrapping_add(strip.group * slices.depth + steps.start),
                    feature_stride: groups * slices.depth,
                    depth: steps.len(),
                    weights: weights.as_ptr(),
                    offset_stride,
                    panel_stride,
                    panels: strip.columns.len().div_ceil(panels.columns),
                    sums: sums.as_mut_ptr(),
                    sum_stride: width,
                };
                run(product, strip.group * slices.count() + slice);
            }
        })
    }
}

/// Both operands of a product, in words.
struct Factors<'a> {
    input: &'a [f32],
    slices: Slices,
    panels: Panels,
}
