//! Points into voxels.

use sparsefold_core::{DType, Result, Role, Rulebook, Sites, Tensor, Voxelizer, Voxels, Window};

use crate::{Backend, Program, queue::Queue, sources};

impl<B: Backend> Queue<'_, B> {
    /// Each point becomes a row at its cell. The lowest row at a site is then a voxel's first point.
    pub(crate) fn voxelize(&self, voxelizer: &Voxelizer, points: &Tensor) -> Result<Voxels> {
        let (grid, max_points) = (voxelizer.grid(), voxelizer.max_points());
        let (count, columns, width) = (points.rows(), points.columns(), 1 + grid.axes());
        let program = Program::spatial(&sources::VOXELIZE, grid.axes());

        let cells = self.context.allocate(Role::Workspace, DType::I32, &[count, width])?;
        let (low, size) = (voxelizer.low(), voxelizer.size());
        self.for_each(
            &program,
            "locate_points",
            count,
            &[points, &count, &columns, grid, &low, &size, &cells],
        )?;
        let cells = Sites::new(cells, *grid)?;
        let same_cell = Rulebook::strided_onto(&cells, &cells, &Window::new(&vec![1; grid.axes()])?)?;
        let lowest = self.words(Role::Workspace, count)?;
        self.table(same_cell.forward(), &lowest)?;

        let flags = self.words(Role::Workspace, count)?;
        self.for_each(&program, "flag_first_points", count, &[cells.coords(), &lowest, &count, &flags])?;
        let firsts = self.nonzero(Role::Workspace, &flags)?;
        let voxels = firsts.len().min(voxelizer.max_voxels());

        let output = |dtype, shape: &[usize]| self.context.allocate(Role::Output, dtype, shape);
        let coords = output(DType::I32, &[voxels, width])?;
        let collected = output(DType::F32, &[voxels, max_points, columns])?;
        let means = output(DType::F32, &[voxels, columns])?;
        let (counts, ids) = (output(DType::I32, &[voxels])?, output(DType::I32, &[count])?);
        let kept = self.zeros(Role::Workspace, voxels * max_points)?;
        self.for_each(
            &program,
            "enter_points",
            count,
            &[&lowest, &count, &firsts, &voxels, &max_points, &kept, &ids],
        )?;
        self.for_each(
            &program,
            "collect_voxels",
            means.len(),
            &[
                points,
                &columns,
                cells.coords(),
                &kept,
                &voxels,
                &max_points,
                &coords,
                &collected,
                &means,
                &counts,
            ],
        )?;
        Ok(Voxels::new(Sites::new(coords, *grid)?, collected, means, counts, ids))
    }
}
