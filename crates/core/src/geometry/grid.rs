//! The space in which sites lie.

use crate::{Result, require};

/// The most spatial axes that a grid may have.
pub const MAX_AXES: usize = 4;

/// A batch of equal boxes of cells, in one to four dimensions, or else of [lattices](Self::lattice).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    batch: u32,
    shape: [u32; MAX_AXES],
    axes: usize,
}

impl Grid {
    /// A grid of `batch` samples. Each extent is at most 2^31 - 1, and there are at most 2^63 cells in all.
    pub fn new(batch: u32, shape: &[u32]) -> Result<Self> {
        let fits = |extent: &u32| (1..=i32::MAX as u32).contains(extent);
        let axes = shape.len();
        require!(
            (1..=MAX_AXES).contains(&axes),
            "the grid {shape:?} has {axes} axes; it needs 1 to {MAX_AXES}"
        );
        require!(fits(&batch), "the batch size is {batch}; it must be from 1 to 2^31 - 1");
        require!(shape.iter().all(fits), "the grid is {shape:?}; each extent must be from 1 to 2^31 - 1");
        let cells =
            shape.iter().try_fold(u64::from(batch), |cells, &extent| cells.checked_mul(extent.into()));
        require!(
            cells.is_some_and(|cells| cells <= 1 << 63),
            "{batch} samples of {shape:?} are more than 2^63 cells; use a smaller grid or batch"
        );
        let mut grid = Self { batch, shape: [1; MAX_AXES], axes };
        grid.shape[..axes].copy_from_slice(shape);
        Ok(grid)
    }

    /// `batch` samples that have no bounds: every `i32` is a position, and no layer drops a row for where it lies.
    ///
    /// Its [`shape`](Self::shape) is all zeros, and it has no dense form.
    pub fn lattice(batch: u32, axes: usize) -> Result<Self> {
        require!((1..=MAX_AXES).contains(&axes), "the lattice has {axes} axes; it needs 1 to {MAX_AXES}");
        Ok(Self { shape: [0; MAX_AXES], ..Self::new(batch, &[1; MAX_AXES][..axes])? })
    }

    /// The grid or the lattice that has this [`shape`](Self::shape).
    #[doc(hidden)]
    pub fn with_shape(batch: u32, shape: &[u32]) -> Result<Self> {
        let is_lattice = !shape.is_empty() && shape.iter().all(|&extent| extent == 0);
        if is_lattice { Self::lattice(batch, shape.len()) } else { Self::new(batch, shape) }
    }

    /// Whether it has no bounds.
    pub fn is_lattice(&self) -> bool {
        self.shape[0] == 0
    }

    /// The number of samples.
    pub fn batch(&self) -> u32 {
        self.batch
    }

    /// The extent of each spatial axis.
    pub fn shape(&self) -> &[u32] {
        &self.shape[..self.axes]
    }

    /// The number of spatial axes.
    pub fn axes(&self) -> usize {
        self.axes
    }

    /// The number of cells in all samples together.
    pub fn cells(&self) -> u64 {
        self.shape().iter().fold(self.batch.into(), |cells, &extent| cells * u64::from(extent))
    }

    /// The row-major number of the cell that a row of coords names, or `None` if it lies outside.
    #[inline]
    pub fn cell(&self, coords: &[i32]) -> Option<u64> {
        let inside =
            |position: i32, extent| u32::try_from(position).ok().filter(|&position| position < extent);
        let (&sample, positions) = coords.split_first()?;
        let mut cell = u64::from(inside(sample, self.batch)?);
        for (&position, &extent) in positions.iter().zip(self.shape()) {
            cell = cell * u64::from(extent) + u64::from(inside(position, extent)?);
        }
        Some(cell)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_may_reach_two_to_the_63() {
        assert_eq!(Grid::new(8, &[1 << 20; 3]).unwrap().cells(), 1 << 63);
        assert!(Grid::new(9, &[1 << 20; 3]).is_err());
        assert!(Grid::new(1, &[1 << 30; 4]).is_err());
    }

    #[test]
    fn a_row_outside_has_no_cell() {
        let grid = Grid::new(2, &[4, 5]).unwrap();
        assert_eq!(grid.cell(&[1, 2, 3]), Some(33));
        for outside in [[2, 0, 0], [-1, 0, 0], [0, 1, -1], [0, 0, 5]] {
            assert_eq!(grid.cell(&outside), None);
        }
    }
}
