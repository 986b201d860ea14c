//! From points to voxels and back.

use sparsefold::{
    DType::{self, BF16, F16, F32, I32},
    Grid, Pooling,
};

use super::small_if;
use crate::{
    Case, Tier,
    array::{Accuracy, Array, Expected, Sum},
    convolution::Operand,
    trial::{Check, Data, Trial},
};

pub fn cases() -> Vec<Case> {
    let shapes = [
        ("usual", [50, 8, 9, 8], F16),
        ("one-corner", [300, 1, 40, 5], F32),
        ("crowded", [9000, 2, 3, 33], BF16),
        ("no-points", [0, 8, 5, 8], F16),
        ("no-voxels", [5, 8, 0, 8], F16),
    ];
    let mut cases = Vec::from_iter(shapes.map(|(name, sizes, dtype)| {
        Case::new(format!("points/{name}"), small_if(name == "usual"), move |trial| {
            [true, false].into_iter().try_for_each(|is_weighted| check(trial, sizes, dtype, is_weighted))
        })
    }));
    cases.push(Case::new("points/misaligned", Tier::Normal, |trial| {
        trial.misalign()?;
        check(trial, [50, 8, 9, 8], F16, true)
    }));
    cases.push(Case::new("points/corners", Tier::Small, corners));
    cases
}

/// Features and weights are small integers, so that every sum is exact and maxima tie.
fn check(
    trial: &Trial,
    [points, corners, voxels, channels]: [usize; 4],
    dtype: DType,
    is_weighted: bool,
) -> Check {
    let device = trial.device();
    // The last voxel has no points, and some numbers are no voxel's.
    let named = (0..points * corners).map(|_| trial.random().i32(-2..voxels as i32 + 2));
    let named = Vec::from_iter(named.map(|row| if row + 1 == voxels as i32 { i32::MAX } else { row }));
    let rows = trial.upload(&Array::new(I32, &[points, corners], named.iter().copied()))?;
    let seeded = |dtype, shape: [usize; 2]| Operand::new(trial, trial.array(Data::Integers, dtype, &shape));
    let (at_points, at_voxels) = (seeded(dtype, [points, channels])?, seeded(dtype, [voxels, channels])?);
    let all_weights = seeded(F32, [points, corners])?;
    let weights = is_weighted.then_some(&all_weights.1);

    // For each element of the voxels, its terms' elements of the points, and their weights.
    let mut terms = vec![Vec::new(); voxels * channels];
    for (entry, &row) in named.iter().enumerate().filter(|(_, row)| (0..voxels as i32).contains(row)) {
        let weight = if is_weighted { all_weights.0.values[entry] } else { 1.0 };
        for channel in 0..channels {
            terms[row as usize * channels + channel].push((entry / corners * channels + channel, weight));
        }
    }
    for pooling in [Pooling::Sum, Pooling::Average, Pooling::Max, Pooling::MaxFromZero] {
        let (mut pooled, mut back) =
            (vec![Sum::default(); terms.len()], vec![Sum::default(); points * channels]);
        for ((terms, pooled), upstream) in terms.iter().zip(&mut pooled).zip(&at_voxels.0.values) {
            let value = |&(element, weight): &(usize, f64)| weight * at_points.0.values[element];
            let floor = if pooling == Pooling::Max { f64::NEG_INFINITY } else { 0.0 };
            let largest = terms.iter().map(value).fold(floor, f64::max);
            let (counted, divisor) = match pooling {
                Pooling::Sum => (Vec::from_iter(terms), 1.0),
                Pooling::Average => (Vec::from_iter(terms), terms.len() as f64),
                _ => (Vec::from_iter(terms.iter().find(|term| value(term) == largest)), 1.0),
            };
            for term in counted {
                pooled.add(value(term) / divisor);
                back[term.0].add(term.1 * upstream / divisor);
            }
        }
        let accuracy = if pooling == Pooling::Average { Accuracy::Single } else { Accuracy::Exact };
        let actual = device.splat(pooling, &at_points.1, &rows, weights, voxels)?;
        let expected = Expected::sums(dtype, &[voxels, channels], &pooled, accuracy);
        trial.expect(&format!("the {pooling:?} splat"), &actual, &expected)?;
        let actual = device.splat_gradient(pooling, &at_points.1, &rows, weights, &at_voxels.1)?;
        let expected = Expected::sums(dtype, &[points, channels], &back, accuracy);
        trial.expect(&format!("the gradient of the {pooling:?} splat"), &actual, &expected)?;
        if pooling == Pooling::Sum {
            trial.expect(
                "the interpolation",
                &device.interpolate(&at_voxels.1, &rows, weights)?,
                &expected,
            )?;
        }
    }
    Ok(())
}

fn corners(trial: &Trial) -> Check {
    let points = [[1.0, -0.25, 2.5], [0.0, 3.0, -4.0], [0.0, f64::NAN, 1.0], [0.0, 1.0, 3e9]];
    let points = trial.upload(&Array::new(F32, &[4, 3], points.concat()))?;
    let (sites, weights) = trial.device().corners(&points, Grid::lattice(2, 2)?)?;
    let shares = [[0.125, 0.125, 0.375, 0.375], [1.0, 0.0, 0.0, 0.0], [0.0; 4], [0.0; 4]];
    trial.expect("the tensor of weights", &weights, &Array::new(F32, &[4, 4], shares.concat()).into())?;
    let cells = [
        [1, -1, 2, 1, -1, 3, 1, 0, 2, 1, 0, 3],
        [0, 3, -4, 0, 3, -3, 0, 4, -4, 0, 4, -3],
        [-1; 12],
        [-1; 12],
    ];
    trial.expect("the tensor of corners", sites.coords(), &Array::new(I32, &[16, 3], cells.concat()).into())
}
