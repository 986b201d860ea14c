//! The operations that select, merge and move the rows of sparse tensors.

use sparsefold::{
    DType::{self, BF16, F16, F32},
    Outcome, Sites, Tensor,
};
use sparsefold_core::{
    Op,
    ops::{
        Backward, Inputs,
        coords::{Coords, Move, MovedAxis, Stack},
        copy::Slice,
        gather::Broadcast,
        prune::Prune,
        union::Union,
    },
};

use super::small_if;
use crate::{
    Case, Tier,
    array::{Accuracy, Array, Expected, Sum},
    convolution::Operand,
    layer::Staged,
    oracle::rows,
    scene::{Flavor, Scene},
    trial::{Check, Data, Trial},
};

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for flavor in Flavor::ALL {
        let tier = small_if(flavor == Flavor::Duplicates);
        cases.push(Case::new(format!("rows/sites/{}", flavor.name()), tier, move |trial| {
            check(trial, flavor, 60, F16, 8)
        }));
    }
    cases.push(Case::new("rows/many", Tier::Normal, |trial| check(trial, Flavor::Strays, 9000, F32, 5)));
    cases.push(Case::new("rows/misaligned", Tier::Normal, |trial| {
        trial.misalign()?;
        check(trial, Flavor::Duplicates, 60, F16, 8)
    }));
    cases
}

/// A sparse tensor on the device and on the host.
struct Part {
    scene: Scene,
    sites: Sites,
    features: Operand,
}

fn check(trial: &Trial, flavor: Flavor, rows: usize, dtype: DType, channels: usize) -> Check {
    let part = |flavor, rows| {
        let Staged { scene, sites } = Staged::flavored(trial, flavor, 3, rows)?;
        let features = Operand::new(trial, trial.array(Data::Integers, dtype, &[sites.rows(), channels]))?;
        Check::Ok(Part { scene, sites, features })
    };
    // The others' grids are smaller and larger than the first one's.
    let parts = [part(flavor, rows)?, part(Flavor::Clean, rows / 2)?, part(Flavor::Duplicates, 2 * rows)?];
    [prune, shift, broadcast, coords, slice].into_iter().try_for_each(|check| check(trial, &parts[0]))?;
    stack(trial, &parts)?;
    [&parts[..1], &parts].into_iter().try_for_each(|parts| union(trial, parts))
}

/// Runs an operation that makes sites, and checks those and its features.
fn expect_sparse(
    trial: &Trial,
    op: Op,
    inputs: Inputs<'_>,
    scene: &Scene,
    features: &Expected,
) -> Check<Outcome> {
    let mut outcome = trial.device().run(&op, inputs)?;
    trial.expect_sites(
        &format!("the sites of {op:?}"),
        outcome.sites.as_ref().expect("it makes sites"),
        scene,
    )?;
    trial.expect(&format!("the features of {op:?}"), outcome.tensors.result(), features)?;
    Ok(outcome)
}

/// Checks the gradient of each input that gets, for each of its rows, the listed row of the upstream gradient.
fn expect_gathered_gradients(
    trial: &Trial,
    op: Op,
    inputs: Inputs<'_>,
    outcome: &Outcome,
    lists: &[Vec<i32>],
) -> Check {
    let outputs = Vec::from_iter(outcome.tensors.iter().map(Option::as_ref));
    let result = outputs[0].expect("it has features");
    let upstream = Operand::new(trial, trial.array(Data::Reals, result.dtype(), result.shape()))?;
    let (runner, wanted) = (trial.device(), &vec![true; lists.len()]);
    let backward = Backward {
        runner,
        inputs,
        outputs: &outputs,
        new_sites: outcome.sites.as_ref(),
        upstream: &upstream.1,
        wanted,
    };
    let gradients = runner.gradient(&op, &backward)?;
    lists.iter().enumerate().try_for_each(|(number, list)| {
        let actual = gradients[number].as_ref().expect("it is wanted");
        trial.expect(&format!("gradient {number} of {op:?}"), actual, &rows::gather(&upstream.0, list).into())
    })
}

fn prune(trial: &Trial, Part { scene, sites, features }: &Part) -> Check {
    let mut scores = trial.array(Data::Integers, BF16, &[sites.rows(), 1]);
    scores.values.iter_mut().step_by(7).for_each(|score| *score = f64::NAN);
    let (tensor, sites) = (trial.upload(&scores)?, [sites]);
    for threshold in [1.0, 3.0] {
        let kept = Vec::from_iter(
            (0..scene.rows.len() as i32).filter(|&row| scores.values[row as usize] > threshold.into()),
        );
        let pruned = Scene {
            rows: kept.iter().map(|&row| scene.rows[row as usize].clone()).collect(),
            ..scene.clone()
        };
        let (op, tensors) = (Prune { threshold }.into(), [Some(&features.1), Some(&tensor)]);
        let inputs = Inputs::new(&tensors).on(&sites);
        let outcome = expect_sparse(trial, op, inputs, &pruned, &rows::gather(&features.0, &kept).into())?;
        let places =
            (0..scene.rows.len() as i32).map(|row| kept.binary_search(&row).map_or(-1, |place| place as i32));
        expect_gathered_gradients(trial, op, inputs, &outcome, &[places.collect()])?;
    }
    Ok(())
}

