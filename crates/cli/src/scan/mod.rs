//! From a scan to the voxels that a network expects.

mod options;

use std::{array, path::Path};

use anyhow::{Result, bail, ensure};
use sparsefold::{DType, Device, Grid, Sites, Tensor, Voxelizer};
use sparsefold_io::{Coords, PointCloud, read_coords};
use sparsefold_net::{Architecture, Model, Voxelization, simulated_sweep};

use self::options::Range;
pub use self::options::VoxelOptions;

/// What a scan is prepared for.
#[derive(Clone, Copy)]
pub enum Expectation<'a> {
    BuiltIn(Architecture),
    Model(&'a Model),
}

impl From<Architecture> for Expectation<'_> {
    fn from(architecture: Architecture) -> Self {
        Self::BuiltIn(architecture)
    }
}

/// How points become a network's input, in a grid that may be a little larger than the voxeliser's.
enum Method {
    /// The mean of each column.
    Means(Voxelizer, Grid),
    Exported(Voxelization, Grid),
}

impl Method {
    fn new(
        expectation: Expectation<'_>,
        options: &VoxelOptions,
        cloud: &PointCloud,
        origin: [f64; 3],
    ) -> Result<Self> {
        let voxelizer = |size, range| options.voxelizer(cloud, origin, size, range);
        let exported = match expectation {
            Expectation::BuiltIn(network) => {
                let (size, range) = defaults(network);
                let voxelizer = voxelizer(Some(size), range)?;
                let mut shape = voxelizer.grid().shape().to_vec();
                match network {
                    // The U-Net's halvings must leave no cell out.
                    Architecture::UNet => {
                        shape.iter_mut().for_each(|extent| *extent = extent.next_multiple_of(32))
                    }
                    // The detectors' paddings are made for one more cell of height.
                    _ => shape[0] += 1,
                }
                return Ok(Self::Means(voxelizer, Grid::new(1, &shape)?));
            }
            Expectation::Model(model) => model.voxelization(),
        };
        let Some(exported) = exported else {
            return voxelizer(None, None).map(|voxelizer| Self::Means(voxelizer, *voxelizer.grid()));
        };
        if !options.are_given() {
            return Ok(Self::Exported(exported.clone(), *exported.grid()));
        }
        let own = exported.voxelizer();
        let (&[x, y, z], &[depth, height, width]) = (own.low(), own.grid().shape()) else {
            bail!("the model's voxels do not have three axes; leave out --voxel-size and --range");
        };
        let (size, low, cells): ([f32; 3], _, _) =
            (own.size().try_into()?, [x, y, z], [width, height, depth]);
        let high = array::from_fn(|axis| low[axis] + size[axis] * cells[axis] as f32);
        // The model's cap on voxels was set for its own size and range.
        let changed = voxelizer(Some(size), Some([low, high]))?.with_max_points(own.max_points())?;
        // As many halvings must leave no cell out as in the model's own grid, whose margin is kept.
        let extent = |axis: usize| {
            let [own, whole, new] =
                [own.grid(), exported.grid(), changed.grid()].map(|grid| grid.shape()[axis]);
            new.next_multiple_of(1 << own.trailing_zeros().min(6)).saturating_add(whole - own)
        };
        Ok(Self::Exported(exported.with_voxelizer(changed)?, Grid::new(1, &[0, 1, 2].map(extent))?))
    }
}

/// The voxel size and range of the data set for which a network is known: KITTI, nuScenes or ScanNet.
fn defaults(network: Architecture) -> ([f32; 3], Option<Range>) {
    match network {
        Architecture::Second => ([0.05, 0.05, 0.1], Some([[0.0, -40.0, -3.0], [70.4, 40.0, 1.0]])),
        Architecture::CenterPoint => ([0.075, 0.075, 0.2], Some([[-54.0, -54.0, -5.0], [54.0, 54.0, 3.0]])),
        _ => ([0.02; 3], None),
    }
}

