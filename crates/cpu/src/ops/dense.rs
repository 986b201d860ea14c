//! Copies between sparse rows and a dense grid.

use bytemuck::Pod;
use sparsefold_core::{
    Call, Result, Sites, Tensor,
    ops::{
        Tensors,
        dense::{Densify, DensifyGradient},
    },
};

use super::Compute;
use crate::{
    floats::CHUNK,
    index::Index,
    memory::{view, view_mut},
    threads::Team,
};

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    ToDense,
    ToSparse,
}

impl Compute for Densify {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        copy(team, Direction::ToDense, self, call, outputs.result())
    }
}

impl Compute for DensifyGradient {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        copy(team, Direction::ToSparse, &self.0, call, outputs.result())
    }
}

/// Copies the lowest row of each site to or from its cell, and fills the rest of `output` with zeros.
fn copy(team: &Team, direction: Direction, op: &Densify, call: &Call<'_>, output: &mut Tensor) -> Result<()> {
    let ([input], sites) = (call.inputs.required(), call.inputs.sites[0]);
    match output.dtype().size() {
        2 => copy_as::<u16>(team, direction, op, sites, view(input), view_mut(output)),
        _ => copy_as::<u32>(team, direction, op, sites, view(input), view_mut(output)),
    }
}

fn copy_as<T: Pod + Send>(
    team: &Team,
    direction: Direction,
    op: &Densify,
    sites: &Sites,
    input: &[T],
    output: &mut [T],
) -> Result<()> {
    team.for_each(output.chunks_mut(CHUNK), bytemuck::fill_zeroes);
    let (grid, coords) = (sites.grid(), view::<i32>(sites.coords()));
    let dense_len = if direction == Direction::ToDense { output.len() } else { input.len() };
    let channels = dense_len / grid.cells() as usize;
    let [strides @ .., stride] = op.arrange(grid, channels)?.1.map(|stride| stride as usize);
    for row in Index::of(team, sites)?.lowest_rows() {
        let site = &coords[row * (1 + grid.axes())..][..1 + grid.axes()];
        if grid.cell(site).is_none() {
            continue;
        }
        let first: usize =
            site.iter().zip(strides).map(|(&position, stride)| position as usize * stride).sum();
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
