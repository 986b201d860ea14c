//! A convolution's three passes. The forward pass and the input gradient are one product over different maps and weights.

pub(crate) mod blas;
mod layout;
mod weight_gradient;
pub(crate) mod workspace;

use sparsefold_core::{
    Call, DType, Forward, InputGradient, Plan, PostOp, Problem, Result, Role, Tensor, WeightGradient,
    WeightLayout,
    ops::{
        Tensors,
        convolution::{Convolve, ConvolveInputGradient, ConvolveWeightGradient},
    },
};

use self::layout::Strides;
use super::Enqueue;
use crate::{
    Backend, Program, Source, TiledKernel,
    geometry::index::Links,
    geometry::map::Tiles,
    program::chain::Chain,
    queue::argument::{Rows, elements},
    queue::{Operand, Queue},
    solvers,
};

/// The solvers' own programs are not among these.
pub(super) fn samples() -> Result<Vec<Program>> {
    let names = ["operands", "duplicates"];
    let typed =
        DType::FLOATS.iter().flat_map(|&dtype| names.map(|name| Program::typed(Source::shared(name), dtype)));
    let summing =
        [(DType::F32, 4), (DType::F16, 1)].map(|(dtype, width)| weight_gradient::summing(dtype, width));
    Ok(typed.chain(summing).chain([blas::program(&Chain::usual(DType::F16))]).collect())
}

impl Enqueue for Convolve {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let (given, output) = (Forward::of(call, self.layout), outputs.result());
        let arrange = || {
            let Forward { problem, rulebook, weight, .. } = given;
            let strides = Strides::new(self.layout, &rulebook.forward().window, problem.channels);
            queue.arrange_weight(&problem, weight, strides, problem.channels.input, false)
        };
        let arranged = (self.layout != WeightLayout::OutputsFirst).then(arrange).transpose()?;
        let pass = Forward {
            weight: arranged.as_ref().unwrap_or(given.weight),
            layout: WeightLayout::OutputsFirst,
            ..given
        };
        if pass.plan.is_blas() { blas::forward(queue, &pass, output) } else { queue.forward(&pass, output) }
    }
}

impl Enqueue for ConvolveInputGradient {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        queue.input_gradient(&InputGradient::of(call, self.0.layout), outputs.result())
    }
}

impl Enqueue for ConvolveWeightGradient {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        queue.weight_gradient(&WeightGradient::of(call, self.layer.layout), outputs.result())
    }
}

/// The features that a product reads: `plain`, or `merged` if the device finds that `links` has duplicates.
pub(crate) struct Features<'a> {
    plain: Operand<'a>,
    merged: Option<Tensor>,
    links: Links,
}

impl<'a> Features<'a> {
    fn new(plain: Operand<'a>) -> Self {
        Self { plain, merged: None, links: Links::default() }
    }
}

