//! Group norm, in the three launches that `group_norm.c` describes.

use sparsefold_core::{
    Call, DType, PostOp, Result, Role, Tensor,
    ops::{Tensors, group_norm::GroupNorm},
};

use super::{Enqueue, global_pool::parts_of_each};
use crate::{
    Backend, Program, Source,
    constants::STRIP,
    program::{chain::Chain, vector_width},
    queue::{Queue, argument::Rows},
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
        let (rows, channels, samples) = (input.rows(), input.columns(), sites.grid().batch() as usize);
        let (size, parts, width) =
            (channels / self.groups, parts_of_each(rows, samples), vector_width(channels));
        let program =
            program(input.dtype(), weight.or(bias).map_or(DType::F32, Tensor::dtype), width, &chain);

        let partials = call.context.allocate(Role::Workspace, DType::F32, &[samples, parts, channels, 3])?;
        let statistics = call.context.allocate(Role::Workspace, DType::F32, &[samples, self.groups, 2])?;
        let (keys, coords) = (queue.sample_keys(sites)?, sites.coords());
        let strips = samples * parts * channels.div_ceil(STRIP as usize);
        queue.launch(
            &program,
            "measure_parts",
            strips,
            &[&*input, &rows, &channels, &keys.0, &parts, &partials],
        )?;
        queue.launch(
            &program,
            "conclude_groups",
            samples * self.groups,
            &[&partials, &channels, &size, &parts, &self.epsilon, &statistics],
        )?;
        #[rustfmt::skip]
    return queue.for_each(&program, "normalize_groups", output.len() / width, &[
        &*input, &Rows::of(sites), &channels, &size, coords, &coords.columns(), &samples, &statistics, &weight, &bias, &chain, output,
    ]);
    }
}
