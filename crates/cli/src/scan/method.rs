//! How a scan's points become the voxels that a network expects.

use std::array;

use anyhow::{Result, bail};
use sparsefold::{Grid, Voxelizer};
use sparsefold_net::{Architecture, Model, Voxelization};

use super::{Frame, VoxelOptions, options::Range};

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
pub enum Method {
    /// The mean of each column.
    Means(Voxelizer, Grid),
    Exported(Voxelization, Grid),
}

impl Method {
    pub fn new(
        expectation: Expectation<'_>,
        options: &VoxelOptions,
        frame: &Frame,
        bounds: [[f64; 3]; 2],
    ) -> Result<Self> {
        let voxelizer = |size, range| options.voxelizer(frame, bounds, size, range);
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

    pub fn voxelizer(&self) -> &Voxelizer {
        match self {
            Self::Means(voxelizer, _) => voxelizer,
            Self::Exported(voxelization, _) => voxelization.voxelizer(),
        }
    }

    pub fn grid(&self) -> &Grid {
        let (Self::Means(_, grid) | Self::Exported(_, grid)) = self;
        grid
    }

    /// Whether the network reads the points' own coordinate on an axis, which depends on the origin.
    pub fn reads_position(&self, axis: usize) -> bool {
        match self {
            Self::Means(..) => true,
            Self::Exported(voxelization, _) => voxelization.reads_column(axis as u16),
        }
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
