//! What the CPU promises beyond the conformance suite.

use std::num::NonZeroUsize;

use sparsefold::{Convolution, Device, Grid, Pooling, PostOp, Result, Rulebook, Sites, Tensor, Window};

fn cpu(threads: usize) -> Result<Device> {
    Ok(Device::named("cpu")?.with_policy(|policy| policy.threads = NonZeroUsize::new(threads)))
}

/// Values whose sums depend on their order.
fn ragged(device: &Device, shape: &[usize]) -> Result<Tensor> {
    let values: Vec<_> = (0..shape.iter().product()).map(|number: usize| (number as f32).sin()).collect();
    device.upload(&values, shape)
}

fn line(device: &Device, positions: &[i32]) -> Result<Sites> {
    let coords: Vec<_> = positions.iter().flat_map(|&position| [0, position]).collect();
    Sites::new(device.upload(&coords, &[positions.len(), 2])?, Grid::new(1, &[i32::MAX as u32])?)
}

#[test]
fn every_pass_has_the_same_bits_on_any_number_of_threads() -> Result<()> {
    const ROWS: usize = 20_000;
    let run = |threads| -> Result<Vec<Vec<f32>>> {
        let device = cpu(threads)?;
        let scattered = |row: i32| [0, row * row % 47, row * 7 % 53, row / 3 * 11 % 31];
        let coords: Vec<_> = (0..ROWS as i32).flat_map(scattered).collect();
        let sites = Sites::new(device.upload(&coords, &[ROWS, 4])?, Grid::new(1, &[53; 3])?)?;
        let rulebook = device.strided(&sites, &Window::new(&[3; 3])?.with_stride(&[2])?)?;
        let (input, mut results) = (ragged(&device, &[ROWS, 10])?, Vec::new());
        for groups in [1, 10] {
            let weight = ragged(&device, &[10, 27, 10 / groups])?;
            let layer = Convolution::new(&weight).with_groups(groups);
            let output = device.convolve(&rulebook, &input, &layer)?;
            results.push(device.input_gradient(&rulebook, &output, &layer)?);
            results.push(device.weight_gradient(&rulebook, &input, &output, groups)?);
            results.push(output);
        }
        results.extend([device.bias_gradient(&input)?, device.pool(Pooling::Average, &rulebook, &input)?]);
        results.iter().map(|result| device.download(result)).collect()
    };
    let alone = run(1)?;
    assert!(run(2)? == alone && run(7)? == alone);
    Ok(())
}

#[test]
fn neighbours_are_found_and_none_invented_at_any_spacing() -> Result<()> {
    let device = cpu(1)?;
    // Around the length of the direct table, whose entries repeat with that period.
    for spacing in [3, 4093, 4094, 4095, 4096, 4097, 1 << 30] {
        let sites = line(&device, &[0, 1, spacing, spacing + 1])?;
        let table = device.table(&Rulebook::submanifold(&sites, &Window::new(&[3])?)?)?;
        assert_eq!(device.download::<i32>(&table)?, [-1, 0, -1, 2, 0, 1, 2, 3, 1, -1, 3, -1], "{spacing}");
    }
    Ok(())
}

/// Work that grew with the square of these rows would never end.
#[test]
fn a_million_rows_on_two_sites_get_exact_gradients() -> Result<()> {
    const ROWS: usize = 1 << 20;
    let device = cpu(2)?;
    let positions: Vec<_> = (0..ROWS as i32).map(|row| row % 2).collect();
    let rulebook = Rulebook::submanifold(&line(&device, &positions)?, &Window::new(&[3])?)?;
    let (ones, weight) =
        (device.upload(&vec![1f32; ROWS], &[ROWS, 1])?, device.upload(&[1f32; 3], &[1, 3, 1])?);
    let layer = Convolution::new(&weight);
    assert!(
        device.download::<f32>(&device.convolve(&rulebook, &ones, &layer)?)?.iter().all(|&sum| sum == 2.0)
    );
    let gradient = device.download::<f32>(&device.input_gradient(&rulebook, &ones, &layer)?)?;
    assert_eq!(gradient[..2], [(ROWS / 2 + 1) as f32; 2]);
    assert!(gradient[2..].iter().all(|&sum| sum == 1.0));
    Ok(())
}

/// Convolves rows on a line, and returns the first `ROWS` results. Those rows are half zeros, and `dense_rows`
/// more have none and lie out of their reach.
fn convolve_rectified(layer: &Convolution<'_>, inputs: usize, dense_rows: usize) -> Result<Vec<u32>> {
    const ROWS: usize = 300;
    let device = cpu(1)?;
    let positions = Vec::from_iter((0..ROWS).chain(2 * ROWS..).take(ROWS + dense_rows).map(|at| at as i32));
    let mut values =
        Vec::from_iter((0..positions.len() * inputs).map(|number| (number as f32).powi(2).sin()));
    values[..ROWS * inputs].iter_mut().for_each(|value| *value = value.max(0.0));
    values[5 * inputs..8 * inputs].fill(-0.0);
    (values[7 * inputs], values[21 * inputs - 1]) = (f32::from_bits(1), f32::NAN);
    let rulebook = Rulebook::submanifold(&line(&device, &positions)?, &Window::new(&[3])?)?;
    let output = device.convolve(&rulebook, &device.upload(&values, &[positions.len(), inputs])?, layer)?;
    let bits = |sum: f32| if sum.is_nan() { u32::MAX } else { sum.to_bits() };
    Ok(device.download(&output)?.into_iter().take(ROWS * output.columns()).map(bits).collect())
}

#[test]
fn skipping_zeros_changes_no_bit() -> Result<()> {
    // Between them these take a tile of every width.
    let layers =
        [(1, 32, 32), (1, 61, 47), (1, 19, 64), (1, 104, 112), (1, 64, 128), (3, 131, 77), (2, 96, 190)];
    for (groups, inputs, outputs) in layers {
        let weight = ragged(&cpu(1)?, &[groups * outputs, 3, inputs])?;
        let layer = Convolution::new(&weight).with_groups(groups);
        let [sparse, dense] = [0, 3000].map(|rows| convolve_rectified(&layer, groups * inputs, rows));
        assert!(sparse? == dense?, "{groups} groups of {inputs} to {outputs}");
    }
    Ok(())
}

#[test]
fn zero_times_an_infinite_weight_is_nan() -> Result<()> {
    let mut values = vec![1.0; 64 * 3 * 64];
    values[64 + 9] = f32::INFINITY;
    let weight = cpu(1)?.upload(&values, &[64, 3, 64])?;
    let sums = convolve_rectified(&Convolution::new(&weight), 64, 0)?;
    assert_eq!(sums[5 * 64], u32::MAX);
    assert!(f32::from_bits(sums[5 * 64 + 1]).is_finite());
    Ok(())
}

#[test]
fn a_chains_factors_overflow_only_if_its_values_do() -> Result<()> {
    let (device, huge) = (cpu(1)?, 2f32.powi(100));
    let (input, scale) = (device.upload(&[0.0, 1.0 / huge], &[2, 1])?, device.upload(&[huge], &[1])?);
    let output = device.apply(&input, &[PostOp::Scale(&scale), PostOp::Multiply(huge)])?;
    assert_eq!(device.download::<f32>(&output)?, [0.0, huge]);
    Ok(())
}