fn operands(parts: &[Part]) -> (Vec<Option<&Tensor>>, Vec<&Sites>) {
    parts.iter().map(|part| (Some(&part.features.1), &part.sites)).unzip()
}

/// All the parts' rows and features, on the grid that covers theirs.
fn stacked(parts: &[Part]) -> (Scene, Array) {
    let extents =
        (0..4).map(|axis| parts.iter().fold(0, |most, part| most.max(part.scene.extents[axis]))).collect();
    let scene = Scene { extents, rows: parts.iter().flat_map(|part| part.scene.rows.clone()).collect() };
    let (first, values) =
        (&parts[0].features.0, parts.iter().flat_map(|part| part.features.0.values.clone()));
    let features = Array::new(first.dtype, &[scene.rows.len(), first.columns()], values);
    (scene, features)
}

fn stack(trial: &Trial, parts: &[Part]) -> Check {
    let ((tensors, sites), (scene, features)) = (operands(parts), stacked(parts));
    expect_sparse(trial, Stack.into(), Inputs::new(&tensors).on(&sites), &scene, &features.into()).map(drop)
}

fn union(trial: &Trial, parts: &[Part]) -> Check {
    let ((tensors, sites), (all, features)) = (operands(parts), stacked(parts));
    let (scene, channels) = (rows::union(&[&all]), features.columns());
    let mut sums = vec![Sum::default(); scene.rows.len() * channels];
    for (row, place) in rows::locate(&scene, &all).into_iter().enumerate().filter(|&(_, place)| place >= 0) {
        sums[place as usize * channels..]
            .iter_mut()
            .zip(features.row(row))
            .for_each(|(sum, &term)| sum.add(term));
    }
    let expected = Expected::sums(features.dtype, &[scene.rows.len(), channels], &sums, Accuracy::Exact);
    let (op, inputs) = (Union::default().into(), Inputs::new(&tensors).on(&sites));
    let outcome = expect_sparse(trial, op, inputs, &scene, &expected)?;
    let places = Vec::from_iter(parts.iter().map(|part| rows::locate(&scene, &part.scene)));
    expect_gathered_gradients(trial, op, inputs, &outcome, &places)
}

/// Drops an axis, and swaps, stretches and shifts the others.
fn shift(trial: &Trial, Part { scene, sites, features }: &Part) -> Check {
    let op = Move::try_from(vec![
        MovedAxis { from: 2, scale: 2, shift: -1, extent: (2, 0) },
        MovedAxis { from: 1, scale: 1, shift: 3, extent: (1, 4) },
    ])?;
    let rows = scene
        .rows
        .iter()
        .map(|row| vec![row[0], row[3].wrapping_mul(2).wrapping_sub(1), row[2].wrapping_add(3)]);
    let moved = Scene {
        extents: vec![scene.extents[0], 2 * scene.extents[3], scene.extents[2] + 4],
        rows: rows.collect(),
    };
    expect_sparse(
        trial,
        op.into(),
        Inputs::new(&[Some(&features.1)]).on(&[sites]),
        &moved,
        &features.0.clone().into(),
    )
    .map(drop)
}

fn broadcast(trial: &Trial, Part { scene, sites, features }: &Part) -> Check {
    let pooled =
        trial.array(Data::Reals, features.0.dtype, &[scene.extents[0] as usize, features.0.columns()]);
    let actual = trial.run(Broadcast, Inputs::new(&[Some(&trial.upload(&pooled)?)]).on(&[sites]))?;
    let samples = Vec::from_iter(scene.rows.iter().map(|row| row[0]));
    trial.expect("the broadcast", &actual, &rows::gather(&pooled, &samples).into())
}

fn coords(trial: &Trial, Part { scene, sites, .. }: &Part) -> Check {
    let (actual, coords) =
        (trial.run(Coords { dtype: F32 }, Inputs::default().on(&[sites]))?, scene.coords());
    trial.expect("the coords as features", &actual, &Array::new(F32, &coords.shape, coords.values).into())
}

fn slice(trial: &Trial, Part { features: Operand(array, tensor), .. }: &Part) -> Check {
    let (rows, columns) = (tensor.rows(), tensor.columns());
    [(0, 4), (1, 3), (columns - 4, 4)].into_iter().try_for_each(|(start, channels)| {
        let values = (0..rows).flat_map(|row| &array.row(row)[start..][..channels]).copied();
        let actual = trial.run(Slice { start, channels }, Inputs::new(&[Some(tensor)]))?;
        trial.expect("the slice", &actual, &Array::new(array.dtype, &[rows, channels], values).into())
    })
}
