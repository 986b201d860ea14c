//! Pooling over windows and over samples, with gradients.

use sparsefold::{DType, Pooling, Result, Tensor};

use super::small_if;
use crate::{
    Case, Tier,
    array::{Accuracy, Expected},
    layer::{CUBE, Kind, Layer, Staged, WINDOWS},
    oracle::pooling::Pools,
    scene::{Flavor, Scene},
    trial::{Check, Data, Trial},
};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for flavor in Flavor::ALL {
        let is_small = matches!(flavor, Flavor::Duplicates | Flavor::Empty);
        let (kinds, rows) = if is_small { (&Kind::ALL[..2], 40) } else { (&Kind::ALL[..], 150) };
        cases.push(Case::new(format!("pooling/sites/{}", flavor.name()), small_if(is_small), move |trial| {
            let staged = Staged::flavored(trial, flavor, 3, rows)?;
            for &kind in kinds {
                windowed(trial, &Layer::new(trial, kind, CUBE, &staged)?, DType::F32, 5)?;
            }
            global(trial, &staged, DType::F32, 5)
        }));
    }
    for (dtype, channels) in [(DType::F32, 64), (DType::F16, 32), (DType::F16, 1), (DType::BF16, 33)] {
        cases.push(Case::new(format!("pooling/channels/{channels}/{dtype}"), Tier::Normal, move |trial| {
            let staged = Staged::flavored(trial, Flavor::Clean, 3, 3000)?;
            windowed(trial, &Layer::new(trial, Kind::Strided, CUBE, &staged)?, dtype, channels)?;
            global(trial, &staged, dtype, channels)
        }));
    }
    cases.extend([
        Case::new("pooling/windows", Tier::Normal, |trial| {
            for (_, geometry) in WINDOWS {
                let staged = Staged::flavored(trial, Flavor::Duplicates, geometry.kernel.len(), 100)?;
                for kind in [Kind::Submanifold, Kind::Strided] {
                    windowed(trial, &Layer::new(trial, kind, geometry, &staged)?, DType::F32, 5)?;
                }
            }
            Ok(())
        }),
        Case::new("pooling/many-samples", Tier::Normal, |trial| {
            let mut scene = Scene::scattered(&mut trial.random(), &[1, 2000], 900);
            scene.extents[0] = 700;
            scene.rows.iter_mut().for_each(|row| row[0] = trial.random().i32(-2..702));
            global(trial, &Staged::new(trial, scene)?, DType::F32, 5)
        }),
        Case::new("pooling/misaligned", Tier::Normal, |trial| {
            trial.misalign()?;
            let staged = Staged::flavored(trial, Flavor::Duplicates, 3, 100)?;
            windowed(trial, &Layer::new(trial, Kind::Strided, CUBE, &staged)?, DType::F16, 32)?;
            global(trial, &staged, DType::F16, 32)
        }),
    ]);
    cases
}

fn windowed(trial: &Trial, layer: &Layer, dtype: DType, channels: usize) -> Check {
    let (device, rulebook) = (trial.device(), &layer.rulebook);
    Pooler {
        name: format!("{:?} {:?}", layer.kind, layer.geometry.kernel),
        pools: Pools::of_windows(&layer.table),
        forward: &|pooling, input| device.pool(pooling, rulebook, input),
        gradient: &|pooling, [input, pooled, upstream]| {
            device.pool_gradient(pooling, rulebook, input, pooled, upstream)
        },
    }
    .check(trial, dtype, [layer.table.inputs, channels])
}

fn global(trial: &Trial, Staged { scene, sites }: &Staged, dtype: DType, channels: usize) -> Check {
    let device = trial.device();
    Pooler {
        name: "global".into(),
        pools: Pools::of_samples(scene),
        forward: &|pooling, input| device.global_pool(pooling, sites, input),
        gradient: &|pooling, [input, pooled, upstream]| {
            device.global_pool_gradient(pooling, sites, input, pooled, upstream)
        },
    }
    .check(trial, dtype, [scene.rows.len(), channels])
}

/// Windowed or global pooling.
struct Pooler<'a> {
    name: String,
    pools: Pools,
    forward: &'a dyn Fn(Pooling, &Tensor) -> Result<Tensor>,
    gradient: &'a dyn Fn(Pooling, [&Tensor; 3]) -> Result<Tensor>,
}

impl Pooler<'_> {
    fn check(&self, trial: &Trial, dtype: DType, shape: [usize; 2]) -> Check {
        let pooled_shape = [self.pools.rows(), shape[1]];
        for pooling in [Pooling::Max, Pooling::MaxFromZero, Pooling::Average, Pooling::Sum] {
            let accuracy = if pooling.takes_maximum() { Accuracy::Exact } else { Accuracy::Single };
            let what = format!("the {} {pooling:?} pooling", self.name);
            let check_forward = |input| -> Check<_> {
                let tensor = trial.upload(&input)?;
                let pooled = (self.forward)(pooling, &tensor)?;
                let sums = self.pools.forward(pooling, &input);
                trial.expect(&what, &pooled, &Expected::sums(dtype, &pooled_shape, &sums, accuracy))?;
                Ok((input, tensor, pooled))
            };

            for data in [Data::Integers, Data::Reals] {
                let (input, tensor, pooled) = check_forward(trial.array(data, dtype, &shape))?;
                let upstream = trial.array(Data::Integers, dtype, &pooled_shape);
                let gradient = (self.gradient)(pooling, [&tensor, &pooled, &trial.upload(&upstream)?])?;
                let expected =
                    Expected::sums(dtype, &shape, &self.pools.gradient(pooling, &input, &upstream), accuracy);
                trial.expect(&format!("the gradient of {what}"), &gradient, &expected)?;
            }

            // A maximum must not start from zero or from the least finite value, nor drop a NaN.
            let mut negative = trial.array(Data::Reals, dtype, &shape);
            for (position, value) in negative.values.iter_mut().enumerate() {
                *value = match (position % shape[1], position / shape[1] % 29) {
                    (1, _) => f64::NEG_INFINITY,
                    (2, 7) => f64::NAN,
                    _ => -value.abs(),
                };
            }
            check_forward(negative)?;
        }
        Ok(())
    }
}
