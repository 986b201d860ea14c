//! One pass over all the points within a range, which the device voxelises.

use std::array;

use anyhow::{Result, ensure};
use sparsefold::{DType, Device, Grid};
use sparsefold_io::PointCloud;
use sparsefold_net::OutputKind;

use super::{
    Outcome,
    engine::{Engine, Finished},
    labels::{Labels, label},
};
use crate::{progress::Progress, scan::Scan};

pub fn run(scan: &Scan, engine: &Engine<'_>, labels: &mut Labels, progress: &Progress) -> Result<Outcome> {
    let (network, points) = (&engine.networks[0], scan.rows(progress)?);
    let (device, info) = (network.device(), &network.outputs()[0]);
    let prepare = |device: &Device, dtype: DType| scan.voxelize(&points, device, dtype);
    progress.start("labelling", Some(1));
    engine.warm_up(&prepare)?;
    let Finished { input, output, values, measures } = engine.run(network, &prepare, None, true)?;
    let ids = input.ids.as_ref().map(|ids| device.download::<i32>(ids)).transpose()?.unwrap_or_default();
    let grid = *input.sites.grid();

    let mut cells = None;
    if info.kind == OutputKind::Sparse && labels.are_wanted() {
        let rows = Vec::from_iter(values.chunks(info.channels).map(|row| (label(row), row)));
        let coords = device.download::<i32>(output.sites.coords())?;
        if *output.sites.grid() == grid && coords == device.download::<i32>(input.sites.coords())? {
            for (&point, &id) in points.numbers.iter().zip(&ids) {
                if let Ok(voxel) = usize::try_from(id) {
                    labels.push(point, rows[voxel].0, rows[voxel].1)?;
                }
            }
        } else {
            (0..).zip(rows).try_for_each(|(number, (label, row))| labels.push(number, label, row))?;
            cells = Some(middles(scan, &coords, output.sites.grid())?);
        }
    }
    Ok(Outcome {
        grid,
        voxels: input.sites.rows() as u64,
        tiles: (0..engine.networks.len()).map(|device| usize::from(device == 0)).collect(),
        measures,
        outside: scan.summary.kept.saturating_sub(points.numbers.len() as u64),
        capped: ids.iter().filter(|&&id| id < 0).count() as u64,
        unfamiliar: 0,
        cells,
    })
}

/// The middles of an output's cells, in the scan's coordinates.
fn middles(scan: &Scan, coords: &[i32], grid: &Grid) -> Result<PointCloud> {
    let (inner, outer, voxelizer) = (scan.method.grid().shape(), grid.shape(), scan.method.voxelizer());
    ensure!(outer.len() <= 3, "the output's cells have {} axes, so they are not places", outer.len());
    let mut cloud = PointCloud::default();
    for site in coords.chunks(1 + outer.len()) {
        // The output's grid spans the same box as the input's. Their axes are the points' in reverse.
        let middle = |axis: usize| {
            let Some(reverse) = outer.len().checked_sub(axis + 1) else { return 0.0 };
            let step =
                f64::from(voxelizer.size()[axis]) * f64::from(inner[reverse]) / f64::from(outer[reverse]);
            f64::from(voxelizer.low()[axis]) + (f64::from(site[1 + reverse]) + 0.5) * step
        };
        cloud.push(scan.frame.in_scan(array::from_fn(middle)), |_| 0.0)?;
    }
    Ok(cloud)
}
