//! How points become voxels.

use crate::{Grid, MAX_AXES, MAX_ROWS, Result, Sites, Tensor, require};

/// The cells into which points are sorted, and how many voxels and points are kept.
///
/// On each axis a point's cell is `floor((x - low) / size)`, in `f32` with a correctly rounded division.
/// A point whose cell lies outside the grid, or which is not finite, is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Voxelizer {
    size: [f32; MAX_AXES],
    low: [f32; MAX_AXES],
    grid: Grid,
    max_voxels: usize,
    max_points: usize,
}

impl Voxelizer {
    /// Cells of `size` that fill the box from `low` to `high`. All three follow the points' columns, usually
    /// x, y, z. There is no cap on voxels, and each keeps its first 5 points.
    pub fn new(size: &[f32], low: &[f32], high: &[f32]) -> Result<Self> {
        let axes = size.len();
        require!(
            (1..=MAX_AXES).contains(&axes) && low.len() == axes && high.len() == axes,
            "the voxel size {size:?} and the range {low:?} to {high:?} need the same 1 to {MAX_AXES} axes"
        );
        let mut shape = Vec::with_capacity(axes);
        for axis in (0..axes).rev() {
            require!(size[axis].is_normal() && size[axis] > 0.0, "the voxel size {size:?} must be positive");
            let cells = ((high[axis] - low[axis]) / size[axis]).round();
            require!(
                cells >= 1.0 && cells < i32::MAX as f32,
                "the range {} to {} holds {cells} voxels of size {}; it must hold from 1 to 2^31 - 1",
                low[axis],
                high[axis],
                size[axis]
            );
            shape.push(cells as u32);
        }
        let padded = |values: &[f32]| std::array::from_fn(|axis| values.get(axis).copied().unwrap_or(1.0));
        let grid = Grid::new(1, &shape)?;
        Ok(Self { size: padded(size), low: padded(low), grid, max_voxels: MAX_ROWS, max_points: 5 })
    }

    /// Keeps only the first `voxels` voxels to appear. They go on filling after the cap is reached.
    pub fn with_max_voxels(self, voxels: usize) -> Self {
        Self { max_voxels: voxels.min(MAX_ROWS), ..self }
    }

    /// Keeps the first `points` points of each voxel.
    pub fn with_max_points(self, points: usize) -> Result<Self> {
        require!(
            (1..=MAX_ROWS).contains(&points),
            "a voxel must keep from 1 to {MAX_ROWS} points, not {points}"
        );
        Ok(Self { max_points: points, ..self })
    }

    /// The grid of one sample. Its axes are the points' columns in reverse, usually z, y, x.
    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// The size of a cell, by the points' columns.
    pub fn size(&self) -> &[f32] {
        &self.size[..self.grid.axes()]
    }

    /// The lowest corner of the grid, by the points' columns.
    pub fn low(&self) -> &[f32] {
        &self.low[..self.grid.axes()]
    }

    /// Whether a point's cell lies in the grid. Such a point has a voxel, unless the cap on voxels comes first.
    pub fn contains(&self, point: &[f32]) -> bool {
        let cells = self.grid.shape().iter().rev();
        let is_inside = |(axis, &cells): (usize, &u32)| {
            let position =
                point.get(axis).map_or(f32::NAN, |value| (value - self.low[axis]) / self.size[axis]);
            position >= 0.0 && (position as u32) < cells
        };
        cells.enumerate().all(is_inside)
    }

    /// The most voxels that are kept.
    pub fn max_voxels(&self) -> usize {
        self.max_voxels
    }

    /// The most points that a voxel keeps.
    pub fn max_points(&self) -> usize {
        self.max_points
    }
}

/// The voxels of one point cloud, in the order of their first points.
#[derive(Debug)]
#[non_exhaustive]
pub struct Voxels {
    /// The voxels' sites, all in sample 0.
    pub sites: Sites,
    /// The kept points in their original order, then zeros: `f32`, `[voxels, max_points, columns]`.
    pub points: Tensor,
    /// The kept points' sum in that order, divided by their number: `f32`, `[voxels, columns]`.
    pub means: Tensor,
    /// The number of kept points: `i32`, `[voxels]`.
    pub counts: Tensor,
    /// Each point's voxel, even if that was already full, or -1 if it has none: `i32`, `[points]`.
    pub ids: Tensor,
}

impl Voxels {
    #[doc(hidden)]
    pub fn new(sites: Sites, points: Tensor, means: Tensor, counts: Tensor, ids: Tensor) -> Self {
        Self { sites, points, means, counts, ids }
    }
}
