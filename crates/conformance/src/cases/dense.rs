//! Densifying, and its gradient.

use sparsefold::{DType, Layout};
use sparsefold_core::ops::{
    Inputs,
    dense::{Densify, DensifyGradient},
};

use super::small_if;
use crate::{
    Case, Tier,
    array::Array,
    layer::Staged,
    oracle::rows::Placement,
    scene::Flavor,
    trial::{Check, Data, Trial},
};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for flavor in Flavor::ALL.into_iter().filter(|flavor| !matches!(flavor, Flavor::Vast | Flavor::Hostile)) {
        let tier = small_if(matches!(flavor, Flavor::Duplicates | Flavor::Strays | Flavor::Empty));
        cases.push(Case::new(format!("dense/sites/{}", flavor.name()), tier, move |trial| {
            check(trial, &Staged::flavored(trial, flavor, 3, 60)?, DType::F32, 5)
        }));
    }
    for (axes, dtype, channels) in
        [(1, DType::F16, 1), (2, DType::BF16, 33), (3, DType::F16, 32), (4, DType::F32, 64)]
    {
        cases.push(Case::new(format!("dense/{axes}d/{dtype}"), Tier::Normal, move |trial| {
            check(trial, &Staged::flavored(trial, Flavor::Strays, axes, 1000)?, dtype, channels)
        }));
    }
    cases.push(Case::new("dense/misaligned", Tier::Normal, |trial| {
        trial.misalign()?;
        check(trial, &Staged::flavored(trial, Flavor::Duplicates, 3, 100)?, DType::F16, 32)
    }));
    cases.push(Case::new("dense/arranged", Tier::Normal, arranged));
    cases
}

/// A bird's-eye view: `[batch, channels, z, y, x]` becomes `[batch, z * channels, x, y]`.
fn arranged(trial: &Trial) -> Check {
    let (Staged { scene, sites }, channels) = (Staged::flavored(trial, Flavor::Strays, 3, 200)?, 5);
    let op = Densify {
        layout: Layout::ChannelsFirst,
        axes: Some(vec![vec![0], vec![2, 1], vec![4], vec![3]].try_into()?),
    };
    let placement = Placement::new(op.layout, &scene, channels);
    let [batch, _, depth, height, width] = placement.dense_shape[..] else {
        unreachable!("there are three axes")
    };
    let arrange = |plain: &Array| {
        let values = (0..plain.values.len()).map(|at| {
            let (y, x, channel) = (at % height, at / height % width, at / height / width % channels);
            let (z, sample) =
                (at / height / width / channels % depth, at / height / width / channels / depth);
            plain.values[(((sample * channels + channel) * depth + z) * height + y) * width + x]
        });
        Array::new(plain.dtype, &[batch, depth * channels, width, height], values)
    };
    let input = trial.array(Data::Reals, DType::F32, &[sites.rows(), channels]);
    let dense = trial.run(op, Inputs::new(&[Some(&trial.upload(&input)?)]).on(&[&sites]))?;
    trial.expect("the dense tensor", &dense, &arrange(&placement.densify(&input)).into())?;
    let upstream = trial.array(Data::Reals, DType::F32, &placement.dense_shape);
    let gradient = trial
        .run(DensifyGradient(op), Inputs::new(&[Some(&trial.upload(&arrange(&upstream))?)]).on(&[&sites]))?;
    trial.expect("the gradient", &gradient, &placement.gradient(&upstream).into())
}

fn check(trial: &Trial, Staged { scene, sites }: &Staged, dtype: DType, channels: usize) -> Check {
    for layout in [Layout::ChannelsFirst, Layout::ChannelsLast] {
        let placement = Placement::new(layout, scene, channels);
        let input = trial.array(Data::Reals, dtype, &[scene.rows.len(), channels]);
        let dense = trial.device().densify(layout, sites, &trial.upload(&input)?)?;
        trial.expect(&format!("the {layout:?} tensor"), &dense, &placement.densify(&input).into())?;

        let upstream = trial.array(Data::Reals, dtype, &placement.dense_shape);
        let gradient = trial.device().densify_gradient(layout, sites, &trial.upload(&upstream)?)?;
        trial.expect(
            &format!("the {layout:?} gradient"),
            &gradient,
            &placement.gradient(&upstream).into(),
        )?;
    }
    Ok(())
}
