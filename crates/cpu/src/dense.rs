//! Copies between sparse rows and a dense grid.

use bytemuck::Pod;
use sparsefold_core::{Layout, Result, Sites, Tensor};

use crate::{
    floats::CHUNK,
    index::Index,
    memory::{view, view_mut},
    threads::Team,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    ToDense,
    ToSparse,
}

/// Copies the lowest row of each site to or from its cell, and fills the rest of `output` with zeros.
pub fn copy(
    team: &Team,
    direction: Direction,
    layout: Layout,
    sites: &Sites,
    input: &Tensor,
    output: &mut Tensor,
) -> Result<()> {
    match output.dtype().size() {
        2 => copy_as::<u16>(team, direction, layout, sites, view(input), view_mut(output)),
        _ => copy_as::<u32>(team, direction, layout, sites, view(input), view_mut(output)),
    }
}

fn copy_as<T: Pod + Send>(
    team: &Team,
    direction: Direction,
    layout: Layout,
    sites: &Sites,
    input: &[T],
    output: &mut [T],
) -> Result<()> {
    team.for_each(output.chunks_mut(CHUNK), bytemuck::fill_zeroes);
    let (grid, coords) = (sites.grid(), view::<i32>(sites.coords()));
    let dense_len = if direction == Direction::ToDense { output.len() } else { input.len() };
    let (channels, volume) =
        (dense_len / grid.cells() as usize, grid.cells() as usize / grid.batch() as usize);
    for row in Index::of(team, sites)?.lowest_rows() {
        let Some(cell) = grid.cell(&coords[row * (1 + grid.axes())..]) else { continue };
        let cell = cell as usize;
        let (first, stride) = match layout {
            Layout::ChannelsFirst => (cell / volume * channels * volume + cell % volume, volume),
            Layout::ChannelsLast => (cell * channels, 1),
        };
        for channel in 0..channels {
            let (sparse, dense) = (row * channels + channel, first + channel * stride);
            match direction {
                Direction::ToDense => output[dense] = input[sparse],
                Direction::ToSparse => output[sparse] = input[dense],
            }
        }
    }
    Ok(())
}
