//! How a model's input is made from points.

use std::fmt;

use serde::{Deserialize, Serialize};
use sparsefold::{Device, Encoding, Error, Grid, Result, Sites, Tensor, Voxelizer};
use sparsefold_core::{VoxelFeature as Feature, require};

/// The voxeliser that a model was trained with, and how each channel of its input is made of a voxel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Settings", into = "Settings")]
pub struct Voxelization {
    settings: Settings,
    encoding: Encoding,
}

/// A model's input, and the way back to the points.
#[derive(Debug)]
#[non_exhaustive]
pub struct Voxelized {
    /// The voxels' sites in the model's grid, all in sample 0.
    pub sites: Sites,
    /// Their features: `f32`, `[voxels, channels]`.
    pub features: Tensor,
    /// Each point's voxel, or -1 if it has none: `i32`, `[points]`.
    pub ids: Tensor,
}

/// The part of the file format. `size`, `low` and `high` follow the points' columns, and `margin` the grid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    size: Vec<f32>,
    low: Vec<f32>,
    high: Vec<f32>,
    max_voxels: usize,
    max_points: usize,
    /// The cells by which the model's grid exceeds the voxeliser's.
    margin: Vec<u32>,
    features: Vec<Feature>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    sensor_frame: bool,
}

/// Every voxel has room for this many points, so a small file could otherwise ask for any amount of memory.
const MAX_POINTS: usize = 4096;

impl TryFrom<Settings> for Voxelization {
    type Error = Error;

    fn try_from(settings: Settings) -> Result<Self> {
        let Settings { size, low, high, max_voxels, max_points, margin, features, .. } = &settings;
        require!(*max_points <= MAX_POINTS, "a voxel keeps {max_points} points; the limit is {MAX_POINTS}");
        let voxelizer = Voxelizer::new(size, low, high)?.with_max_voxels(*max_voxels);
        let voxelizer = voxelizer.with_max_points(*max_points)?;
        let axes = size.len();
        require!(margin.len() == axes, "the margin {margin:?} needs {axes} values");
        let extents = voxelizer.grid().shape().iter().zip(margin);
        let shape: Vec<_> = extents.map(|(extent, &margin)| extent.saturating_add(margin)).collect();
        let encoding = Encoding { voxelizer, features: features.clone(), grid: Grid::new(1, &shape)? };
        encoding.check(encoding.columns())?;
        Ok(Self { settings, encoding })
    }
}

impl From<Voxelization> for Settings {
    fn from(voxelization: Voxelization) -> Self {
        voxelization.settings
    }
}

/// Some lines that describe it to a person.
impl fmt::Display for Voxelization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { size, low, high, max_voxels, max_points, features, .. } = &self.settings;
        let name = |feature: &Feature| match feature {
            Feature::Mean(column) => format!("mean:{column}"),
            Feature::Offset(axis) => format!("offset:{axis}"),
            Feature::Count => "count".into(),
        };
        writeln!(
            f,
            "Voxeliser: voxels of {size:?} from {low:?} to {high:?}, in a grid of {:?}",
            self.grid().shape()
        )?;
        writeln!(f, "Caps: {max_voxels} voxels, and {max_points} points in each")?;
        let features = Vec::from_iter(features.iter().map(name)).join(", ");
        write!(f, "Features: {features}, from points with {} columns", self.columns())
    }
}

impl Voxelization {
    /// The voxels' size, range and caps.
    pub fn voxelizer(&self) -> &Voxelizer {
        &self.encoding.voxelizer
    }

    /// The same features and margin on other voxels, such as those of another range.
    pub fn with_voxelizer(&self, voxelizer: Voxelizer) -> Result<Self> {
        let (size, low) = (voxelizer.size().to_vec(), voxelizer.low().to_vec());
        let cells = voxelizer.grid().shape().iter().rev();
        let high = low.iter().zip(&size).zip(cells).map(|((low, size), &cells)| low + size * cells as f32);
        let (max_voxels, max_points) = (voxelizer.max_voxels(), voxelizer.max_points());
        Settings { high: high.collect(), size, low, max_voxels, max_points, ..self.settings.clone() }
            .try_into()
    }

    /// Whether the model needs its sensor at the origin, and so must not be run beyond its own range in tiles.
    pub fn needs_sensor_frame(&self) -> bool {
        self.settings.sensor_frame
    }

    /// Whether the model reads this column's own value, and not just its place within a voxel.
    #[doc(hidden)]
    pub fn reads_column(&self, column: u16) -> bool {
        self.settings.features.contains(&Feature::Mean(column))
    }

    /// The model's grid, which may be a little larger than the voxeliser's.
    pub fn grid(&self) -> &Grid {
        &self.encoding.grid
    }

    /// All that a device needs to apply it.
    #[doc(hidden)]
    pub fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    /// The columns that points must have. Any further ones are ignored.
    pub fn columns(&self) -> usize {
        self.encoding.columns()
    }

    /// Makes a model's input of `f32` points of shape `[points, columns]`. It waits for the device.
    pub fn voxelize(&self, device: &Device, points: &Tensor) -> Result<Voxelized> {
        let (sites, features, ids) = device.encode(&self.encoding, points)?;
        Ok(Voxelized { sites, features, ids })
    }

    /// The features of a voxel that keeps `count` points. `offset` gives their mean's place in it, from 0 to 1.
    #[doc(hidden)]
    pub fn features(
        &self,
        means: &[f32],
        offset: impl Fn(usize) -> f32,
        count: usize,
    ) -> impl Iterator<Item = f32> {
        self.settings
            .features
            .iter()
            .map(move |feature| feature.value(means, &offset, count, self.settings.max_points))
    }

    /// Fails unless it makes the input of a model with these axes and channels.
    pub(crate) fn check(&self, axes: usize, channels: usize) -> Result<()> {
        let (own_axes, features) = (self.grid().axes(), self.settings.features.len());
        require!(own_axes == axes, "the voxels have {own_axes} axes, and the model's input {axes}");
        require!(features == channels, "a voxel has {features} features, and the model reads {channels}");
        Ok(())
    }
}
