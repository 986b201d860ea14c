//! Group norm and its gradient, in the launches that `group_norm.c` describes.

use sparsefold_core::{
    Call, DType, PostOp, Result, Role, Sites, Tensor,
    ops::{
        Tensors,
        group_norm::{GroupNorm, GroupNormGradient},
    },
};

use super::{Enqueue, global_pool::parts_of_each};
use crate::{
    Backend, Program, Source,
    constants::STRIP,
    program::{chain::Chain, vector_width},
    queue::{
        Queue,
        argument::{Rows, elements},
    },
};

fn program(dtype: DType, parameters: DType, width: usize, chain: &Chain<'_>) -> Program {
    chain
        .define(Program::typed(Source::shared("group_norm"), dtype))
        .define_type("PARAMETER_TYPE", parameters)
        .define_size("WIDTH", width)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok(vec![program(DType::F16, DType::F32, 4, &Chain::new(&[PostOp::Silu], DType::F16)?)])
}

impl<B: Backend> Queue<'_, B> {
    /// The mean and the inverse deviation of each sample and group.
    fn group_statistics(
        &self,
        norm: &GroupNorm,
        program: &Program,
        input: &Tensor,
        sites: &Sites,
    ) -> Result<Tensor> {
        let (rows, channels, samples) = (input.rows(), input.columns(), sites.grid().batch() as usize);
        let (size, parts) = (channels / norm.groups, parts_of_each(rows, samples));
        let partials = self.context.allocate(Role::Workspace, DType::F32, &[samples, parts, channels, 3])?;
        let statistics = self.context.allocate(Role::Workspace, DType::F32, &[samples, norm.groups, 2])?;
        let (keys, strips) = (self.sample_keys(sites)?, samples * parts * channels.div_ceil(STRIP as usize));
        self.launch(
            program,
            "measure_parts",
            strips,
            &[input, &rows, &channels, &keys.0, &parts, &partials],
        )?;
        self.launch(
            program,
            "conclude_groups",
            samples * norm.groups,
            &[&partials, &channels, &size, &parts, &norm.epsilon, &statistics],
        )?;
        Ok(statistics)
    }
}

impl Enqueue for GroupNorm {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input], sites, output) = (call.inputs.required(), call.inputs.sites[0], &*outputs.result());
        let ([weight, bias], input) = (queue.aligned_affine(&call.inputs, 1)?, queue.aligned(input)?);
        let (weight, bias, chain) =
            (weight.as_deref(), bias.as_deref(), queue.aligned_chain(call.inputs.chain, output.dtype())?);
        let (channels, coords, width) = (input.columns(), sites.coords(), vector_width(input.columns()));
        let program =
            program(input.dtype(), weight.or(bias).map_or(DType::F32, Tensor::dtype), width, &chain);
        let statistics = queue.group_statistics(self, &program, &input, sites)?;
        #[rustfmt::skip]
        return queue.for_each(&program, "normalize_groups", output.len() / width, &[
            &*input, &Rows::of(sites), &channels, &(channels / self.groups), coords, &coords.columns(),
            &sites.grid().batch(), &statistics, &weight, &bias, &chain, output,
        ]);
    }
}

impl Enqueue for GroupNormGradient {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input, upstream], sites, Self(norm)) = (call.inputs.required(), call.inputs.sites[0], self);
        let ([weight, bias], input, upstream) =
            (queue.aligned_affine(&call.inputs, 2)?, queue.aligned(input)?, queue.aligned(upstream)?);
        let (weight, parameters) =
            (weight.as_deref(), weight.as_deref().or(bias.as_deref()).map(Tensor::dtype));
        let (rows, channels, samples) = (input.rows(), input.columns(), sites.grid().batch() as usize);
        let (size, parts, width) =
            (channels / norm.groups, parts_of_each(rows, samples), vector_width(channels));
        let program =
            program(input.dtype(), parameters.unwrap_or(DType::F32), width, &Chain::new(&[], input.dtype())?);
        let (statistics, keys) =
            (queue.group_statistics(norm, &program, &input, sites)?, &queue.sample_keys(sites)?.0);
        let sums = call.context.allocate(Role::Workspace, DType::F32, &[samples + 1, parts, channels, 2])?;
        let means = call.context.allocate(Role::Workspace, DType::F32, statistics.shape())?;
        let ([of_input, of_weight, of_bias], coords) =
            (outputs.slots().map(|output| output.map(|output| &*output)), sites.coords());
        #[rustfmt::skip]
        queue.launch(&program, "sum_gradients", (samples + 1) * parts * channels.div_ceil(STRIP as usize), &[
            &*input, &*upstream, &rows, &channels, &size, keys, &parts, &samples, &statistics, &sums,
        ])?;
        #[rustfmt::skip]
        queue.launch(&program, "conclude_gradients", samples * norm.groups + parameters.map_or(0, |_| channels), &[
            &sums, &rows, &channels, &size, keys, &parts, &samples, &weight, &means, &of_weight, &of_bias,
        ])?;
        #[rustfmt::skip]
        return queue.for_each(&program, "group_norm_gradient", input.len() / width, &[
            &*input, &*upstream, &elements(&input), &channels, &size, coords, &coords.columns(), &samples, &statistics,
            &means, &weight, &of_input,
        ]);
    }
}