impl<B: Backend> Queue<'_, B> {
    fn forward(&self, pass: &Forward<'_>, output: &Tensor) -> Result<()> {
        let Forward { problem, plan, rulebook, input, weight, compressed, chain, .. } = pass;
        let mut kernel = self.kernel_for(problem, plan)?;
        let tiles = self.tiles_for(rulebook.forward(), problem, plan)?;
        let (channels, padded) = (problem.channels.input, kernel.channels.input);
        let input = Features::new(self.padded(input, channels, padded)?);
        let weight = match compressed {
            Some(compressed) if kernel.reads_compressed => Operand::Given(compressed),
            _ => self.padded(weight, channels, padded)?,
        };
        let chain = self.epilogue(chain, problem.dtype, output.dtype())?;
        kernel.program = chain.define(kernel.program);
        self.multiply(&kernel, plan, &tiles, &input, &weight, &chain, output)
    }

    fn input_gradient(&self, pass: &InputGradient<'_>, output: &Tensor) -> Result<()> {
        let InputGradient { problem, plan, rulebook, upstream, weight, layout, addend } = pass;
        let (map, mirrored) = rulebook.backward();
        let kernel = self.kernel_for(problem, plan)?;
        let tiles = self.tiles_for(map, problem, plan)?;
        let (layer, offsets, padded) = (problem.channels.reversed(), problem.offsets, kernel.channels.input);
        let strides = Strides::new(*layout, &map.window, layer);
        let transposed = self.arrange_weight(problem, weight, strides, padded, mirrored)?;

        let duplicates = Program::typed(Source::shared("duplicates"), problem.dtype);
        let mut features =
            Features { plain: self.aligned(upstream)?, merged: None, links: self.links(&map.sources)? };
        if features.links.may_have_duplicates() {
            let merged = self.context.allocate(Role::Workspace, problem.dtype, upstream.shape())?;
            let (links, columns) = (&features.links, upstream.columns());
            self.for_each_sparingly(
                &duplicates,
                "merge_duplicates",
                merged.len(),
                &[*upstream, links, &columns, &Rows::of(&map.sources), &merged],
            )?;
            features.merged = Some(merged);
        }

        let wider =
            (padded != layer.output).then(|| self.pad(&features, layer.output, padded)).transpose()?;
        let wider = wider.map(|copy| Features::new(Operand::Copied(copy)));
        let read = wider.as_ref().unwrap_or(&features);
        let chain = addend.map(PostOp::Residual);
        let chain = self.epilogue(chain.as_slice(), problem.dtype, problem.dtype)?;
        self.multiply(&kernel, plan, &tiles, read, &transposed, &chain, output)?;

        let links = self.links(&map.targets)?;
        if links.may_have_duplicates() {
            let (centre, order) = (map.centre.unwrap_or(offsets), tiles.order.as_ref());
            #[rustfmt::skip]
            self.for_each_sparingly(&duplicates, "redo_duplicates", output.len(), &[
                *upstream, &features.merged.as_ref(), &links, &transposed, &layer.groups, &layer.output, &offsets, &layer.input,
                &centre, &padded, &tiles.sources, &order, &tiles.masks, &Rows::of(&map.targets), &tiles.pitch, addend,
                output,
            ])?;
        }
        Ok(())
    }

    pub(crate) fn kernel_for(&self, problem: &Problem, plan: &Plan) -> Result<TiledKernel> {
        solvers::kernel(self.target(), problem, plan)
    }

    /// The tensor, aligned, and with each run of `channels` elements widened to `padded` by zeros.
    pub(crate) fn padded<'t>(
        &self,
        tensor: &'t Tensor,
        channels: usize,
        padded: usize,
    ) -> Result<Operand<'t>> {
        if channels == padded {
            return self.aligned(tensor);
        }
        self.pad(&Features::new(Operand::Given(tensor)), channels, padded).map(Operand::Copied)
    }

    fn pad(&self, features: &Features<'_>, channels: usize, padded: usize) -> Result<Tensor> {
        let Features { plain, merged, links } = features;
        let copy =
            self.context.allocate(Role::Workspace, plain.dtype(), &[plain.len() / channels, padded])?;
        let program = Program::typed(Source::shared("operands"), plain.dtype());
        let chunk = 16 / plain.dtype().size();
        let in_chunks = B::is_aligned(plain.buffer().address())
            && [channels, padded].iter().all(|size| size.is_multiple_of(chunk));
        let (name, unit, items) =
            if in_chunks { ("pad_chunks", chunk, copy.len() / chunk) } else { ("pad", 1, copy.len() / 4) };
        #[rustfmt::skip]
        self.for_each(&program, name, items, &[
            &**plain, &merged.as_ref(), links, &(channels / unit), &(padded / unit), &(elements(&copy) / unit as u64), &copy,
        ])?;
        Ok(copy)
    }

    #[expect(clippy::too_many_arguments, reason = "they are the kernel's")]
    fn multiply(
        &self,
        kernel: &TiledKernel,
        plan: &Plan,
        tiles: &Tiles,
        features: &Features<'_>,
        weight: &Tensor,
        chain: &Chain<'_>,
        output: &Tensor,
    ) -> Result<()> {
        let Features { plain, merged, links } = features;
        let Tiles { sources, order, masks, pitch } = tiles;
        let rows = output.rows();
        #[rustfmt::skip]
        return self.launch_tiled(kernel, "convolve", rows.div_ceil(plan.tiling.block[0] as usize), &[
            &**plain, &merged.as_ref(), links, weight, sources, &order.as_ref(), masks, &rows, pitch, chain, output,
        ]);
    }
}
