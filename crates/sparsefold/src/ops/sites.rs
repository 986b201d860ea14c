//! Making sites, and finding rows in them.

use sparsefold_core::{
    DType, Grid, Result, Rule, Rulebook, Sites, Tensor, Voxelizer, Voxels, Window, invalid,
    ops::{
        Inputs, check::check_exactly, prune::Prune, reach::Reach, table::Table, union::Union,
        voxelize::Voxelize,
    },
    require,
};

use crate::Device;

impl Device {
    /// Sorts `f32` points of shape `[points, columns]` into voxels, and waits for their number.
    ///
    /// The first columns are the position, and any others are features.
    pub fn voxelize(&self, voxelizer: &Voxelizer, points: &Tensor) -> Result<Voxels> {
        let (tensors, sites) = self.sites_of(Voxelize(*voxelizer), Inputs::new(&[Some(points)]))?;
        let [points, means, counts, ids] =
            tensors.into_slots().map(|tensor| tensor.expect("the definition describes it"));
        Ok(Voxels::new(sites, points, means, counts, ids))
    }

    /// The rulebook of an ordinary convolution or pooling layer. It waits for the number of output rows.
    ///
    /// Output cell `q` reads `q * stride - padding + tap * dilation`, and is active if that finds any row. On a
    /// [lattice](Grid::lattice) the active cells are instead the input's divided by the stride and rounded down, so that
    /// no row is dropped.
    pub fn strided(&self, input: &Sites, window: &Window) -> Result<Rulebook> {
        let sites = if input.grid().is_lattice() { window.tiling()? } else { *window };
        Rulebook::strided_onto(
            input,
            &self.sites_of(Reach::strided(sites), Inputs::default().on(&[input]))?.1,
            window,
        )
    }

    /// The rulebook of a transposed convolution. It waits for the number of output rows.
    ///
    /// Input cell `i` writes `i * stride - padding + tap * dilation`, and makes that cell active.
    pub fn transposed(&self, input: &Sites, window: &Window) -> Result<Rulebook> {
        self.reach(input, Reach::transposed(*window, []))
    }

    /// Like [`transposed`](Self::transposed), with an output grid of the given shape.
    pub fn transposed_within(&self, input: &Sites, window: &Window, shape: &[u32]) -> Result<Rulebook> {
        require!(!input.grid().is_lattice(), "a lattice has no shape to stay within; call transposed");
        window.check_axes(&Grid::new(input.grid().batch(), shape)?)?;
        let plain = window
            .axes()
            .iter()
            .zip(input.grid().shape())
            .map(|(axis, &extent)| axis.output_extent(Rule::Transposed, extent));
        self.reach(
            input,
            Reach::transposed(
                *window,
                shape.iter().zip(plain).map(|(&wanted, plain)| i64::from(wanted) - plain),
            ),
        )
    }

    /// The rulebook of a strided or transposed layer.
    #[doc(hidden)]
    pub fn reach(&self, input: &Sites, reach: Reach) -> Result<Rulebook> {
        reach.rulebook(input, &self.sites_of(reach, Inputs::default().on(&[input]))?.1)
    }

    /// A rulebook written out: for each offset and output row, the input row that it reads, or -1.
    ///
    /// The result is `i32`, of shape `[offsets, output rows]`.
    pub fn table(&self, rulebook: &Rulebook) -> Result<Tensor> {
        self.result(Table, Inputs::default().through(rulebook))
    }

    /// For each row of `queries`, the lowest row of `sites` with the same coords, or -1: `i32`, `[rows]`.
    pub fn locate(&self, sites: &Sites, queries: &Sites) -> Result<Tensor> {
        self.table(&Rulebook::matching(sites, queries)?)?.reshape(&[queries.rows()])
    }

    /// The cells of a grid that are active in any of the parts, in ascending order, or on a lattice in that of their
    /// first rows. It waits for their number.
    ///
    /// [`locate`](Self::locate) and [`gather`](Self::gather) move each part's features onto the result.
    pub fn union(&self, parts: &[&Sites]) -> Result<Sites> {
        let grid = *parts.first().ok_or_else(|| invalid!("a union needs at least one set of sites"))?.grid();
        if let Some(other) = parts.iter().find(|part| *part.grid() != grid) {
            return Err(invalid!("a union needs one grid, but got {grid:?} and {:?}", other.grid()));
        }
        Ok(self.sites_of(Union::default(), Inputs::default().on(parts))?.1)
    }

    /// Keeps the rows whose `i32` flag is not zero, in their order. It waits for their number.
    ///
    /// Returns their sites, and their row numbers with which to [`gather`](Self::gather) the features.
    pub fn prune(&self, sites: &Sites, keep: &Tensor) -> Result<(Sites, Tensor)> {
        check_exactly("the tensor of flags", keep, DType::I32, &[sites.rows()])?;
        let (tensors, kept) =
            self.sites_of(Prune { threshold: 0.0 }, Inputs::new(&[None, Some(keep)]).on(&[sites]))?;
        let [_, rows] = tensors.into_slots();
        Ok((kept, rows.expect("the definition describes it")))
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
                grid.cell(coords).is_some() || (grid.is_lattice() && (0..batch as i32).contains(&coords[0])),
                "row {row}, {coords:?}, is outside {batch} samples of {shape:?}"
            );
            require!(lowest as usize == row, "row {row}, {coords:?}, is a duplicate of row {lowest}");
        }
        Ok(())
    }
}
