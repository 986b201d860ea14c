//! The forward pass and the input gradient of narrow layers, gathered straight into registers.

use sparsefold_core::{Pass, Problem, Tiling};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel, common};
use sparsefold_kernels_cuda as text;

use super::{Mma, tile_width};

static SOURCE: Source = Source {
    name: "register_gemm_mma",
    parts: &[
        common::ELEMENT_H,
        common::LINKS_H,
        common::CHAIN_H,
        common::CONVOLUTION_H,
        text::PTX,
        text::REGISTER_GEMM_MMA,
    ],
};

#[derive(Debug)]
pub(super) struct RegisterGemmMma(pub(super) Mma);

impl Solver for RegisterGemmMma {
    fn name(&self) -> &'static str {
        SOURCE.name
    }

    fn tilings(&self, _: &Target, problem: &Problem) -> Vec<Tiling> {
        let (inputs, outputs) = (problem.channels.input.next_multiple_of(16) as u32, problem.channels.output);
        let is_narrow = inputs <= 64 && outputs <= 64;
        if problem.pass == Pass::WeightGradient
            || problem.dtype.size() != 2
            || !self.0.takes(problem)
            || !is_narrow
        {
            return Vec::new();
        }
        let columns = tile_width(outputs, &[16, 32, 64]);
        let shapes = [(128, 32), (64, 32), (128, 64)].into_iter();
        let tilings = shapes.flat_map(|(rows, own_rows)| {
            [2, 1, 3, 4].map(|stages| Tiling::new([rows, columns], [own_rows, columns], inputs, stages))
        });
        // Sums and gathered rows must leave room for the rest.
        let registers =
            |tiling: &Tiling| tiling.register[0] * (2 * columns + tiling.stages * (inputs + 8)) / 64;
        tilings.filter(|tiling| registers(tiling) <= 140).collect()
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        TiledKernel::new(&SOURCE, problem, tiling, 16, 32 * tiling.register_tiles())
    }
}
