//! From a scan to the voxels that a network expects.

use std::{array, path::Path};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use sparsefold::{DType, Device, Grid, Sites, Tensor, Voxelizer};
use sparsefold_io::PointCloud;
use sparsefold_net::{Architecture, Model, Voxelization, simulated_sweep};

use crate::reading::FileOptions;

#[derive(Args)]
pub struct VoxelOptions {
    /// A voxel's size: one value, or X,Y,Z [default: the network's]
    #[arg(
        long,
        value_name = "SIZE",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Voxels"
    )]
    voxel_size: Option<Vec<f32>>,
    /// The box of points to keep: XMIN,YMIN,ZMIN,XMAX,YMAX,ZMAX [default: the network's, around the origin]
    #[arg(
        long,
        value_name = "BOX",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Voxels"
    )]
    range: Option<Vec<f64>>,
    /// The place that the network sees as 0,0,0 [default: 0,0,0, or the middle of a scan far from there]
    #[arg(
        long,
        value_name = "X,Y,Z",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Voxels"
    )]
    origin: Option<Vec<f64>>,
    /// The fields that follow x, y and z into the network [default: intensity, ring and unnamed columns]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = "Voxels")]
    fields: Option<Vec<String>>,
    #[command(flatten)]
    files: FileOptions,
}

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

/// The lowest and the highest x, y and z, as seen from the origin.
type Range = [[f32; 3]; 2];

impl VoxelOptions {
    pub fn are_given(&self) -> bool {
        self.voxel_size.is_some() || self.range.is_some()
    }

    fn size(&self) -> Result<Option<[f32; 3]>> {
        Ok(match self.voxel_size.as_deref() {
            None => None,
            Some(&[size]) => Some([size; 3]),
            Some(&[x, y, z]) => Some([x, y, z]),
            Some(size) => bail!("--voxel-size is {size:?}; give one value, or X,Y,Z"),
        })
    }

    fn range(&self, origin: [f64; 3]) -> Result<Option<Range>> {
        Ok(match self.range.as_deref() {
            None => None,
            Some(&[x0, y0, z0, x1, y1, z1]) => Some(seen_from(origin, [[x0, y0, z0], [x1, y1, z1]])),
            Some(range) => bail!("--range is {range:?}; give XMIN,YMIN,ZMIN,XMAX,YMAX,ZMAX"),
        })
    }

    fn origin(&self, cloud: &PointCloud) -> Result<[f64; 3]> {
        // Past this, `f32` no longer tells millimetres apart.
        const FAR: f64 = 16384.0;
        let median = |axis: usize| {
            let sample = cloud.positions().iter().step_by(cloud.len() / 100_000 + 1);
            let mut values: Vec<_> = sample.map(|position| position[axis]).collect();
            let middle = values.len() / 2;
            values.select_nth_unstable_by(middle, f64::total_cmp).1.round()
        };
        match self.origin.as_deref() {
            None if cloud.is_empty() => Ok([0.0; 3]),
            None => Ok(Some(array::from_fn(median))
                .filter(|middle| middle.iter().any(|at| at.abs() > FAR))
                .unwrap_or_default()),
            Some(&[x, y, z]) if (x + y + z).is_finite() => Ok([x, y, z]),
            Some(origin) => bail!("--origin is {origin:?}; give X,Y,Z"),
        }
    }

    /// The numbers of the fields that the network gets. A model says how many it `needs`.
    fn fields(&self, cloud: &PointCloud, needs: Option<usize>) -> Result<Vec<usize>> {
        let (known, listed) = (cloud.fields(), cloud.fields().join(", "));
        let listed = if known.is_empty() { "only x, y and z" } else { &listed };
        let find = |name: &str| known.iter().position(|own| own.eq_ignore_ascii_case(name));
        let mut fields: Vec<_> = match &self.fields {
            Some(names) => {
                let find = |name: &String| {
                    find(name).with_context(|| format!("--fields names {name}, and the scan has {listed}"))
                };
                names.iter().filter(|name| !name.is_empty()).map(find).collect::<Result<_>>()?
            }
            None => {
                let intensity = ["intensity", "scalar_intensity", "reflectance"].into_iter().find_map(find);
                let unnamed = (0..known.len()).filter(|&field| known[field].starts_with("column"));
                intensity.into_iter().chain(find("ring")).chain(unnamed).collect()
            }
        };
        if let Some(needs) = needs {
            ensure!(
                fields.len() == needs || fields.len() > needs && self.fields.is_none(),
                "the model takes {needs} fields after x, y and z, and the scan has {listed}; name them with --fields"
            );
            fields.truncate(needs);
        }
        Ok(fields)
    }

    /// Voxels of the size and in the range that were given, or else of these. With no range, they hold every point.
    fn voxelizer(
        &self,
        cloud: &PointCloud,
        origin: [f64; 3],
        size: Option<[f32; 3]>,
        range: Option<Range>,
    ) -> Result<Voxelizer> {
        let size =
            self.size()?.or(size).context("the model was exported with no voxeliser; give --voxel-size")?;
        let [low, high] = self.range(origin)?.or(range).unwrap_or_else(|| {
            let [low, high] = seen_from(origin, cloud.bounds().unwrap_or_default());
            [low, array::from_fn(|axis| high[axis].next_up() + 2.0 * size[axis])]
        });
        Voxelizer::new(&size, &low, &high).context("check --voxel-size and --range")
    }
}

fn seen_from(origin: [f64; 3], corners: [[f64; 3]; 2]) -> Range {
    corners.map(|corner| array::from_fn(|axis| (corner[axis] - origin[axis]) as f32))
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
