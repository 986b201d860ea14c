//! The portable solvers, which multiply tiles with plain `f32` or integer arithmetic.

use sparsefold_core::{DType, Pass, Problem, Tiling};

use crate::{Solver, Source, Target, TiledKernel};

/// A tiling within 32 KiB of shared memory, whose block is halved until its threads fit the target's work-groups.
fn fitted(target: &Target, mut block: [u32; 2], register: [u32; 2], depth: u32) -> Tiling {
    while Tiling::new(block, register, depth, 2).register_tiles() > target.group_size {
        block[usize::from(block[1] >= block[0])] /= 2;
    }
    Tiling::new(block, register, if block[0] + block[1] > 192 { depth.min(8) } else { depth }, 2)
}

/// The forward pass and the input gradient.
#[derive(Debug)]
pub(super) struct ImplicitGemm;

impl Solver for ImplicitGemm {
    fn name(&self) -> &'static str {
        "implicit_gemm_fma"
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        if problem.pass == Pass::WeightGradient {
            return Vec::new();
        }
        let (inputs, outputs) = (problem.channels.input, problem.channels.output);
        let packed = if problem.dtype == DType::I8 { 4 } else { 1 };
        // The deepest step that needs no more padding than the shallowest.
        let depth = 1 << inputs.div_ceil(packed).next_multiple_of(4).trailing_zeros().min(4);
        let tiling = |block, register, depth| fitted(target, block, register, depth);
        let mut tilings = match outputs {
            ..=16 => vec![tiling([128, 16], [4, 4], depth)],
            17..=32 | 65..=96 => vec![tiling([128, 32], [8, 4], depth), tiling([64, 32], [4, 4], depth)],
            33..=64 | 129..=192 => vec![tiling([128, 64], [8, 8], depth), tiling([64, 64], [4, 4], depth)],
            _ => vec![
                tiling([128, 128], [8, 8], depth),
                tiling([64, 128], [8, 8], depth),
                tiling([64, 64], [4, 4], depth),
            ],
        };
        tilings.dedup();
        tilings.iter_mut().for_each(|tiling| tiling.depth *= packed as u32);
        if problem.rows < 256 * target.compute_units as usize {
            tilings.reverse();
        }
        tilings
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        TiledKernel::new(
            Source::shared("implicit_gemm_fma"),
            problem,
            tiling,
            tiling.depth as usize,
            tiling.register_tiles(),
        )
    }
}

/// The weight gradient.
#[derive(Debug)]
pub(super) struct PairGemm;

impl Solver for PairGemm {
    fn name(&self) -> &'static str {
        "pair_gemm_fma"
    }

    fn tilings(&self, target: &Target, problem: &Problem) -> Vec<Tiling> {
        let fit = |channels: usize| match channels {
            ..=32 | 65..=96 => (32, 4),
            33..=64 | 129..=192 => (64, 4),
            _ => (128, 8),
        };
        if problem.pass != Pass::WeightGradient {
            return Vec::new();
        }
        let channels = [problem.channels.output, problem.channels.input];
        let [(rows, m), (columns, n)] = channels.map(fit);
        let narrow = channels.map(|channels| if channels <= 16 { 16 } else { 32 });
        let is_narrow = [rows, columns] == [32, 32] && narrow != [32, 32];
        let narrow = is_narrow.then(|| fitted(target, narrow, [m, n], 8));
        narrow.into_iter().chain([fitted(target, [rows, columns], [m, n], 16)]).collect()
    }

    fn kernel(&self, _: &Target, problem: &Problem, tiling: Tiling) -> TiledKernel {
        let threads = tiling.register_tiles();
        let resident_groups = if tiling.register == [4, 4] { 1024 / threads } else { 2 };
        TiledKernel {
            resident_groups,
            ..TiledKernel::new(Source::shared("pair_gemm_fma"), problem, tiling, 4, threads)
        }
    }
}
