//! Calibrates a model for int8 on simulated sweeps, and fails unless it keeps 98% of the `f32` labels of another.
//!
//! `quantize MODEL [SCAN]` takes a model that reads x, y and z and scores classes, and a scan to label.

use std::{env, error::Error};

use sparsefold_net::{DType, Device, Model, Network, Result, Sites, Tensor, simulated_sweep};

fn labels(device: &Device, model: &Model, (sites, features): &(Sites, Tensor)) -> Result<Vec<usize>> {
    let scores = Network::new(device, model, DType::F32)?.run(sites, features)?.swap_remove(0).features;
    let best = |row: &[f32]| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap_or(0);
    Ok(device.download(&scores)?.chunks(scores.columns()).map(best).collect())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args_os().skip(1);
    let (model, device) =
        (Model::load(arguments.next().ok_or("usage: quantize MODEL [SCAN]")?)?, Device::best()?);
    let voxelization = model.voxelization().ok_or("the model has no voxeliser")?;
    let voxelize = |points: &[f32], columns| -> Result<_> {
        let voxels =
            voxelization.voxelize(&device, &device.upload(points, &[points.len() / columns, columns])?)?;
        Ok((voxels.sites, voxels.features))
    };
    let simulate = |seed| voxelize(simulated_sweep(seed).as_flattened(), 4);

    let (quantized, report) =
        model.quantize(&device, &(1..=4).map(simulate).collect::<Result<Vec<_>>>()?, &[])?;
    println!("{report}");

    let scan = match arguments.next() {
        Some(path) => voxelize(&sparsefold_io::read_points(path)?.select(&[])?.to_rows([0.0; 3])?, 3)?,
        None => simulate(0)?,
    };
    let (exact, rounded) = (labels(&device, &model, &scan)?, labels(&device, &quantized, &scan)?);
    let share = exact.iter().zip(&rounded).filter(|(a, b)| a == b).count() as f64 / exact.len() as f64;
    println!("{:.1}% of {} voxels keep their label", 100.0 * share, exact.len());
    if share >= 0.98 && report.share() >= 0.9 { Ok(()) } else { Err("int8 falls short".into()) }
}
