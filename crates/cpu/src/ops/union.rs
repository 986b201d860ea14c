//! Adding sparse tensors whose sites differ, by sorting all their rows by cell.

use sparsefold_core::{
    Call, Result, Role,
    ops::{Tensors, union::Union},
};

use super::Compute;
use crate::{
    batches::write_batches,
    floats::{add_to, load},
    memory::{push, reserve, view, view_mut},
    threads::Team,
};

impl Compute for Union {
    fn compute(&self, team: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let (parts, grid) = (call.inputs.sites, &call.sites_to_make().grid);
        let width = 1 + grid.axes();
        let mut entries = Vec::new();
        for (part, sites) in (0u32..).zip(parts) {
            reserve(&mut entries, sites.rows())?;
            let rows = (0u32..).zip(view::<i32>(sites.coords()).chunks_exact(width));
            entries.extend(rows.filter_map(|(row, coords)| Some((grid.cell(coords)?, part, row))));
        }
        team.sort(&mut entries);
        let mut cells = Vec::new();
        entries.chunk_by(|a, b| a.0 == b.0).try_for_each(|rows| push(&mut cells, rows))?;

        let [sums, Some(coords)] = outputs.slots() else {
            unreachable!("an operation that makes sites has coords")
        };
        call.allocate(Role::Rulebook, coords, cells.len())?;
        for (coords, rows) in view_mut::<i32>(coords).chunks_exact_mut(width).zip(&cells) {
            let (_, part, row) = rows[0];
            coords.copy_from_slice(&view(parts[part as usize].coords())[row as usize * width..][..width]);
        }
        let Some(sums) = sums else { return Ok(()) };
        call.allocate(Role::Output, sums, cells.len())?;
        let (features, channels) = (Vec::from_iter(call.inputs.tensors.iter().flatten()), sums.columns());
        write_batches(team, channels, 1, sums, |batch, values, scratch| {
            values.fill(0.0);
            for (sums, rows) in values.chunks_exact_mut(channels).zip(&cells[batch.first / channels..]) {
                for &(_, part, row) in *rows {
                    load(features[part as usize], row as usize * channels, &mut scratch[..channels]);
                    add_to(sums, scratch);
                }
            }
            Ok(())
        })
    }
}
