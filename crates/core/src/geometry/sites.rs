//! The active sites of a sparse tensor.

use std::sync::Arc;

use crate::{DType, Derived, Extents, Grid, Result, Selector, Tensor, require};

/// The most rows that a sparse tensor may have.
pub const MAX_ROWS: usize = 1_000_000_000;

/// Where each row of a sparse tensor lies. Clones share the coords and the index that is built on them.
///
/// Rows may repeat a site, and may lie outside the grid. A look-up finds the lowest row that has exactly
/// the coords asked for.
#[derive(Clone, Debug)]
pub struct Sites(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    coords: Tensor,
    grid: Grid,
    is_ordered: bool,
    extents: Option<Extents>,
    derived: Derived,
}

impl Sites {
    /// Sites from `i32` coords of shape `[rows, 1 + axes]`: the batch index, then a cell on each axis.
    pub fn new(coords: Tensor, grid: Grid) -> Result<Self> {
        Self::build(coords, grid, false, None)
    }

    /// Sites that an operation has made. With `extents` they are on a tape, and only the device knows how many of
    /// their rows are in use, and how much of the grid.
    ///
    /// # Safety
    ///
    /// Any record must exist. If `is_ordered`, the rows in use must be distinct and, unless the grid is a lattice, lie
    /// inside it in ascending order: backends leave out checks for such sites.
    #[doc(hidden)]
    pub unsafe fn derive(
        coords: Tensor,
        grid: Grid,
        is_ordered: bool,
        extents: Option<Extents>,
    ) -> Result<Self> {
        Self::build(coords, grid, is_ordered, extents)
    }

    /// Sites with no rows and no device, on which operations can be checked before any input exists.
    #[doc(hidden)]
    pub fn meta(grid: Grid) -> Result<Self> {
        Self::new(Tensor::meta(DType::I32, &[0, 1 + grid.axes()])?, grid)
    }

    fn build(coords: Tensor, grid: Grid, is_ordered: bool, extents: Option<Extents>) -> Result<Self> {
        let (dtype, shape, width) = (coords.dtype(), coords.shape(), 1 + grid.axes());
        require!(dtype == DType::I32, "the coords are {dtype}; they must be i32");
        require!(
            shape.len() == 2 && shape[1] == width,
            "the coords have shape {shape:?}; the grid {:?} needs [rows, {width}], batch index first",
            grid.shape()
        );
        require!(shape[0] <= MAX_ROWS, "there are {} rows of coords; the limit is {MAX_ROWS}", shape[0]);
        Ok(Self(Arc::new(Inner { coords, grid, is_ordered, extents, derived: Derived::default() })))
    }

    /// The coords, of shape `[rows, 1 + axes]`.
    pub fn coords(&self) -> &Tensor {
        &self.0.coords
    }

    /// The grid.
    pub fn grid(&self) -> &Grid {
        &self.0.grid
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.0.coords.rows()
    }

    /// The device that holds the coords.
    pub fn device(&self) -> Selector {
        self.0.coords.device()
    }

    /// Whether one is a clone of the other.
    #[doc(hidden)]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether the rows are known to be distinct, inside the grid and in ascending order.
    #[doc(hidden)]
    pub fn is_ordered(&self) -> bool {
        self.0.is_ordered && !self.0.grid.is_lattice()
    }

    /// Whether the rows are known to be distinct.
    #[doc(hidden)]
    pub fn is_distinct(&self) -> bool {
        self.0.is_ordered
    }

    /// The true size, if the coords and the grid are only bounds.
    #[doc(hidden)]
    pub fn extents(&self) -> Option<&Extents> {
        self.0.extents.as_ref()
    }

    /// The rows for which plans are chosen.
    #[doc(hidden)]
    pub fn usual_rows(&self) -> usize {
        self.extents().map_or(self.rows(), |extents| extents.usual_rows)
    }

    /// The power of two that stands for its rows wherever they decide the order of a sum.
    #[doc(hidden)]
    pub fn planned_rows(&self) -> usize {
        self.usual_rows().next_power_of_two()
    }

    /// The backend's indexes of these sites.
    #[doc(hidden)]
    pub fn derived(&self) -> &Derived {
        &self.0.derived
    }
}
