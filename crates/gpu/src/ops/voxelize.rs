//! Points into voxels. Each point becomes a row at its cell, and the lowest row at a site is a voxel's first point.

use sparsefold_core::{
    Call, DType, MAX_AXES, Result, Role, Rulebook, Sites,
    ops::{Tensors, voxelize::Voxelize},
};

use super::Enqueue;
use crate::{
    Backend, Program, Source,
    queue::{Queue, argument::Rows},
};

fn program(axes: usize) -> Program {
    Program::spatial(Source::shared("voxelize"), axes)
}

pub(super) fn samples() -> Result<Vec<Program>> {
    Ok([3, MAX_AXES].map(program).into())
}

impl Enqueue for Voxelize {
    fn enqueue<B: Backend>(
        &self,
        queue: &Queue<'_, B>,
        call: &Call<'_>,
        outputs: &mut Tensors,
    ) -> Result<()> {
        let ([points], Self(voxelizer), [collected, means, counts, ids, coords]) =
            (call.inputs.required(), self, outputs.required());
        let (grid, max_points) = (voxelizer.grid(), voxelizer.max_points());
        let (count, columns, width) = (points.rows(), points.columns(), 1 + grid.axes());
        let program = program(grid.axes());

        let cells = queue.context.allocate(Role::Workspace, DType::I32, &[count, width])?;
        let (low, size) = (voxelizer.low(), voxelizer.size());
        queue.for_each(
            &program,
            "locate_points",
            count,
            &[points, &count, &columns, grid, &low, &size, &cells],
        )?;
        let cells = Sites::new(cells, *grid)?;
        let same_cell = Rulebook::matching(&cells, &cells)?;
        let lowest = queue.words(Role::Workspace, count)?;
        queue.table(same_cell.forward(), &lowest)?;

        let flags = queue.words(Role::Workspace, count)?;
        queue.for_each(&program, "flag_first_points", count, &[cells.coords(), &lowest, &count, &flags])?;
        let starts = queue.count_flags(&flags)?;
        let Rows(found, extents) = queue.new_rows(call.sites_to_make().extents.as_ref(), &starts)?;
        let room @ Rows(voxels, _) = Rows(found.min(voxelizer.max_voxels()), extents);
        let firsts = queue.words(Role::Workspace, voxels)?;
        queue.list_flags(&flags, &starts, &room, &firsts, None)?;

        [&mut *collected, means, counts, coords]
            .into_iter()
            .try_for_each(|output| call.allocate(Role::Output, output, voxels))?;
        call.allocate(Role::Output, ids, count)?;
        let kept = queue.zeros(Role::Workspace, voxels * max_points)?;
        queue.for_each(
            &program,
            "enter_points",
            count,
            &[&lowest, &count, &firsts, &room, &max_points, &kept, ids],
        )?;
        #[rustfmt::skip]
        return queue.for_each(&program, "collect_voxels", means.len(), &[
            points, &columns, cells.coords(), &kept, &room, &max_points, coords, collected, means, counts,
        ]);
    }
}
