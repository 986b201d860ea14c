//! Sorts points into voxels, in the order of their first points.

use std::collections::{HashMap, hash_map::Entry};

use sparsefold_core::{DType, ExecutionContext, MAX_AXES, Result, Role, Sites, Tensor, Voxelizer, Voxels};

use crate::{
    floats::add_to,
    memory::{no_room_for, push, view, view_mut},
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

pub fn voxelize(context: &ExecutionContext, voxelizer: &Voxelizer, points: &Tensor) -> Result<Voxels> {
    let (columns, room, width) = (points.columns(), voxelizer.max_points(), 1 + voxelizer.grid().axes());
    let zeros = |dtype, shape: &[usize]| {
        let mut tensor = context.allocate(Role::Output, dtype, shape)?;
        view_mut::<u8>(&mut tensor).fill(0);
        Result::<_>::Ok(tensor)
    };
    let mut ids = zeros(DType::I32, &[points.rows()])?;
    let sites = number(voxelizer, points, view_mut(&mut ids))?;
    let mut coords = zeros(DType::I32, &[sites.len(), width])?;
    for (row, site) in view_mut(&mut coords).chunks_exact_mut(width).zip(&sites) {
        row.copy_from_slice(&site[..width]);
    }

    let mut kept = zeros(DType::F32, &[sites.len(), room, columns])?;
    let mut means = zeros(DType::F32, &[sites.len(), columns])?;
    let mut counts = zeros(DType::I32, &[sites.len()])?;
    let (slots, sums, filled) = (view_mut(&mut kept), view_mut(&mut means), view_mut::<u32>(&mut counts));
    for (point, &id) in view(points).chunks_exact(columns).zip(view::<i32>(&ids)) {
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
    Ok(Voxels::new(Sites::new(coords, *voxelizer.grid())?, kept, means, counts, ids))
}
