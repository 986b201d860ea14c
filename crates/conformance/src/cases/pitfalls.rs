//! Inputs on which other libraries have failed their users. The right values are written out, so these cases
//! do not depend on the oracle.

use sparsefold::{
    BackendKind, Convolution,
    DType::{self, BF16, F32},
    Device, Pass, Pooling, Rulebook, Tensor, Voxelizer, Window,
};

use crate::{
    Case,
    Tier::{Normal, Small},
    array::Array,
    convolution::one_per_solver,
    layer::{CUBE, OCTANTS, window},
    oracle::geometry::Geometry,
    scene::Scene,
    trial::{Check, Stop, Trial},
};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("pitfalls/every-point-vanishes", Normal, every_point_vanishes),
        Case::new("pitfalls/thin-grid", Small, thin_grid),
        Case::new("pitfalls/keys-past-32-bits", Normal, keys_past_32_bits),
        Case::new("pitfalls/row-outside-the-grid", Normal, row_outside_the_grid),
        Case::new("pitfalls/duplicates", Normal, duplicates),
        Case::new("pitfalls/bf16-range", Normal, bf16_range),
        Case::new("pitfalls/one-tap-layout", Normal, one_tap_layout),
        Case::new("pitfalls/global-average", Normal, global_average),
        Case::new("pitfalls/bias-alone", Normal, bias_alone),
        Case::new("pitfalls/infinity-stays-local", Normal, infinity_stays_local),
        Case::new("pitfalls/extreme-factors", Normal, extreme_factors),
        Case::new("pitfalls/mixed-devices", Small, mixed_devices),
        Case::new("pitfalls/voxel-faces", Small, voxel_faces),
    ]
}

fn floats(trial: &Trial, shape: &[usize], values: &[f64]) -> Check<Tensor> {
    trial.upload(&Array::new(F32, shape, values.iter().copied()))
}

fn expect(trial: &Trial, what: &str, actual: &Tensor, shape: &[usize], values: &[f64]) -> Check {
    trial.expect(what, actual, &Array::new(F32, shape, values.iter().copied()).into())
}

fn submanifold(trial: &Trial, rows: &[[i32; 4]]) -> Check<Rulebook> {
    Ok(Rulebook::submanifold(&trial.sites(&Scene::new([1, 4, 4, 4], rows))?, &window(CUBE)?)?)
}

/// Checks a forward pass under each solver.
fn expect_output(
    trial: &Trial,
    rulebook: &Rulebook,
    input: &Tensor,
    layer: &Convolution<'_>,
    output: Array,
) -> Check {
    let plans = one_per_solver(trial.device().plans(Pass::Forward, rulebook, layer)?);
    let expected = output.into();
    plans.into_iter().try_for_each(|plan| {
        trial.with_plan(trial.device(), plan, |device| {
            trial.expect("the output", &device.convolve(rulebook, input, layer)?, &expected)
        })
    })
}

/// Checks a layer of one channel whose 27 weights are all one.
fn expect_sums(trial: &Trial, rulebook: &Rulebook, dtype: DType, input: &[f64], output: &[f64]) -> Check {
    let column = |values: &[f64]| Array::new(dtype, &[values.len(), 1], values.iter().copied());
    let weight = trial.upload(&Array::new(dtype, &[1, 27, 1], [1.0; 27]))?;
    expect_output(trial, rulebook, &trial.upload(&column(input))?, &Convolution::new(&weight), column(output))
}

fn every_point_vanishes(trial: &Trial) -> Check {
    let scene = Scene::new([1, 8, 8, 8], &[[0, 7, 3, 3]]);
    let down =
        trial.device().strided(&trial.sites(&scene)?, &window(Geometry { padding: &[0, 1, 1], ..CUBE })?)?;
    trial.expect_sites("coarse sites", down.output(), &Scene::new([1, 3, 4, 4], &[]))?;
    let (weight, bias) = (floats(trial, &[1, 27, 1], &[1.0; 27])?, floats(trial, &[1], &[7.0])?);
    let layer = Convolution::new(&weight).with_bias(&bias);
    let coarse = trial.device().convolve(&down, &floats(trial, &[1, 1], &[1.0])?, &layer)?;
    expect(trial, "the coarse output", &coarse, &[0, 1], &[])?;
    expect(
        trial,
        "the input gradient",
        &trial.device().input_gradient(&down, &coarse, &layer)?,
        &[1, 1],
        &[0.0],
    )?;
    trial.expect_sites("restored sites", down.inverse().output(), &scene)?;
    expect_output(trial, &down.inverse(), &coarse, &layer, Array::new(F32, &[1, 1], [7]))
}

