//! A chain on its own, and its gradient.

use sparsefold_core::{
    Call, DType, PostOp, Result, Tensor,
    ops::{
        Tensors,
        apply::{Apply, ApplyGradient},
    },
};

use super::Enqueue;
use crate::{
    Backend, Program, Source,
    program::{chain::Chain, type_code, vector_width},
    queue::{Queue, argument::elements},
};

/// The program that applies a chain to `input` values, `width` of them at a time.
fn program(input: DType, chain: &Chain<'_>, width: usize) -> Program {
    chain.define(
        Program::new(Source::shared("apply")).define("TYPE", type_code(input)).define_size("WIDTH", width),
    )
}

pub(super) fn samples() -> Result<Vec<Program>> {
    use PostOp::*;
    let curves = [Gelu, GeluTanh, Silu, Cast(DType::I8), Sigmoid, Elu(1.0), Tanh];
    Ok(vec![
        program(DType::F16, &Chain::new(&curves, DType::BF16)?, 4).define_type("UPSTREAM_TYPE", DType::F32),
    ])
}

/// A tensor's channels, and how many elements a thread takes at once.
fn layout(tensor: &Tensor) -> (u64, usize) {
    let channels = tensor.shape().last().copied().unwrap_or(1);
    (channels as u64, vector_width(channels))
}

impl Enqueue for Apply {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input], output) = (call.inputs.required(), &*outputs.result());
        let (input, chain) = (queue.aligned(input)?, queue.aligned_chain(call.inputs.chain, output.dtype())?);
        let (channels, width) = layout(output);
        let program = program(input.dtype(), &chain, width);
        queue.for_each(
            &program,
            "apply",
            output.len() / width,
            &[&*input, &elements(output), &channels, &chain, output],
        )
    }
}

impl Enqueue for ApplyGradient {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([input, upstream], output) = (call.inputs.required(), &*outputs.result());
        let (input, upstream) = (queue.aligned(input)?, queue.aligned(upstream)?);
        let (chain, (channels, width)) =
            (queue.aligned_chain(call.inputs.chain, output.dtype())?, layout(output));
        let program = program(input.dtype(), &chain, width).define_type("UPSTREAM_TYPE", upstream.dtype());
        queue.for_each(
            &program,
            "apply_gradient",
            output.len() / width,
            &[&*input, &*upstream, &elements(output), &channels, &chain, output],
        )
    }
}
