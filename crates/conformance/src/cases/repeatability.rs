//! One device, plan and input give the same bits on every run.
//!
//! These cases use the device's own allocator, because the guards wait for the stream and could hide a race.

use sparsefold::{BackendKind, DType, Device, DeviceKind, Pooling, Result, Rulebook, Sites, Tensor};

use crate::{
    Case,
    Tier::{Normal, Slow},
    array::Array,
    convolution::{Coverage, Operands, PASSES, Spec},
    layer::{CUBE, Kind, Layer, OCTANTS, Staged, window},
    scene::{Flavor, Scene},
    trial::{Check, Data, Trial},
};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        Case::new("repeatability/races", Normal, |trial| {
            let every = Spec { channels: [128, 128], rows: 1500, coverage: Coverage::Tilings, ..Spec::USUAL };
            races(trial, &Spec { kind: Kind::Strided, geometry: OCTANTS, ..every }, 100)
        }),
        Case::new("repeatability/races-of-many-tiles", Slow, |trial| {
            // A work-group that stays on its compute unit takes several tiles, and its buffers go round many times.
            let spec = Spec { rows: 40_000, sort_rows: Some(true), ..Spec::USUAL };
            races(trial, &Spec { channels: [32, 32], ..spec }, 4)?;
            races(trial, &Spec { channels: [48, 136], rows: 12_000, ..spec }, 4)
        }),
        Case::new("repeatability/reductions", Normal, reductions),
        Case::new("repeatability/strided", Normal, |trial| {
            let scene = Scene::scattered(&mut trial.random(), &[1, 16, 16, 16], 2000);
            rebuilt(
                trial,
                &Spec { kind: Kind::Strided, ..Spec::USUAL },
                &scene,
                Data::Reals,
                rounds(trial, 20),
            )
        }),
    ];
    // These channels need no padding, whose zeros would hide the sign of a sum that underflowed.
    for (dtype, channels) in
        [(DType::F16, Spec::USUAL.channels), (DType::F32, [16, 32]), (DType::BF16, [24, 40])]
    {
        cases.push(Case::new(format!("repeatability/submanifold/{dtype}"), Normal, move |trial| {
            let spec = Spec { dtype, channels, ..Spec::USUAL };
            let scene = Flavor::Duplicates.scene(&mut trial.random(), 3, 4000);
            [Data::Reals, Data::Tiny]
                .into_iter()
                .try_for_each(|data| rebuilt(trial, &spec, &scene, data, rounds(trial, 12)))
        }));
    }
    cases
}

/// Fewer rounds where GPU kernels run on a processor: it is slow, and runs a work-group's threads in turn.
fn rounds(trial: &Trial, wanted: usize) -> usize {
    let info = trial.device().info();
    if info.kind == DeviceKind::Cpu && info.selector.backend != BackendKind::Cpu { 2 } else { wanted }
}

/// Expects `rounds` results to have the bits of the first.
fn repeat(trial: &Trial, what: &str, rounds: usize, mut run: impl FnMut() -> Result<Tensor>) -> Check {
    let first = Array::download(trial.unguarded(), &run()?)?;
    for _ in 1..rounds {
        trial.expect_bits(what, &Array::download(trial.unguarded(), &run()?)?, &first);
    }
    Ok(())
}

/// Builds the rulebook anew in each round, and sorts its rows in every other one. No bit may depend on which
/// rows share a tile, since a rulebook's earlier uses decide whether it is sorted by default.
fn rebuilt(trial: &Trial, spec: &Spec, scene: &Scene, data: Data, rounds: usize) -> Check {
    let layer = Layer::new(trial, spec.kind, spec.geometry, &Staged::new(trial, scene.clone())?)?;
    let (operands, device) = (Operands::new(trial, spec, &layer, data)?, trial.unguarded());
    let rulebook = |device: &Device| {
        let sites = Sites::new(scene.coords().upload(device)?, scene.grid()?)?;
        match spec.kind {
            Kind::Strided => device.strided(&sites, &window(spec.geometry)?),
            _ => Rulebook::submanifold(&sites, &window(spec.geometry)?),
        }
    };
    for pass in PASSES {
        for plan in operands.plans(device, pass)? {
            trial.with_plan(device, plan, |device| {
                let what = format!("the {pass:?} of {data:?}");
                let mut sorts = [false, true].into_iter().cycle();
                repeat(trial, &what, rounds, || {
                    let device = &device.with_policy(|policy| policy.sort_rows = sorts.next());
                    operands.run_with(device, &rulebook(device)?, pass)
                })
            })?;
        }
    }
    Ok(())
}

/// Each plan, many times over, always with the oracle's result.
fn races(trial: &Trial, spec: &Spec, times: usize) -> Check {
    let (layer, device) = (spec.layer(trial)?, &spec.configure(trial.unguarded()));
    let operands = Operands::new(trial, spec, &layer, Data::Integers)?;
    for pass in PASSES {
        let (what, expected) = (format!("the {pass:?}"), operands.expected(pass, &operands.sums(pass)));
        for plan in operands.plans(device, pass)? {
            trial.with_plan(device, plan, |device| {
                let results = (0..rounds(trial, times))
                    .map(|_| operands.run(device, pass))
                    .collect::<Result<Vec<_>>>()?;
                results.iter().try_for_each(|result| trial.expect(&what, result, &expected))
            })?;
        }
    }
    Ok(())
}

/// The other operations that sum floats.
fn reductions(trial: &Trial) -> Check {
    let (device, rounds) = (trial.unguarded(), rounds(trial, 6));
    let Staged { scene, sites } = Staged::flavored(trial, Flavor::Duplicates, 3, 8000)?;
    let input = trial.upload(&trial.array(Data::Reals, DType::F32, &[scene.rows.len(), 5]))?;
    let fresh = || Sites::new(device.cast(sites.coords(), DType::I32)?, *sites.grid());
    repeat(trial, "the bias gradient", rounds, || device.bias_gradient(&input))?;
    repeat(trial, "the global average", rounds, || device.global_pool(Pooling::Average, &fresh()?, &input))?;
    repeat(trial, "the gradient of the average", rounds, || {
        let rulebook = Rulebook::submanifold(&fresh()?, &window(CUBE)?)?;
        let pooled = device.pool(Pooling::Average, &rulebook, &input)?;
        device.pool_gradient(Pooling::Average, &rulebook, &input, &pooled, &pooled)
    })
}
