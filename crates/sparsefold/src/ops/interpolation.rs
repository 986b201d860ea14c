//! From points to voxels and back.

use sparsefold_core::{
    Grid, Pooling, Result, Sites, Tensor,
    ops::{
        Backward, Inputs,
        points::{Corners, Interpolate, Splat},
    },
};

use crate::Device;

impl Device {
    /// The cells around each of some `f32` points `[points, 1 + axes]`, batch index first, and their multilinear weights.
    ///
    /// The sites have `2^axes` rows for each point, and the weights are `[points, 2^axes]`. [`locate`](Self::locate) turns
    /// the sites into the rows that [`interpolate`](Self::interpolate) and [`splat`](Self::splat) take.
    ///
    /// ```
    /// use sparsefold::{Device, Grid, Sites};
    ///
    /// let device = Device::best()?;
    /// let sites = Sites::new(device.upload(&[0, -1, /**/ 0, 0], &[2, 2])?, Grid::lattice(1, 1)?)?;
    /// let features = device.upload(&[10.0f32, 20.0], &[2, 1])?;
    ///
    /// let (corners, weights) = device.corners(&device.upload(&[0.0f32, -0.25], &[1, 2])?, *sites.grid())?;
    /// let rows = device.locate(&sites, &corners)?.reshape(weights.shape())?;
    /// assert_eq!(device.download::<f32>(&device.interpolate(&features, &rows, Some(&weights))?)?, [17.5]);
    /// # Ok::<(), sparsefold::Error>(())
    /// ```
    pub fn corners(&self, points: &Tensor, grid: Grid) -> Result<(Sites, Tensor)> {
        let outputs = self.run(&Corners.into(), Inputs::new(&[Some(points)]))?.tensors;
        let [weights, coords] =
            outputs.into_slots().map(|tensor| tensor.expect("the definition describes it"));
        Ok((Sites::new(coords, grid)?, weights))
    }

    /// Gives each point the weighted sum of some rows of `input`. Its gradient is a [`splat`](Self::splat) of sums.
    ///
    /// `rows` is `i32`, `[points, corners]`, and a number that is no row adds nothing. The weights are `f32`, of that shape.
    pub fn interpolate(&self, input: &Tensor, rows: &Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
        self.result(Interpolate, Inputs::new(&[Some(input), Some(rows), weights]))
    }

    /// Combines, for each of so many voxels, the weighted features of the points whose `rows` name it.
    ///
    /// The terms are taken in their order, so every run gives the same bits. A voxel with no points gets zeros.
    pub fn splat(
        &self,
        pooling: Pooling,
        input: &Tensor,
        rows: &Tensor,
        weights: Option<&Tensor>,
        voxels: usize,
    ) -> Result<Tensor> {
        self.result(Splat { pooling, voxels }, Inputs::new(&[Some(input), Some(rows), weights]))
    }

    /// The gradient of [`splat`](Self::splat)'s input. Of the points that equal a maximum, only the first gets its gradient.
    pub fn splat_gradient(
        &self,
        pooling: Pooling,
        input: &Tensor,
        rows: &Tensor,
        weights: Option<&Tensor>,
        upstream: &Tensor,
    ) -> Result<Tensor> {
        let (op, tensors) =
            (Splat { pooling, voxels: upstream.rows() }.into(), [Some(input), Some(rows), weights]);
        let (inputs, wanted) = (Inputs::new(&tensors), &[true]);
        let [_, tallies] =
            if pooling == Pooling::Sum { [None, None] } else { self.run(&op, inputs)?.tensors.into_slots() };
        let backward = Backward {
            runner: self,
            inputs,
            outputs: &[None, tallies.as_ref()],
            new_sites: None,
            upstream,
            wanted,
        };
        Ok(self.gradient(&op, &backward)?.into_result())
    }
}