fn thin_grid(trial: &Trial) -> Check {
    let sites = trial.sites(&Scene::new([1, 2, 1, 2], &[[0; 4]]))?;
    trial.expect_error(
        "a grid thinner than the kernel",
        trial.device().strided(&sites, &window(OCTANTS)?),
        &["axis 1"],
    );
    Ok(())
}

fn keys_past_32_bits(trial: &Trial) -> Check {
    let sites = trial.sites(&Scene::new([32, 65536, 65536], &[[31, 65535, 65535]]))?;
    let rulebook = trial.device().strided(&sites, &Window::new(&[2, 2])?.with_stride(&[2])?)?;
    trial.expect_sites(
        "pooled sites",
        rulebook.output(),
        &Scene::new([32, 32768, 32768], &[[31, 32767, 32767]]),
    )?;
    let pooled = trial.device().pool(Pooling::Max, &rulebook, &floats(trial, &[1, 1], &[3.0])?)?;
    expect(trial, "the maximum", &pooled, &[1, 1], &[3.0])
}

fn row_outside_the_grid(trial: &Trial) -> Check {
    expect_sums(trial, &submanifold(trial, &[[0, 0, 1, -1], [0, 0, 0, 2]])?, F32, &[1.0, 10.0], &[1.0, 10.0])
}

fn duplicates(trial: &Trial) -> Check {
    let rulebook = submanifold(trial, &[[0, 1, 1, 1], [0, 1, 1, 1], [0, 1, 1, 2]])?;
    expect_sums(trial, &rulebook, F32, &[1.0, 2.0, 4.0], &[5.0, 6.0, 5.0])?;

    let (input, upstream) =
        (floats(trial, &[3, 1], &[1.0, 2.0, 4.0])?, floats(trial, &[3, 1], &[1.0, 10.0, 100.0])?);
    let weight = floats(trial, &[1, 27, 1], &[1.0; 27])?;
    let gradient = trial.device().input_gradient(&rulebook, &upstream, &Convolution::new(&weight))?;
    expect(trial, "the input gradient", &gradient, &[3, 1], &[101.0, 10.0, 111.0])?;
    let mut taps = [0.0; 27];
    taps[12..15].copy_from_slice(&[100.0, 421.0, 44.0]);
    let gradient = trial.device().weight_gradient(&rulebook, &input, &upstream, 1)?;
    expect(trial, "the weight gradient", &gradient, &[1, 3, 3, 3, 1], &taps)
}

/// A path through `f16` would overflow.
fn bf16_range(trial: &Trial) -> Check {
    expect_sums(trial, &submanifold(trial, &[[0; 4]])?, BF16, &[1e5], &[99840.0])
}

fn one_tap_layout(trial: &Trial) -> Check {
    let rulebook =
        Rulebook::submanifold(&trial.sites(&Scene::new([1; 4], &[[0; 4]]))?, &Window::new(&[1; 3])?)?;
    let (input, weight) =
        (floats(trial, &[1, 2], &[1.0, 0.0])?, floats(trial, &[2, 1, 1, 1, 2], &[1.0, 2.0, 3.0, 4.0])?);
    expect_output(trial, &rulebook, &input, &Convolution::new(&weight), Array::new(F32, &[1, 2], [1, 3]))
}

fn global_average(trial: &Trial) -> Check {
    let sites = trial.sites(&Scene::new([1, 4, 4, 4], &[[0; 4], [0, 1, 2, 3]]))?;
    let input = floats(trial, &[2, 2], &[1.0, 10.0, 3.0, 30.0])?;
    expect(
        trial,
        "the average",
        &trial.device().global_pool(Pooling::Average, &sites, &input)?,
        &[1, 2],
        &[2.0, 20.0],
    )
}

fn bias_alone(trial: &Trial) -> Check {
    let (weight, bias) = (floats(trial, &[1, 27, 1], &[0.0; 27])?, floats(trial, &[1], &[1.0])?);
    let (rulebook, input) = (submanifold(trial, &[[0; 4]])?, floats(trial, &[1, 1], &[5.0])?);
    expect_output(
        trial,
        &rulebook,
        &input,
        &Convolution::new(&weight).with_bias(&bias),
        Array::new(F32, &[1, 1], [1]),
    )
}

