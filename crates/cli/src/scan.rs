//! From a scan to the voxels that a network expects.

use std::{array, path::Path};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use sparsefold::{DType, Device, Grid, Sites, Tensor, Voxelizer};
use sparsefold_io::PointCloud;
use sparsefold_net::{Architecture, simulated_sweep};

#[derive(Args)]
pub struct VoxelOptions {
    /// A voxel's size in metres: one value, or X,Y,Z [default: the network's]
    #[arg(long, value_name = "SIZE", value_delimiter = ',', allow_hyphen_values = true)]
    voxel_size: Option<Vec<f32>>,
    /// The box of points to keep: XMIN,YMIN,ZMIN,XMAX,YMAX,ZMAX [default: the network's]
    #[arg(long, value_name = "BOX", value_delimiter = ',', allow_hyphen_values = true)]
    range: Option<Vec<f32>>,
}

impl VoxelOptions {
    pub fn are_given(&self) -> bool {
        self.voxel_size.is_some() || self.range.is_some()
    }
}

/// The lowest and the highest x, y and z.
type Range = [[f32; 3]; 2];

/// The voxel size and range of the data set for which a network is known: KITTI, nuScenes or ScanNet.
fn defaults(network: Architecture) -> ([f32; 3], Option<Range>) {
    match network {
        Architecture::Second => ([0.05, 0.05, 0.1], Some([[0.0, -40.0, -3.0], [70.4, 40.0, 1.0]])),
        Architecture::CenterPoint => ([0.075, 0.075, 0.2], Some([[-54.0, -54.0, -5.0], [54.0, 54.0, 3.0]])),
        _ => ([0.02; 3], None),
    }
}

/// A range that holds every point, with a margin for rounding.
fn bounds(cloud: &PointCloud, size: [f32; 3]) -> Range {
    let axis = |axis: usize| cloud.values()[axis..].iter().copied().step_by(cloud.columns());
    let low = array::from_fn(|number| axis(number).fold(f32::INFINITY, f32::min));
    [low, array::from_fn(|number| axis(number).fold(low[number], f32::max).next_up() + 2.0 * size[number])]
}

/// Finite points, and how to voxelise them.
pub struct Scan {
    pub cloud: PointCloud,
    /// The points that were not finite.
    pub dropped: usize,
    voxelizer: Voxelizer,
    /// The network's grid, which may be a little larger than the voxelizer's.
    pub grid: Grid,
}

impl Scan {
    /// Reads the file, or else simulates a sweep.
    pub fn load(path: Option<&Path>, options: &VoxelOptions, network: Architecture) -> Result<Self> {
        let mut cloud = path.map_or_else(|| Ok(simulated_sweep(0).into()), sparsefold_io::read_points)?;
        let dropped = cloud.drop_non_finite();
        ensure!(!cloud.is_empty(), "the scan has no finite points");
        let (size, range) = defaults(network);
        let size = match options.voxel_size.as_deref() {
            None => size,
            Some(&[size]) => [size; 3],
            Some(&[x, y, z]) => [x, y, z],
            Some(size) => bail!("--voxel-size is {size:?}; give one value, or X,Y,Z"),
        };
        let [low, high] = match options.range.as_deref() {
            None => range.unwrap_or_else(|| bounds(&cloud, size)),
            Some(&[x0, y0, z0, x1, y1, z1]) => [[x0, y0, z0], [x1, y1, z1]],
            Some(range) => bail!("--range is {range:?}; give XMIN,YMIN,ZMIN,XMAX,YMAX,ZMAX"),
        };
        let voxelizer = Voxelizer::new(&size, &low, &high).context("check --voxel-size and --range")?;
        let mut shape = voxelizer.grid().shape().to_vec();
        match network {
            // The U-Net's halvings must leave no cell out.
            Architecture::UNet => shape.iter_mut().for_each(|extent| *extent = extent.next_multiple_of(32)),
            // The detectors' paddings are made for one more cell of height.
            _ => shape[0] += 1,
        }
        Ok(Self { cloud, dropped, voxelizer, grid: Grid::new(1, &shape)? })
    }

    /// The voxels, each with the mean of its first points as its features.
    pub fn voxelize(&self, device: &Device, dtype: DType) -> Result<(Sites, Tensor)> {
        let points = device.upload(self.cloud.values(), &[self.cloud.len(), self.cloud.columns()])?;
        let voxels = device.voxelize(&self.voxelizer, &points)?;
        let sites = Sites::new(copy_coords(device, &voxels.sites)?, self.grid)?;
        Ok((sites, device.cast(&voxels.means, dtype)?))
    }
}

/// Coords for new sites, which share no index with the old.
pub fn copy_coords(device: &Device, sites: &Sites) -> sparsefold::Result<Tensor> {
    device.cast(sites.coords(), DType::I32)
}
