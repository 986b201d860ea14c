//! From points to voxels.

use pyo3::prelude::*;

use crate::{
    call::Call,
    error::{exception, size},
    place::Place,
};

/// The cells into which points are sorted, and the caps on voxels and on their points.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Voxelizer(sparsefold::Voxelizer);

#[pymethods]
impl Voxelizer {
    #[new]
    fn new(
        voxel: Vec<f32>,
        low: Vec<f32>,
        high: Vec<f32>,
        max_voxels: &Bound<'_, PyAny>,
        max_points: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let (voxels, points) = (size("cap on voxels", max_voxels)?, size("cap on points", max_points)?);
        let voxelizer = sparsefold::Voxelizer::new(&voxel, &low, &high).map_err(exception)?;
        voxelizer
            .with_max_voxels(voxels as usize)
            .with_max_points(points as usize)
            .map(Self)
            .map_err(exception)
    }

    #[getter]
    fn shape(&self) -> Vec<u32> {
        self.0.grid().shape().to_vec()
    }

    /// The voxels' points, coords, counts and means, and each point's voxel.
    fn voxelize<'py>(&self, points: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let what = "the point cloud";
        let call = Call::new(points.py(), &Place::nearest(what, points)?)?;
        let points = call.view(what, points)?;
        let voxels = call.run(|device| device.voxelize(&self.0, &points))?;
        let results = [&voxels.points, voxels.sites.coords(), &voxels.counts, &voxels.means, &voxels.ids];
        results.into_iter().map(|tensor| call.output(tensor)).collect()
    }
}
