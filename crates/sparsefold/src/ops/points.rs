//! From a sensor's bytes to a network's input.

use sparsefold_core::{
    DType, Grid, PointLayout, Result, Role, Sites, Tensor, VoxelFeature, Voxelizer, Voxels,
    ops::check::check_exactly, require,
};
use sparsefold_gpu::Edge;

use super::tensors::host_zeros;
use crate::Device;

/// All that decides how points become a network's input.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    /// It sorts them into voxels.
    pub voxelizer: Voxelizer,
    /// How each channel is made of a voxel.
    pub features: Vec<VoxelFeature>,
    /// The network's grid, which may be a little larger than the voxeliser's.
    pub grid: Grid,
}

impl Encoding {
    /// The columns that points must have.
    pub fn columns(&self) -> usize {
        let needs = self.features.iter().map(|&feature| match feature {
            VoxelFeature::Mean(column) => usize::from(column) + 1,
            VoxelFeature::Offset(_) | VoxelFeature::Count => 0,
        });
        needs.fold(self.voxelizer.grid().axes(), usize::max)
    }

    /// Fails unless it can be applied to points with so many columns.
    pub fn check(&self, columns: usize) -> Result<()> {
        let (needed, axes) = (self.columns(), self.voxelizer.grid().axes());
        require!(columns >= needed, "the points have {columns} columns; the model needs {needed}");
        for feature in &self.features {
            let is_beyond = matches!(feature, VoxelFeature::Offset(axis) if usize::from(*axis) >= axes);
            require!(!is_beyond, "the feature {feature:?} needs more than the voxels' {axes} axes");
        }
        Ok(())
    }
}

impl Device {
    /// Reads `i8` records of shape `[points, stride]` as rows of `f32`.
    #[doc(hidden)]
    pub fn unpack_points(&self, bytes: &Tensor, layout: &PointLayout) -> Result<Tensor> {
        self.check_records(bytes, layout)?;
        let shape = [bytes.rows(), layout.fields().len()];
        if self.programmable().is_none() {
            let (records, mut values) =
                (self.download_as::<u8>(bytes)?, host_zeros(shape[0].saturating_mul(shape[1]))?);
            for (record, row) in records.chunks(layout.stride()).zip(values.chunks_mut(shape[1])) {
                row.iter_mut().zip(layout.fields()).for_each(|(value, field)| *value = field.read(record));
            }
            return self.upload(&values, &shape);
        }
        let (fields, points) =
            (&self.field_table(layout)?, self.context().allocate(Role::Output, DType::F32, &shape)?);
        // SAFETY: the records and the table have the layout, and the points are new.
        unsafe { self.run_edge(&Edge::UnpackPoints { bytes, live: None, fields, points: &points }) }
            .map(|()| points)
    }

    /// Voxelises `f32` points. It returns their sites in the network's grid, those sites' features, and each point's voxel.
    #[doc(hidden)]
    pub fn encode(&self, encoding: &Encoding, points: &Tensor) -> Result<(Sites, Tensor, Tensor)> {
        let Encoding { voxelizer, features: recipe, grid } = encoding;
        encoding.check(points.columns())?;
        let voxels = self.voxelize(voxelizer, points)?;
        let sites = Sites::new(voxels.sites.coords().share(), *grid)?;
        let all_means = (0..=u16::MAX).take(points.columns()).map(VoxelFeature::Mean);
        let features = if recipe.iter().copied().eq(all_means) {
            voxels.means
        } else if self.programmable().is_none() {
            self.features_on_host(encoding, &voxels)?
        } else {
            let features =
                self.context().allocate(Role::Output, DType::F32, &[sites.rows(), recipe.len()])?;
            let (Voxels { means, counts, .. }, recipe) = (&voxels, &self.feature_table(recipe)?);
            // SAFETY: the recipe was checked against the columns, and the features are new.
            unsafe {
                self.run_edge(&Edge::MakeFeatures {
                    voxelizer,
                    sites: &sites,
                    means,
                    counts,
                    recipe,
                    features: &features,
                })?
            };
            features
        };
        Ok((sites, features, voxels.ids))
    }

    /// The points within the range whose voxel the cap left out. Only a scan that reaches the cap has to be looked at.
    #[doc(hidden)]
    pub fn capped_points(
        &self,
        voxelizer: &Voxelizer,
        points: &Tensor,
        voxels: usize,
        ids: &Tensor,
    ) -> Result<usize> {
        if voxels < voxelizer.max_voxels() {
            return Ok(0);
        }
        let (values, ids) = (self.download::<f32>(points)?, self.download::<i32>(ids)?);
        Ok(values
            .chunks(points.columns())
            .zip(ids)
            .filter(|&(point, id)| id < 0 && voxelizer.contains(point))
            .count())
    }

    fn features_on_host(
        &self,
        Encoding { voxelizer, features, .. }: &Encoding,
        voxels: &Voxels,
    ) -> Result<Tensor> {
        let (means, counts) = (self.download::<f32>(&voxels.means)?, self.download::<i32>(&voxels.counts)?);
        let (coords, low, size) =
            (self.download::<i32>(voxels.sites.coords())?, voxelizer.low(), voxelizer.size());
        let (mut values, axes) = (host_zeros(counts.len().saturating_mul(features.len()))?, size.len());
        let inputs = means.chunks(voxels.means.columns()).zip(coords.chunks(1 + axes)).zip(&counts);
        for (((means, coords), &count), row) in inputs.zip(values.chunks_mut(features.len().max(1))) {
            let place = |axis: usize| (means[axis] - low[axis]) / size[axis] - coords[axes - axis] as f32;
            for (value, feature) in row.iter_mut().zip(features) {
                *value = feature.value(means, place, count as usize, voxelizer.max_points());
            }
        }
        self.upload(&values, &[counts.len(), features.len()])
    }

    pub(crate) fn check_records(&self, bytes: &Tensor, layout: &PointLayout) -> Result<()> {
        self.context().check_tensor("the points", bytes)?;
        check_exactly("the points", bytes, DType::I8, &[bytes.rows(), layout.stride()])
    }

    /// The `fields` of `edges.c`.
    pub(crate) fn field_table(&self, layout: &PointLayout) -> Result<Tensor> {
        let rows = layout.fields().iter().map(|field| [field.offset, field.size, field.kind as usize]);
        self.table_of(rows)
    }

    /// The `recipe` of `edges.c`.
    pub(crate) fn feature_table(&self, features: &[VoxelFeature]) -> Result<Tensor> {
        self.table_of(features.iter().map(|&feature| match feature {
            VoxelFeature::Mean(column) => [0, column.into()],
            VoxelFeature::Offset(axis) => [1, axis.into()],
            VoxelFeature::Count => [2, 0],
        }))
    }

    /// A matrix of small numbers.
    pub(crate) fn table_of<const N: usize>(&self, rows: impl Iterator<Item = [usize; N]>) -> Result<Tensor> {
        let words = Vec::from_iter(rows.flatten().map(|number| number as i32));
        self.upload(&words, &[words.len() / N, N])
    }

    /// # Safety
    ///
    /// As for [`Programmable::run_edge`](sparsefold_gpu::Programmable::run_edge).
    pub(crate) unsafe fn run_edge(&self, edge: &Edge<'_>) -> Result<()> {
        // SAFETY: the context is this device's, and the caller vouches for the rest.
        unsafe { self.compiler()?.run_edge(self.context(), edge) }
    }
}
