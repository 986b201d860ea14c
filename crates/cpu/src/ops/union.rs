//! Adding sparse tensors whose sites differ, by sorting all their rows.

use std::ops::Range;

use sparsefold_core::{
    Call, Grid, MAX_ROWS, Result, Role, Tensor,
    ops::{Tensors, union::Union},
    require,
};

use super::Compute;
use crate::{
    batches::write_batches,
    floats::{add_to, load},
    index::order,
    memory::{push, reserve, view, view_mut},
    threads::Team,
};

/// The distinct cells that some rows of coords have within a grid: in ascending order, or on a lattice in that of their
/// first rows.
pub(super) struct Cells {
    coords: Vec<i32>,
    width: usize,
    order: Vec<u32>,
    /// The part of `order` that has each cell's rows.
    runs: Vec<Range<u32>>,
}

impl Cells {
    pub(super) fn new(team: &Team, coords: Vec<i32>, grid: &Grid) -> Result<Self> {
        let width = 1 + grid.axes();
        require!(
            coords.len() / width <= MAX_ROWS,
            "the rows reach more than {MAX_ROWS} cells; split the batch"
        );
        let (order, mut runs, mut start) = (order(team, &coords, width)?, Vec::new(), 0);
        let site = |row: u32| &coords[row as usize * width..][..width];
        for rows in order.chunk_by(|&a, &b| site(a) == site(b)) {
            if grid.is_lattice() || grid.cell(site(rows[0])).is_some() {
                push(&mut runs, start..start + rows.len() as u32)?;
            }
            start += rows.len() as u32;
        }
        if grid.is_lattice() {
            runs.sort_unstable_by_key(|run| order[run.start as usize]);
        }
        Ok(Self { coords, width, order, runs })
    }

    fn rows(&self, cell: usize) -> &[u32] {
        &self.order[self.runs[cell].start as usize..self.runs[cell].end as usize]
    }

    pub(super) fn write_coords(&self, call: &Call<'_>, output: &mut Tensor) -> Result<()> {
        call.allocate(Role::Rulebook, output, self.runs.len())?;
        for (cell, coords) in view_mut::<i32>(output).chunks_exact_mut(self.width).enumerate() {
            coords.copy_from_slice(&self.coords[self.rows(cell)[0] as usize * self.width..][..self.width]);
        }
        Ok(())
    }
}

impl Compute for Union {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let (mut all, mut starts) = (Vec::new(), Vec::new());
        for coords in call.inputs.sites.iter().map(|part| part.coords()) {
            starts.push(all.len() / coords.columns());
            reserve(&mut all, coords.len())?;
            all.extend_from_slice(view(coords));
        }
        let cells = Cells::new(team, all, &call.sites_to_make().grid)?;
        let [sums, Some(coords)] = outputs.slots() else {
            unreachable!("an operation that makes sites has coords")
        };
        cells.write_coords(call, coords)?;
        let Some(sums) = sums else { return Ok(()) };
        call.allocate(Role::Output, sums, coords.rows())?;
        let (features, channels) = (Vec::from_iter(call.inputs.tensors.iter().flatten()), sums.columns());
        write_batches(team, channels, 1, sums, |batch, values, scratch| {
            values.fill(0.0);
            for (cell, sums) in (batch.first / channels..).zip(values.chunks_exact_mut(channels)) {
                for row in cells.rows(cell).iter().map(|&row| row as usize) {
                    let part = starts.partition_point(|&start| start <= row) - 1;
                    load(features[part], (row - starts[part]) * channels, &mut scratch[..channels]);
                    add_to(sums, scratch);
                }
            }
            Ok(())
        })
    }
}
