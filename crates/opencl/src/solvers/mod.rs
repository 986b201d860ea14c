//! The solvers for Intel's GPUs. Other OpenCL devices use the portable ones.
//!
//! A hardware thread there has 128 registers, each of which holds a float for every lane of the narrowest
//! sub-group. Every register tile here fills half of them with sums.

mod sub_group;
mod xmx;

use sparsefold_core::{Problem, Tiling};
use sparsefold_gpu::{Solver, Source, TiledKernel};

/// A device's sub-groups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SubGroups {
    /// The work-items of the narrowest: 8 or 16.
    pub(crate) lanes: u32,
    /// Whether they have a matrix instruction.
    pub(crate) have_xmx: bool,
    /// Whether they load 2-D blocks, which only those of 16 can.
    pub(crate) have_block_loads: bool,
}

impl SubGroups {
    pub(crate) fn solvers(self) -> Vec<&'static dyn Solver> {
        if self.lanes == 8 { self.solvers_for::<8>() } else { self.solvers_for::<16>() }
    }

    fn solvers_for<const LANES: u32>(self) -> Vec<&'static dyn Solver> {
        let forward = match self.have_block_loads {
            true => &xmx::ImplicitGemm::<LANES> { has_block_loads: true },
            false => &xmx::ImplicitGemm::<LANES> { has_block_loads: false },
        };
        match self.have_xmx {
            true => vec![forward, &xmx::PairGemm::<LANES>, &sub_group::ImplicitGemm::<LANES>],
            false => vec![&sub_group::ImplicitGemm::<LANES>],
        }
    }
}

/// A kernel that follows `sub_group.h`, whose channels are padded to a `multiple`.
fn kernel(source: Source, problem: &Problem, tiling: Tiling, multiple: u32, lanes: u32) -> TiledKernel {
    /// The hardware threads of a sub-slice, of which older GPUs have more.
    const SUB_GROUPS: u32 = 64;
    let sub_groups = tiling.register_tiles();
    let kernel = TiledKernel::new(source, problem, tiling, multiple as usize, sub_groups * lanes);
    TiledKernel {
        program: kernel.program.define("LANES", lanes),
        resident_groups: SUB_GROUPS / sub_groups,
        ..kernel
    }
}

/// The extent of a block of up to four register tiles that covers `channels` with the least waste.
fn block_extent(channels: usize, register: u32) -> u32 {
    let extents = [4, 3, 2, 1].map(|tiles| tiles * register);
    extents.into_iter().min_by_key(|&extent| channels.next_multiple_of(extent as usize)).unwrap_or(register)
}