/// A kernel that reads some row in place of a missing one, and multiplies it by zero, spreads NaN.
fn infinity_stays_local(trial: &Trial) -> Check {
    let rulebook = submanifold(trial, &[[0; 4], [0, 2, 2, 2], [0, 2, 2, 3]])?;
    [F32, BF16].into_iter().try_for_each(|dtype| {
        expect_sums(trial, &rulebook, dtype, &[f64::INFINITY, 1.0, 2.0], &[f64::INFINITY, 3.0, 3.0])
    })
}

/// A kernel that multiplies `f32` in parts meets infinity less itself, and infinity times a part that is zero or
/// has the other sign. Narrower parts would also lose the ends of the range.
fn extreme_factors(trial: &Trial) -> Check {
    const CHANNELS: usize = 64;
    let rulebook = submanifold(trial, &[[0; 4]])?;
    let (power, infinity) = (|exponent| 2f64.powi(exponent), f64::INFINITY);
    let (above, below) = (1.0 + power(-20), 1.0 - power(-20));
    for (feature, taps) in [
        (infinity, [1.0, above, below, -below]),
        (above, [infinity, -infinity, power(120), power(-100)]),
        (below, [infinity, -infinity, -1.0, f64::NAN]),
        (power(120), [above, power(10), -above * power(10), below * power(-100)]),
    ] {
        // Only the first input channel and the centre are not zero.
        let taps = (0..CHANNELS).map(|output| taps[output % taps.len()]);
        let alone = |value, at, length| (0..length).map(move |place| if place == at { value } else { 0.0 });
        let weight = taps.clone().flat_map(|tap| alone(tap, 13 * CHANNELS, 27 * CHANNELS));
        let weight = trial.upload(&Array::new(F32, &[CHANNELS, 27, CHANNELS], weight))?;
        let input = trial.upload(&Array::new(F32, &[1, CHANNELS], alone(feature, 0, CHANNELS)))?;
        let output = Array::new(F32, &[1, CHANNELS], taps.map(|tap| tap * feature));
        expect_output(trial, &rulebook, &input, &Convolution::new(&weight), output)?;
    }
    Ok(())
}

fn mixed_devices(trial: &Trial) -> Check {
    let (device, selector) = (trial.device(), trial.device().selector());
    if selector.backend == BackendKind::Cpu {
        return Err(Stop::Skip("it needs a device other than the CPU".into()));
    }
    let (rulebook, input) = (submanifold(trial, &[[0; 4]])?, floats(trial, &[1, 1], &[5.0])?);
    let weight = Device::named("cpu")?.upload(&[1.0f32; 27], &[1, 27, 1])?;
    let mixed = device.convolve(&rulebook, &input, &Convolution::new(&weight));
    trial.expect_error("a weight on the CPU", mixed, &["cpu", &selector.to_string()]);
    expect(trial, "a later sum", &device.add(&input, &input)?, &[1, 1], &[10.0])
}

fn voxel_faces(trial: &Trial) -> Check {
    let points = floats(trial, &[7, 1], &[0.0, 0.3, 0.7, 1f32.next_down().into(), 1.0, f64::NAN, 0.05])?;
    let uncapped = Voxelizer::new(&[0.1], &[0.0], &[1.0])?;
    let capped = uncapped.with_max_voxels(2).with_max_points(1)?;
    for (voxelizer, rows, ids, counts) in [
        (uncapped, &[[0, 0], [0, 3], [0, 7], [0, 9]][..], [0, 1, 2, 3, -1, -1, 0], &[2, 1, 1, 1][..]),
        (capped, &[[0, 0], [0, 3]], [0, 1, -1, -1, -1, -1, 0], &[1, 1]),
    ] {
        let voxels = trial.device().voxelize(&voxelizer, &points)?;
        trial.expect_sites("the voxels' sites", &voxels.sites, &Scene::new([1, 10], rows))?;
        trial.expect("the list of ids", &voxels.ids, &Array::list(&ids).into())?;
        trial.expect("the list of counts", &voxels.counts, &Array::list(counts).into())?;
    }
    Ok(())
}