/// Finite points, and how to voxelise them.
pub struct Scan {
    /// The points, with only the fields that the network gets.
    pub cloud: PointCloud,
    pub origin: [f64; 3],
    rows: Vec<f32>,
    method: Method,
}

/// A network's input, and each point's voxel or -1.
pub struct Input {
    pub sites: Sites,
    pub features: Tensor,
    pub ids: Tensor,
}

impl Scan {
    /// Reads the file, or else simulates a sweep.
    pub fn load<'a>(
        path: Option<&Path>,
        options: &VoxelOptions,
        expectation: impl Into<Expectation<'a>>,
    ) -> Result<Self> {
        let expectation = expectation.into();
        let columns = match expectation {
            Expectation::BuiltIn(_) => None,
            Expectation::Model(model) => {
                Some(model.voxelization().map_or(model.channels(), Voxelization::columns))
            }
        };
        let mut cloud = path.map_or_else(simulate, |path| options.files.read(path))?;
        ensure!(
            !cloud.is_empty() || cloud.dropped() == 0,
            "none of the scan's {} points is finite",
            cloud.dropped()
        );
        cloud = cloud.select(&options.fields(&cloud, columns.map(|columns| columns.saturating_sub(3)))?)?;
        let origin = options.origin(&cloud)?;
        let method = Method::new(expectation, options, &cloud, origin)?;
        Ok(Self { rows: cloud.to_rows(origin)?, cloud, origin, method })
    }

    /// The values of each point.
    pub fn channels(&self) -> usize {
        3 + self.cloud.fields().len()
    }

    pub fn voxelizer(&self) -> &Voxelizer {
        match &self.method {
            Method::Means(voxelizer, _) => voxelizer,
            Method::Exported(voxelization, _) => voxelization.voxelizer(),
        }
    }

    pub fn voxelize(&self, device: &Device, dtype: DType) -> Result<Input> {
        let points = device.upload(&self.rows, &[self.cloud.len(), self.channels()])?;
        let (sites, features, ids, grid) = match &self.method {
            Method::Means(voxelizer, grid) => {
                let voxels = device.voxelize(voxelizer, &points)?;
                (voxels.sites, voxels.means, voxels.ids, grid)
            }
            Method::Exported(voxelization, grid) => {
                let voxels = voxelization.voxelize(device, &points)?;
                (voxels.sites, voxels.features, voxels.ids, grid)
            }
        };
        let sites = Sites::new(copy_coords(device, &sites)?, *grid)?;
        Ok(Input { sites, features: device.cast(&features, dtype)?, ids })
    }
}

/// The voxels in a `.npy` file of integers, or else those of a scan as the network would have them.
pub fn load_sites(
    path: Option<&Path>,
    options: &VoxelOptions,
    network: Architecture,
    device: &Device,
) -> Result<Sites> {
    let array = path.filter(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("npy")));
    let Some(Coords { values, columns, .. }) = array.map(read_coords).transpose()?.flatten() else {
        return Ok(Scan::load(path, options, network)?.voxelize(device, DType::F32)?.sites);
    };
    ensure!(
        !options.are_given(),
        "an array of integers holds voxels already; leave out --voxel-size and --range"
    );
    let extent =
        |column| values.iter().skip(column).step_by(columns).fold(0, |most, &at| at.max(most)) as u32 + 1;
    let extents: Vec<_> = (0..columns).map(extent).collect();
    let coords = device.upload(&values, &[values.len() / columns, columns])?;
    Ok(Sites::new(coords, Grid::new(extents[0], &extents[1..])?)?)
}

fn simulate() -> Result<PointCloud> {
    let mut cloud = PointCloud::new(vec!["intensity".into()]);
    for [x, y, z, intensity] in simulated_sweep(0) {
        cloud.push([x, y, z].map(f64::from), |_| intensity)?;
    }
    Ok(cloud)
}

/// Coords for new sites, which share no index with the old.
pub fn copy_coords(device: &Device, sites: &Sites) -> sparsefold::Result<Tensor> {
    device.cast(sites.coords(), DType::I32)
}
