//! The built-in networks and the simulated sweep.

use std::num::NonZeroUsize;

use sparsefold::{DType, Device, Grid, Result, Sites, Tensor};
use sparsefold_net::{Architecture, Network, simulated_sweep};

/// A sloping square of `side` by `side` voxels.
fn slope(device: &Device, side: i32, dtype: DType) -> Result<(Sites, Tensor)> {
    let coords: Vec<_> = (0..side * side).flat_map(|n| [0, 8 + n / side / 2, n / side, n % side]).collect();
    let features: Vec<_> = coords.iter().map(|&position| position as f32).collect();
    let shape = [coords.len() / 4, 4];
    let sites = Sites::new(device.upload(&coords, &shape)?, Grid::new(1, &[48, 32, 32])?)?;
    Ok((sites, device.cast(&device.upload(&features, &shape)?, dtype)?))
}

#[test]
fn the_layers_are_those_of_the_publications() -> Result<()> {
    let device = Device::named("cpu")?;
    let (sites, features) = slope(&device, 8, DType::F32)?;
    // The layers of each kind, and the sum of the convolutions' output channels.
    let tables = [([8, 4, 0, 0], 640), ([17, 4, 0, 0], 1328), ([52, 4, 4, 4], 8596)];
    for (&architecture, expected) in Architecture::ALL.iter().zip(tables) {
        let layers = Network::seeded(&device, architecture, 4, DType::F32)?.profile(&sites, &features)?;
        let kinds = ["submanifold", "strided", "inverse", "concatenate"];
        let counts = kinds.map(|kind| layers.iter().filter(|layer| layer.kind == kind).count());
        let channels = layers.iter().filter(|layer| layer.choice.is_some()).map(|layer| layer.channels).sum();
        assert_eq!((counts, channels), expected, "{architecture}");
    }
    Ok(())
}

#[test]
fn any_number_of_threads_gives_the_same_bits() -> Result<()> {
    let run = |architecture, threads| {
        let device = Device::named("cpu")?.with_policy(|policy| policy.threads = NonZeroUsize::new(threads));
        let (sites, features) = slope(&device, 32, DType::F32)?;
        let output = Network::seeded(&device, architecture, 4, DType::F32)?.run(&sites, &features)?;
        device.download::<f32>(&output[0].features)
    };
    let alone = run(Architecture::CenterPoint, 1)?;
    assert!(alone.iter().any(|&value| value > 0.0));
    assert_eq!(alone, run(Architecture::CenterPoint, 3)?);
    Ok(())
}

#[test]
fn no_rows_give_no_rows() -> Result<()> {
    let device = Device::named("cpu")?;
    let (sites, features) = slope(&device, 0, DType::F16)?;
    let output = Network::seeded(&device, Architecture::Second, 4, DType::F16)?.run(&sites, &features)?;
    assert_eq!(output[0].features.shape(), [0, 128]);
    Ok(())
}

#[test]
fn a_sweep_follows_its_seed_and_shows_a_street() {
    let sweep = simulated_sweep(1);
    assert!(sweep == simulated_sweep(1) && sweep != simulated_sweep(2));
    assert!((100_000..=64 * 1800).contains(&sweep.len()));
    let share =
        |is_in: fn(f32) -> bool| sweep.iter().filter(|point| is_in(point[2])).count() * 100 / sweep.len();
    assert!(share(|z| (z + 1.73).abs() < 0.02) > 40, "most of it is ground");
    assert!(share(|z| z > -1.5) > 10, "things stand on the ground");
    assert!(sweep.iter().all(|point| point[2] > -1.75 && (0.0..1.0).contains(&point[3])));
}
