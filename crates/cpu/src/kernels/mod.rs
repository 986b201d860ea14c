//! The kernels of each instruction set. Listing one here makes it a plan.

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod amx;
pub mod masked;
pub mod packed;
mod tile;
mod vector;

#[cfg(target_arch = "aarch64")]
use std::arch::is_aarch64_feature_detected as is_detected;
#[cfg(target_arch = "x86_64")]
use std::arch::is_x86_feature_detected as is_detected;

use masked::MaskedSet;
pub use tile::{OuterProduct, Product};
use vector::{Portable, Vector};

/// Whether the processor is one of AMD's, which alone have SSE4a.
#[cfg(target_arch = "x86_64")]
fn is_amd() -> bool {
    is_detected!("sse4a")
}

/// The products for one shape of register tile.
pub struct Kernel {
    pub rows: usize,
    pub columns: usize,
    pub product: unsafe fn(Product<'_>),
    pub outer_product: unsafe fn(OuterProduct),
}

/// An instruction set, and the solvers that use it.
pub struct InstructionSet {
    pub name: &'static str,
    pub gemm_solver: &'static str,
    pub depthwise_solver: &'static str,
    pub lanes: usize,
    /// The fastest first, where none pads its columns.
    pub kernels: &'static [Kernel],
    /// `sums += a * b`, element by element.
    pub add_products: unsafe fn(&mut [f32], &[f32], &[f32]),
    /// Its kernels that skip the features' zeros, for each kind of core. The first that is supported counts.
    masked: &'static [&'static MaskedSet],
    is_supported: fn() -> bool,
}

impl InstructionSet {
    /// Its kernels that skip the features' zeros, if the processor can run them.
    pub fn masked(&self) -> Option<&'static MaskedSet> {
        self.masked.iter().copied().find(|set| (set.is_supported)())
    }
}

macro_rules! instruction_set {
    ($name:literal, $vector:ty, [$($feature:tt),*], $tiles:tt) => {
        instruction_set!(@ $name, $vector, cfg_attr(all(), $(target_feature(enable = $feature)),*), $tiles,
            || true $(&& is_detected!($feature))*)
    };
    (@ $name:literal, $vector:ty, $enable:meta, [$($rows:literal x $vectors:literal),+], $is_supported:expr) => {{
        #[$enable]
        unsafe fn product<const ROWS: usize, const VECTORS: usize>(product: Product<'_>) {
            // SAFETY: the caller makes the same promise.
            unsafe { product.run::<$vector, ROWS, VECTORS>() }
        }
        #[$enable]
        unsafe fn outer_product<const ROWS: usize, const VECTORS: usize>(product: OuterProduct) {
            // SAFETY: the caller makes the same promise.
            unsafe { product.run::<$vector, ROWS, VECTORS>() }
        }
        #[$enable]
        unsafe fn add_products(sums: &mut [f32], a: &[f32], b: &[f32]) {
            // SAFETY: the caller makes the same promise.
            unsafe { tile::add_products::<$vector>(sums, a, b) }
        }
        InstructionSet {
            name: $name,
            gemm_solver: concat!("pair_gemm_", $name),
            depthwise_solver: concat!("depthwise_", $name),
            lanes: <$vector>::LANES,
            kernels: &[$(Kernel {
                rows: $rows,
                columns: $vectors * <$vector>::LANES,
                product: product::<$rows, $vectors>,
                outer_product: outer_product::<$rows, $vectors>,
            }),+],
            add_products,
            masked: &[],
            is_supported: $is_supported,
        }
    }};
}

/// Tiles are rows by vectors. Their sums and one step's operands must fit the registers: 32 with AVX-512 and
/// on 64-bit Arm, and else 16.
static INSTRUCTION_SETS: &[InstructionSet] = &[
    #[cfg(target_arch = "x86_64")]
    InstructionSet {
        masked: &[&masked::x86::AVX512, &masked::x86::AVX512_IN_HALVES],
        ..instruction_set!("avx512", std::arch::x86_64::__m512, ["avx512f"], [6 x 4, 8 x 3, 8 x 2, 8 x 1])
    },
    #[cfg(target_arch = "x86_64")]
    InstructionSet {
        masked: &[&masked::x86::AVX2],
        ..instruction_set!("avx2", std::arch::x86_64::__m256, ["avx2", "fma"], [6 x 2, 8 x 1])
    },
    #[cfg(target_arch = "aarch64")]
    instruction_set!("neon", std::arch::aarch64::float32x4_t, ["neon"], [5 x 4, 7 x 3, 8 x 2, 8 x 1]),
    instruction_set!(@ "portable", Portable, inline, [4 x 2, 8 x 1], || true),
];

/// The instruction sets that this processor has, best first. Their functions are safe to run on it.
pub fn supported() -> impl Iterator<Item = &'static InstructionSet> {
    INSTRUCTION_SETS.iter().filter(|set| (set.is_supported)())
}

/// The names of the instruction sets that some kernel uses on this processor: those for `f32` first, each kind best first.
pub fn names() -> Vec<&'static str> {
    let mut names = Vec::new();
    for name in supported().map(|set| set.name).chain(packed::names()) {
        if name != "portable" && !names.contains(&name) {
            names.push(name);
        }
    }
    names
}
