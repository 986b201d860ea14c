//! Densifying, and its gradient.

use sparsefold::{DType, Layout};

use super::small_if;
use crate::{
    Case, Tier,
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
    cases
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
