//! Layer norm in one launch, and its gradient in two.

use sparsefold_core::{
    Call, DType, PostOp, Result, Role, Tensor,
    ops::{
        Tensors,
        layer_norm::{LayerNorm, LayerNormGradient},
    },
};

use super::{Enqueue, row_tile::RowTile};
use crate::{
    Backend, Program, Source,
    constants::{STRIP, THREADS},
    program::chain::Chain,
    queue::{Queue, argument::Rows},
};

fn program(
    norm: &LayerNorm,
    tile: RowTile,
    dtype: DType,
    [weight, bias]: [Option<&Tensor>; 2],
    chain: &Chain<'_>,
) -> Program {
    chain
        .define(tile.program(Source::shared("layer_norm"), dtype))
        .define("CENTRED", norm.centred)
        .define_type("PARAMETER_TYPE", weight.or(bias).map_or(DType::F32, Tensor::dtype))
        .define("HAS_WEIGHT", weight.is_some())
        .define("HAS_BIAS", bias.is_some())
}

pub(super) fn samples() -> Result<Vec<Program>> {
    let (norm, parameter) = (LayerNorm { epsilon: 0.0, centred: true }, Tensor::meta(DType::F32, &[])?);
    let chain = Chain::new(&[PostOp::Silu], DType::F16)?;
    let sample = |tile| program(&norm, tile, DType::F16, [Some(&parameter); 2], &chain);
    let gradient = |channels| {
        sample(RowTile::for_gradients(channels, THREADS as usize)).define_type("UPSTREAM_TYPE", DType::F16)
    };
    Ok(vec![sample(RowTile::for_one_matrix(1024, THREADS as usize)), gradient(96), gradient(10_001)])
}

impl Enqueue for LayerNorm {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input], output) = (call.inputs.required(), &*outputs.result());
        let [weight, bias] = queue.aligned_affine(&call.inputs, 1)?;
        let input = queue.aligned(input)?;
        let (tile, chain) = (
            RowTile::for_one_matrix(input.columns(), queue.threads()),
            queue.aligned_chain(call.inputs.chain, output.dtype())?,
        );
        let affine @ [weight, bias] = [weight.as_deref(), bias.as_deref()];
        #[rustfmt::skip]
        return queue.launch(&program(self, tile, input.dtype(), affine, &chain), "layer_norm", tile.batches(input.rows()), &[
            &*input, &Rows::of_matrix(&input, call.inputs.sites), &weight, &bias, &self.epsilon, &chain, output,
        ]);
    }
}

impl Enqueue for LayerNormGradient {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        const GROUPS_PER_UNIT: usize = 4;
        /// A longer sum in `f32` would lose digits.
        const MOST_BATCHES: usize = 128;
        let ([input, upstream], Self(norm)) = (call.inputs.required(), self);
        let [weight, bias] = queue.aligned_affine(&call.inputs, 2)?;
        let (input, upstream) = (queue.aligned(input)?, queue.aligned(upstream)?);
        let (tile, chain) = (
            RowTile::for_gradients(input.columns(), queue.threads()),
            queue.aligned_chain(call.inputs.chain, input.dtype())?,
        );
        let affine @ [weight, bias] = [weight.as_deref(), bias.as_deref()];
        let program =
            program(norm, tile, input.dtype(), affine, &chain).define_type("UPSTREAM_TYPE", upstream.dtype());

        let (rows, planned_rows) = queue.summed_rows(&input, call.inputs.sites)?;
        let batches = tile.batches(planned_rows);
        let groups = (GROUPS_PER_UNIT * queue.target().compute_units as usize)
            .max(batches / MOST_BATCHES)
            .min(batches);
        let allocate = |_| call.context.allocate(Role::Workspace, DType::F32, &[groups, 2, input.columns()]);
        let partials = weight.or(bias).map(allocate).transpose()?;
        partials.iter().filter(|_| !tile.is_kept).try_for_each(|partials| queue.clear(partials))?;
        let [of_input, of_weight, of_bias] = outputs.slots().map(|output| output.map(|output| &*output));
        #[rustfmt::skip]
        queue.launch(&program, "layer_norm_gradient", groups, &[
            &*input, &rows, &weight, &bias, &norm.epsilon, &*upstream, &partials.as_ref(), &chain, &of_input,
        ])?;
        partials.map_or(Ok(()), |partials| {
            let strips = partials.columns().div_ceil(STRIP as usize);
            queue.launch(&program, "sum_partials", strips, &[&partials, &groups, &of_weight, &of_bias])
        })
    }
}
