//! The layers that a vendor's BLAS library computes. Other cases' layers are mostly too narrow for it.

use sparsefold::{DType, Pass, Solvers};

use crate::{
    Case,
    Tier::Normal,
    convolution::{Operands, Spec},
    layer::{CUBE, Kind, OCTANTS},
    oracle::geometry::Geometry,
    scene::Flavor,
    trial::{Check, Data, Stop, Trial},
};

const ONE_TAP: Geometry = Geometry { kernel: &[1; 3], ..OCTANTS };

pub fn cases() -> Vec<Case> {
    let types =
        DType::FLOATS.iter().map(|&dtype| (dtype.name(), dtype, false)).chain([("tf32", DType::F32, true)]);
    let layers = [("one-tap", ONE_TAP, [24, 20]), ("cube", CUBE, [64, 68]), ("octants", OCTANTS, [72, 64])];
    let cases = types.flat_map(|(name, dtype, tf32)| {
        layers.map(|(window, geometry, channels)| {
            let spec = Spec { dtype, tf32, geometry, channels, ..Spec::USUAL };
            Case::new(format!("blas/{window}/{name}"), Normal, move |trial| check(trial, &spec))
        })
    });
    cases.collect()
}

fn check(trial: &Trial, spec: &Spec) -> Check {
    let scenes = [
        (Flavor::Clean, 1),
        (Flavor::Clean, 2500),
        (Flavor::Duplicates, 150),
        (Flavor::Hostile, 150),
        (Flavor::Empty, 0),
    ];
    let device = spec.configure(trial.device()).with_policy(|policy| policy.solvers = Solvers::BLAS);
    for (flavor, rows) in scenes {
        for kind in [Kind::Submanifold, Kind::Strided, Kind::Inverse] {
            let spec = Spec { kind, flavor, rows, ..*spec };
            let layer = spec.layer(trial)?;
            for data in [Data::Integers, Data::Reals] {
                let operands = Operands::new(trial, &spec, &layer, data)?;
                let Ok(plans) = operands.plans(&device, Pass::Forward) else {
                    return Err(Stop::Skip("the device has no BLAS library for this type".into()));
                };
                let expected = operands.expected(Pass::Forward, &operands.sums(Pass::Forward));
                trial.with_plan(&device, plans[0], |device| {
                    trial.expect(
                        &format!("the {kind:?} of {flavor:?} {data:?}"),
                        &operands.run(device, Pass::Forward)?,
                        &expected,
                    )
                })?;
            }
        }
    }
    let chains = [[true, false, false], [true; 3]];
    spec.check_epilogues(trial, Data::Integers, &chains)?;
    spec.check_epilogues(trial, Data::Reals, &chains)
}
