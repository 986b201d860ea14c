//! The solvers for NVIDIA's tensor cores.

mod full_float_wgmma;
mod implicit_gemm;
mod implicit_gemm_mma;
mod implicit_gemm_wgmma;
mod pair_gemm_mma;
mod pair_gemm_wgmma;
mod persistent_wgmma;
mod two_of_four;

use sparsefold_core::{DType, Problem};
use sparsefold_gpu::{Solver, Source, Target, TiledKernel};

const fn source(name: &'static str) -> Source {
    Source::new(name, sparsefold_kernels_cuda::FILES)
}

/// What `mma.sync` multiplies on one generation of cards.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mma {
    /// Only `f16` and `i8`.
    Turing,
    /// Also `bf16` and TF32, with asynchronous copies.
    Ampere,
    /// The same, where TF32 is so much faster than `f32` that three products of it beat one.
    DataCentre,
    /// The same, with clusters.
    Hopper,
}

impl Mma {
    fn takes(self, problem: &Problem) -> bool {
        match self {
            Self::Turing => matches!(problem.dtype, DType::F16 | DType::I8),
            Self::Ampere => problem.dtype != DType::F32 || problem.tf32,
            // Padding a few channels to a matrix instruction would cost more than it gains.
            Self::DataCentre | Self::Hopper => Self::Ampere.takes(problem) || problem.channels.input >= 8,
        }
    }
}

/// Whether `f32` operands must keep all their bits.
fn has_full_floats(problem: &Problem) -> bool {
    problem.dtype == DType::F32 && !problem.tf32
}

fn with_float_parts(kernel: TiledKernel, problem: &Problem) -> TiledKernel {
    TiledKernel { program: kernel.program.define("FULL_FLOATS", has_full_floats(problem)), ..kernel }
}

/// What kernels are being built for.
#[derive(Clone, Copy)]
pub(crate) struct Build {
    /// The card's compute capability, which says what is fast.
    pub(crate) card: i32,
    /// The nearest that the compiler knows, which says what can be written.
    pub(crate) known: i32,
    /// Whether the code is for `sm_90a`.
    pub(crate) hopper: bool,
    /// Whether the compiler has `wgmma.sp`, which came in NVRTC 12.2.
    pub(crate) has_sparse_wgmma: bool,
}

/// The solvers, best first.
pub(crate) fn for_build(Build { card, known, hopper, has_sparse_wgmma }: Build) -> Vec<&'static dyn Solver> {
    use {implicit_gemm_mma::ImplicitGemmMma, pair_gemm_mma::PairGemmMma};
    let mma: &[&dyn Solver] = match known {
        ..75 => &[],
        75..80 => &[&ImplicitGemmMma(Mma::Turing), &PairGemmMma(Mma::Turing)],
        _ if hopper => &[&ImplicitGemmMma(Mma::Hopper), &PairGemmMma(Mma::Hopper)],
        _ if matches!(card, 80 | 90 | 100 | 103) => {
            &[&ImplicitGemmMma(Mma::DataCentre), &PairGemmMma(Mma::DataCentre)]
        }
        _ => &[&ImplicitGemmMma(Mma::Ampere), &PairGemmMma(Mma::Ampere)],
    };
    let wgmma: &[&dyn Solver] = if hopper {
        &[
            &implicit_gemm_wgmma::ImplicitGemmWgmma,
            &persistent_wgmma::PersistentWgmma,
            &full_float_wgmma::FullFloatWgmma,
            &pair_gemm_wgmma::PairGemmWgmma,
        ]
    } else {
        &[]
    };
    let sparse: &[&dyn Solver] = match known {
        _ if hopper && has_sparse_wgmma => &[&two_of_four::WITH_WGMMA, &two_of_four::WITH_MMA],
        80.. => &[&two_of_four::WITH_MMA],
        _ => &[],
    };
    [wgmma, mma, sparse].concat()
}

/// Whether a card of this name has tensor cores, if its architecture does. The driver has no attribute for it.
///
/// The TU116 and TU117 chips are sm_75 without them. They accept `mma.sync`, and carry it out slowly.
pub(crate) fn has_tensor_cores(name: &str) -> bool {
    const MODELS: [&str; 10] =
        ["MX450", "MX550", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000", "30HX"];
    !name.contains("GTX 16") && !name.split(' ').any(|word| MODELS.contains(&word))
}

/// The instruction families that a target's solvers use, which their names end in.
pub(crate) fn matrix_units(target: &Target) -> Vec<&'static str> {
    let mut families = Vec::new();
    if target.prefers_portable {
        return families;
    }
    for family in target.solvers.iter().filter_map(|solver| solver.name().rsplit('_').next()) {
        if !families.contains(&family) {
            families.push(family);
        }
    }
    families
}

/// The width, among ascending `widths`, of the fewest equal tiles that cover `channels`.
fn tile_width(channels: usize, widths: &[u32]) -> u32 {
    let widest = widths[widths.len() - 1];
    let share = channels.div_ceil(channels.div_ceil(widest as usize));
    widths.iter().copied().find(|&width| width as usize >= share).unwrap_or(widest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_small_turing_chips_have_no_tensor_cores() {
        for name in ["NVIDIA GeForce GTX 1660 Ti", "Quadro T2000 with Max-Q Design", "NVIDIA T400 4GB"] {
            assert!(!has_tensor_cores(name), "{name}");
        }
        for name in
            ["Tesla T4", "Tesla T40", "NVIDIA GeForce RTX 2060", "Quadro RTX 4000", "NVIDIA H100 PCIe"]
        {
            assert!(has_tensor_cores(name), "{name}");
        }
    }

    #[test]
    fn an_old_compiler_gets_no_sparse_wgmma() {
        let names = |has_sparse_wgmma| {
            let solvers = for_build(Build { card: 90, known: 90, hopper: true, has_sparse_wgmma });
            Vec::from_iter(solvers.iter().map(|solver| solver.name()))
        };
        assert!(names(true).contains(&"two_of_four_wgmma"));
        assert!(!names(false).contains(&"two_of_four_wgmma") && names(false).contains(&"two_of_four_mma"));
    }
}
