//! Sorts points into voxels, in the order of their first points.

use std::collections::{HashMap, hash_map::Entry};

use sparsefold_core::{
    Call, MAX_AXES, Result, Role, Tensor, Voxelizer,
    ops::{Tensors, voxelize::Voxelize},
};

use super::Compute;
use crate::{
    floats::add_to,
    memory::{no_room_for, push, view, view_mut},
    threads::Team,
};

type Site = [i32; MAX_AXES + 1];

/// The coords and the number of a point's cell, if it has one.
fn locate(voxelizer: &Voxelizer, point: &[f32]) -> Option<(Site, u64)> {
    let (grid, mut site) = (voxelizer.grid(), Site::default());
    for (column, (low, size)) in voxelizer.low().iter().zip(voxelizer.size()).enumerate() {
        let position = (point[column] - low) / size;
        // The cast rounds such a value down, and saturates at a position that no grid has.
        site[grid.axes() - column] = (position >= 0.0).then_some(position as i32)?;
    }
    Some((site, grid.cell(&site)?))
}

/// Writes each point's voxel, and returns the voxels' coords.
fn number(voxelizer: &Voxelizer, points: &Tensor, ids: &mut [i32]) -> Result<Vec<Site>> {
    // The standard hasher has a random key, so no choice of points makes it slow.
    let (mut voxels, mut sites) = (HashMap::new(), Vec::new());
    let most = ids.len().min(voxelizer.max_voxels()) + 1;
    voxels.try_reserve(most).map_err(|_| no_room_for::<(u64, i32)>(most))?;
    for (point, id) in view(points).chunks_exact(points.columns()).zip(ids) {
        *id = -1;
        let Some((site, cell)) = locate(voxelizer, point) else { continue };
        match voxels.entry(cell) {
            Entry::Occupied(entry) => *id = *entry.get(),
            Entry::Vacant(entry) if sites.len() < voxelizer.max_voxels() => {
                *id = *entry.insert(sites.len() as i32);
                push(&mut sites, site)?;
            }
            Entry::Vacant(_) => {}
        }
    }
    Ok(sites)
}

impl Compute for Voxelize {
    fn compute(&self, _: &Team, call: &Call<'_>, outputs: &mut Tensors) -> Result<()> {
        let ([points], Self(voxelizer), [kept, means, counts, ids, coords]) =
            (call.inputs.required(), self, outputs.required());
        let (columns, room, width) = (points.columns(), voxelizer.max_points(), 1 + voxelizer.grid().axes());
        let zeros = |output: &mut Tensor, rows| {
            call.allocate(Role::Output, output, rows).map(|()| view_mut::<u8>(output).fill(0))
        };
        zeros(ids, points.rows())?;
        let sites = number(voxelizer, points, view_mut(ids))?;
        [&mut *kept, means, counts, coords].into_iter().try_for_each(|output| zeros(output, sites.len()))?;
        for (row, site) in view_mut(coords).chunks_exact_mut(width).zip(&sites) {
            row.copy_from_slice(&site[..width]);
        }

        let (slots, sums, filled) = (view_mut(kept), view_mut(means), view_mut::<u32>(counts));
        for (point, &id) in view(points).chunks_exact(columns).zip(view::<i32>(ids)) {
            let Ok(voxel) = usize::try_from(id) else { continue };
            let slot = filled[voxel] as usize;
            if slot < room {
                slots[(voxel * room + slot) * columns..][..columns].copy_from_slice(point);
                add_to(&mut sums[voxel * columns..], point);
                filled[voxel] += 1;
            }
        }
        for (sums, &count) in sums.chunks_exact_mut(columns).zip(&*filled) {
            sums.iter_mut().for_each(|sum| *sum /= count as f32);
        }
        Ok(())
    }
}
