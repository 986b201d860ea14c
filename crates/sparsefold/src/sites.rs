//! Making sites, and finding rows in them.

use sparsefold_core::{
    DType, Grid, MAX_ROWS, Result, Rule, Rulebook, Sites, Tensor, Voxelizer, Voxels, Window, invalid, require,
};

use crate::{Device, recording::Levels, validate::check_channels};

/// The window that joins equal coords.
fn point_window(grid: &Grid) -> Result<Window> {
    Window::new(&vec![1; grid.axes()])
}

impl Device {
    /// Sorts `f32` points of shape `[points, columns]` into voxels, and waits for their number.
    ///
    /// The first columns are the position, and any others are features.
    pub fn voxelize(&self, voxelizer: &Voxelizer, points: &Tensor) -> Result<Voxels> {
        let (rows, columns, axes) = (points.rows(), points.columns(), voxelizer.grid().axes());
        self.check_exactly("the point cloud", points, DType::F32, &[rows, columns])?;
        check_channels("the point cloud", columns)?;
        require!(columns >= axes, "the points have {columns} columns; the voxelizer needs at least {axes}");
        require!(rows <= MAX_ROWS, "there are {rows} points; the limit is {MAX_ROWS}");
        // SAFETY: checked above.
        unsafe { self.operations().voxelize(self.context(), voxelizer, points) }
    }

    /// The rulebook of an ordinary convolution or pooling layer. It waits for the number of output rows.
    ///
    /// Output cell `q` reads `q * stride - padding + tap * dilation`, and is active if that finds any row.
    pub fn strided(&self, input: &Sites, window: &Window) -> Result<Rulebook> {
        let output = self.reach(input, window, Rule::Strided, window.strided_grid(input.grid())?)?;
        Rulebook::strided_onto(input, &output, window)
    }

    /// The rulebook of a transposed convolution. It waits for the number of output rows.
    ///
    /// Input cell `i` writes `i * stride - padding + tap * dilation`, and makes that cell active.
    pub fn transposed(&self, input: &Sites, window: &Window) -> Result<Rulebook> {
        self.transposed_within(input, window, window.transposed_grid(input.grid())?.shape())
    }

    /// Like [`transposed`](Self::transposed), with an output grid of the given shape.
    pub fn transposed_within(&self, input: &Sites, window: &Window, shape: &[u32]) -> Result<Rulebook> {
        let output = self.reach(input, window, Rule::Transposed, Grid::new(input.grid().batch(), shape)?)?;
        Rulebook::transposed_onto(input, &output, window)
    }

    fn reach(&self, sources: &Sites, window: &Window, rule: Rule, grid: Grid) -> Result<Sites> {
        self.check_device("the tensor of coords", sources.device())?;
        window.check_axes(sources.grid())?;
        window.check_axes(&grid)?;
        if let Some(Levels::Taped(levels)) = self.levels.as_deref() {
            let output = levels.next(self, sources, window, rule, grid)?;
            // SAFETY: the arguments were checked, the context holds a tape, and the output is bounded and new.
            unsafe { self.operations().reach_onto(self.context(), sources, window, rule, &output)? };
            return Ok(output);
        }
        // SAFETY: the arguments were checked, and `reach` returns distinct cells of the grid in order.
        let output = unsafe {
            Sites::ordered(self.operations().reach(self.context(), sources, window, rule, &grid)?, grid)?
        };
        if let Some(Levels::Counted(counts)) = self.levels.as_deref() {
            counts.note(output.rows())?;
        }
        Ok(output)
    }

    /// A rulebook written out: for each offset and output row, the input row that it reads, or -1.
    ///
    /// The result is `i32`, of shape `[offsets, output rows]`.
    pub fn table(&self, rulebook: &Rulebook) -> Result<Tensor> {
        self.check_device("the rulebook", rulebook.input().device())?;
        let shape = [rulebook.offsets(), rulebook.output().rows()];
        // SAFETY: the rulebook is on this device, and the output has the table's shape.
        self.produce(DType::I32, &shape, |operations, context, output| unsafe {
            operations.table(context, rulebook.forward(), output)
        })
    }

    /// For each row of `queries`, the lowest row of `sites` with the same coords, or -1: `i32`, `[rows]`.
    pub fn locate(&self, sites: &Sites, queries: &Sites) -> Result<Tensor> {
        let rulebook = Rulebook::strided_onto(sites, queries, &point_window(sites.grid())?)?;
        self.table(&rulebook)?.reshape(&[queries.rows()])
    }

    /// The cells of a grid that are active in any of the parts, in ascending order. It waits for their number.
    ///
    /// [`locate`](Self::locate) and [`gather`](Self::gather) move each part's features onto the result.
    pub fn union(&self, parts: &[&Sites]) -> Result<Sites> {
        let grid = *parts.first().ok_or_else(|| invalid!("a union needs at least one set of sites"))?.grid();
        if let Some(other) = parts.iter().find(|part| *part.grid() != grid) {
            return Err(invalid!("a union needs one grid, but got {grid:?} and {:?}", other.grid()));
        }
        let coords: Vec<_> = parts.iter().map(|part| part.coords()).collect();
        self.reach(&Sites::new(self.join(&coords, 0)?, grid)?, &point_window(&grid)?, Rule::Strided, grid)
    }

    /// Keeps the rows whose `i32` flag is not zero, in their order. It waits for their number.
    ///
    /// Returns their sites, and their row numbers with which to [`gather`](Self::gather) the features.
    pub fn prune(&self, sites: &Sites, keep: &Tensor) -> Result<(Sites, Tensor)> {
        self.check_exactly("the tensor of flags", keep, DType::I32, &[sites.rows()])?;
        // SAFETY: checked above.
        let rows = unsafe { self.operations().nonzero(self.context(), keep)? };
        Ok((Sites::new(self.gather(sites.coords(), &rows)?, *sites.grid())?, rows))
    }

    /// Fails, naming the first such row, if any row repeats a site or lies outside the grid or the batch.
    ///
    /// Both are legal, so nothing else checks for them. This copies the coords to the host.
    pub fn check_sites(&self, sites: &Sites) -> Result<()> {
        let lowest = self.download::<i32>(&self.locate(sites, sites)?)?;
        let (grid, coords) = (sites.grid(), self.download::<i32>(sites.coords())?);
        for (row, (coords, &lowest)) in coords.chunks(1 + grid.axes()).zip(&lowest).enumerate() {
            let (batch, shape) = (grid.batch(), grid.shape());
            require!(
                grid.cell(coords).is_some(),
                "row {row}, {coords:?}, is outside {batch} samples of {shape:?}"
            );
            require!(lowest as usize == row, "row {row}, {coords:?}, is a duplicate of row {lowest}");
        }
        Ok(())
    }
}
