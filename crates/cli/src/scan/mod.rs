//! From a scan to the voxels that a network expects.

mod method;
mod options;

use std::{array, borrow::Cow, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use sparsefold::{DType, Device, Grid, Sites, Tensor};
use sparsefold_io::{Coords, Point, PointCloud, PointFile, Summary, read_coords};
use sparsefold_net::{Architecture, Voxelization, simulated_sweep};

pub use self::{
    method::{Expectation, Method},
    options::VoxelOptions,
};
use crate::progress::Progress;

/// How the network sees the scan's positions: in metres, from an origin.
#[derive(Clone, Copy)]
pub struct Frame {
    /// In the scan's units.
    pub origin: [f64; 3],
    /// The lengths of those.
    pub metres: [f64; 3],
}

impl Frame {
    #[inline]
    pub fn seen(&self, position: [f64; 3]) -> [f64; 3] {
        array::from_fn(|axis| (position[axis] - self.origin[axis]) * self.metres[axis])
    }

    pub fn in_scan(&self, seen: [f64; 3]) -> [f64; 3] {
        array::from_fn(|axis| self.origin[axis] + seen[axis] / self.metres[axis])
    }
}

/// A file that has been read once, and how to voxelise it. Its points stay in the file.
///
/// A point is *kept* unless it is withheld, or its position or a field that the network gets is not finite.
pub struct Scan {
    pub file: PointFile<'static>,
    /// The numbers of the fields that the network gets.
    pub fields: Vec<usize>,
    pub summary: Summary,
    pub withheld: u64,
    pub frame: Frame,
    /// The box that `--range` gives, in that frame.
    pub range: Option<[[f64; 3]; 2]>,
    pub method: Method,
}

/// The kept points within the voxeliser's range: x, y, z and the fields of each, and its number in the file.
#[derive(Default)]
pub struct Rows {
    values: Vec<f32>,
    pub numbers: Vec<u64>,
}

/// A network's input.
pub struct Input {
    pub sites: Sites,
    pub features: Tensor,
    /// Each point's voxel or -1, if the device made the voxels.
    pub ids: Option<Tensor>,
}

impl Scan {
    /// Reads the file, or else simulates a sweep.
    pub fn load<'a>(
        path: Option<&Path>,
        options: &VoxelOptions,
        expectation: impl Into<Expectation<'a>>,
        progress: &Progress,
    ) -> Result<Self> {
        let expectation = expectation.into();
        let columns = match expectation {
            Expectation::BuiltIn(_) => None,
            Expectation::Model(model) => {
                Some(model.voxelization().map_or(model.channels(), Voxelization::columns))
            }
        };
        let file = path.map_or_else(simulate, |path| options.files.open(path))?;
        let metres = file.header().metres();
        let metres = metres.map_err(|why| {
            anyhow!("the scan cannot be voxelised: {why}, or state --units if that is wrong")
        })?;
        let fields = options.fields(file.header(), columns.map(|columns| columns.saturating_sub(3)))?;

        let (mut summary, mut withheld) = (Summary::default(), 0);
        progress.read("reading", &file, file.header().points, |_, point| {
            withheld += u64::from(point.is_withheld);
            summary.add(is_kept(point, &fields).then_some(point.position));
            Ok(())
        })?;
        let (points, others) = (summary.points, summary.points - withheld);
        if summary.kept == 0 && points > 0 {
            ensure!(withheld > 0, "none of the scan's {points} points is finite");
            bail!("{withheld} of the scan's points are withheld, and {others} not finite");
        }
        let frame = Frame { origin: options.origin(&summary, metres)?, metres };
        let method = Method::new(expectation, options, &frame, summary.bounds.unwrap_or_default())?;
        Ok(Self { range: options.range(&frame)?, file, fields, summary, withheld, frame, method })
    }

    /// The values of each point.
    pub fn channels(&self) -> usize {
        3 + self.fields.len()
    }

    pub fn keeps(&self, point: &Point<'_>) -> bool {
        is_kept(point, &self.fields)
    }

    /// Shows each kept point's number in the file, its position in the network's frame, and its fields.
    pub fn for_each(
        &self,
        stage: &'static str,
        progress: &Progress,
        mut visit: impl FnMut(u64, [f64; 3], &[f32]) -> Result<()>,
    ) -> Result<()> {
        let mut values = vec![0.0; self.fields.len()];
        progress.read(stage, &self.file, Some(self.summary.points), |number, point| {
            if !self.keeps(point) {
                return Ok(());
            }
            values.iter_mut().zip(&self.fields).for_each(|(value, &field)| *value = point.rounded(field));
            visit(number, self.frame.seen(point.position), &values)
        })
    }

    pub fn rows(&self, progress: &Progress) -> Result<Rows> {
        let mut rows = Rows::default();
        self.for_each("loading", progress, |number, position, fields| {
            let start = rows.values.len();
            let room = rows.values.try_reserve(self.channels()).and(rows.numbers.try_reserve(1));
            room.context("out of memory on cpu: the points within the range do not fit; narrow --range")?;
            rows.values.extend(position.map(|at| at as f32).iter().chain(fields));
            match self.method.voxelizer().contains(&rows.values[start..]) {
                true => rows.numbers.push(number),
                false => rows.values.truncate(start),
            }
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn voxelize(&self, rows: &Rows, device: &Device, dtype: DType) -> Result<Input> {
        let points = device.upload(&rows.values, &[rows.numbers.len(), self.channels()])?;
        let (sites, features, ids) = match &self.method {
            Method::Means(voxelizer, _) => {
                let voxels = device.voxelize(voxelizer, &points)?;
                (voxels.sites, voxels.means, voxels.ids)
            }
            Method::Exported(voxelization, _) => {
                let voxels = voxelization.voxelize(device, &points)?;
                (voxels.sites, voxels.features, voxels.ids)
            }
        };
        let sites = Sites::new(copy_coords(device, &sites)?, *self.method.grid())?;
        Ok(Input { sites, features: device.cast(&features, dtype)?, ids: Some(ids) })
    }
}

fn is_kept(point: &Point<'_>, fields: &[usize]) -> bool {
    !point.is_withheld && point.is_finite() && fields.iter().all(|&field| point.rounded(field).is_finite())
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
        let progress = Progress::new();
        let scan = Scan::load(path, options, network, &progress)?;
        return Ok(scan.voxelize(&scan.rows(&progress)?, device, DType::F32)?.sites);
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

fn simulate() -> Result<PointFile<'static>> {
    let mut cloud = PointCloud::new(vec!["intensity".into()]);
    for [x, y, z, intensity] in simulated_sweep(0) {
        cloud.push([x, y, z].map(f64::from), |_| intensity)?;
    }
    Ok(PointFile::of_cloud(Cow::Owned(cloud)))
}

/// Coords for new sites, which share no index with the old.
pub fn copy_coords(device: &Device, sites: &Sites) -> sparsefold::Result<Tensor> {
    device.cast(sites.coords(), DType::I32)
}
