//! The launches of a forward pass.

use sparsefold_core::{DType, Error, Forward, Gemm, PostOp, Result, Role, Tensor, invalid, require};
use sparsefold_tune::Algorithm;

use super::{
    Library, MOST_WORKSPACE, Operands,
    bands::{BLOCK, Band, Budget},
    gathered_product,
};
use crate::{Backend, Program, Source, geometry::map::Pairs, program::chain::Chain, queue::Queue};

/// A copy on the host of the `starts` of a map's [`Pairs`].
struct Starts(Vec<u32>);

struct Products<'a, B: Backend> {
    backend: &'a B,
    library: &'a Library,
    queue: &'a Queue<'a, B>,
    pass: &'a Forward<'a>,
}

pub(crate) fn program(chain: &Chain<'_>) -> Program {
    chain.define(Program::typed(Source::shared("gather_scatter"), DType::F32))
}

pub(crate) fn forward<B: Backend>(queue: &Queue<'_, B>, pass: &Forward<'_>, output: &Tensor) -> Result<()> {
    let (Forward { problem, plan, rulebook, chain, .. }, gpu) = (*pass, queue.gpu);
    require!(!queue.context.is_capturing(), "the plan {plan} cannot run during graph capture; pick another");
    let library = gpu.library.get(&gpu.backend).ok_or_else(|| invalid!("{plan} has no library"))?;
    let (input, weight) = (&*queue.aligned(pass.input)?, &*queue.aligned(pass.weight)?);
    let products =
        Products { backend: &*gpu.backend, library, queue, pass: &Forward { input, weight, ..*pass } };
    if !Gemm::is_whole_pass(rulebook, problem.dtype, chain) {
        return products.gathered(output);
    }
    let bias = chain.first().and_then(PostOp::tensor).map(|bias| queue.aligned(bias)).transpose()?;
    let gemm =
        Gemm { result: problem.dtype, bias: bias.is_some(), ..gathered_product(&problem, 1, output.rows()) };
    let bias = bias.as_deref();
    products.multiply(
        &gemm,
        Operands { features: (input, 0), weight: (weight, 0), results: (output, 0), bias, workspace: None },
    )
}

impl<B: Backend> Products<'_, B> {
    fn gathered(&self, output: &Tensor) -> Result<()> {
        let (Self { backend, queue, pass, .. }, context) = (self, self.queue.context);
        let map = pass.rulebook.forward();
        let lists = queue.pairs(map)?;
        let starts = map.derived.get_or_build(|| {
            let mut starts = vec![0; pass.problem.offsets * lists.stride + 1];
            let (address, bytes) = (lists.starts.buffer().address(), bytemuck::cast_slice_mut(&mut starts));
            // SAFETY: the stream is the device's, and the scan has a start for each block and a total.
            unsafe { backend.download(context.stream(), address, 0, bytes)? };
            Ok(Starts(starts))
        })?;
        let chain = queue.epilogue(pass.chain, pass.problem.dtype, output.dtype())?;
        let bands =
            Budget::of(context.policy(), &pass.problem)?.bands(&starts.0, lists.stride, output.rows());
        bands.iter().try_for_each(|band| self.band(band, &lists, &chain, output))
    }

    fn band(&self, band: &Band, lists: &Pairs, chain: &Chain<'_>, output: &Tensor) -> Result<()> {
        let (queue, Forward { problem, input, weight, .. }) = (self.queue, self.pass);
        let (Band { blocks, batches }, Pairs { pairs, starts, stride }) = (band, lists);
        let (k, n, program) = (problem.channels.input, problem.channels.output, program(chain));
        let (first_row, chunks) = (blocks.start * BLOCK, k * problem.dtype.size() / 16);
        let rows = (blocks.end * BLOCK).min(output.rows()) - first_row;
        let gathered = queue.context.allocate(Role::Workspace, problem.dtype, &[band.slots(), k])?;
        let products = queue.context.allocate(Role::Workspace, DType::F32, &[band.slots(), n])?;
        let slots = queue.zeros(Role::Workspace, problem.offsets * rows)?;

        let mut first_slot = 0;
        for batch in batches {
            let (count, first_offset) = (batch.slots() * chunks, batch.offsets.start);
            #[rustfmt::skip]
            queue.for_each(&program, "gather_pairs", count, &[
                *input, &chunks, pairs, starts, stride, &blocks.start, &blocks.end, &first_row, &rows,
                &first_offset, &batch.height, &first_slot, &count, &slots, &gathered,
            ])?;
            let (features, results) = ((&gathered, first_slot * k), (&products, first_slot * n));
            self.multiply(
                &gathered_product(problem, batch.offsets.len(), batch.height),
                Operands {
                    features,
                    weight: (weight, first_offset * k),
                    results,
                    bias: None,
                    workspace: None,
                },
            )?;
            first_slot += batch.slots();
        }
        let count = rows * n / 4;
        #[rustfmt::skip]
        return queue.for_each(&program, "sum_products", count, &[
            &products, &slots, &problem.offsets, &first_row, &rows, &n, &count, chain, output,
        ]);
    }

    /// Runs a product with the best algorithm that is known, and with workspace for it.
    fn multiply(&self, gemm: &Gemm, operands: Operands<'_>) -> Result<()> {
        const TIMED_CALLS: u32 = 4;
        let (Library { blas, algorithms }, context) = (self.library, self.queue.context);
        let run = |algorithm: &Algorithm| {
            let words = algorithm.workspace.div_ceil(4);
            let workspace = (words > 0).then(|| self.queue.words(Role::Workspace, words)).transpose()?;
            let operands = Operands { workspace: workspace.as_ref(), ..operands };
            // SAFETY: the stream is the device's, and the callers sized the tensors for the product.
            unsafe { blas.multiply(context.stream(), gemm, algorithm, &operands) }
        };
        let time = |algorithm: &Algorithm| {
            let mut work = || (0..TIMED_CALLS).try_for_each(|_| run(algorithm));
            // SAFETY: the stream is the device's.
            Ok(unsafe { self.backend.time(context.stream(), &mut work) }? / TIMED_CALLS)
        };
        let offered = |gemm: &Gemm| blas.algorithms(gemm, MOST_WORKSPACE);
        match run(&algorithms.choose(context, gemm, &offered, &time)?) {
            // The bucket's algorithm need not suit every product in it.
            Err(refusal @ Error::Driver { .. }) => run(offered(gemm)?.first().ok_or(refusal)?),
            outcome => outcome,
        }
    }
}
