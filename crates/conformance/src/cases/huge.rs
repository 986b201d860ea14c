//! Sizes at which 32-bit offsets and launch limits give out.

use sparsefold::{Convolution, DType, Device, Error, Grid, Layout, Pass, Pooling, Rulebook, Sites, Tensor};

use crate::{
    Case,
    Tier::Slow,
    array::Array,
    convolution::{Spec, one_per_solver},
    layer::{CUBE, window},
    oracle::rows,
    trial::{Check, Data, Stop, Trial},
};

const ROWS: usize = (1 << 23) + 1;
const CHANNELS: usize = 256;

/// The rows of a huge tensor repeat with this period, which divides no power of two.
const PERIOD: usize = 251;

pub fn cases() -> Vec<Case> {
    vec![
        // One case, so that no two of these are in memory at once.
        Case::new("huge/past-4-gib", Slow, |trial| match past_4_gib(trial) {
            Err(Stop::Error(error @ Error::OutOfMemory { .. })) => Err(Stop::Skip(error.to_string())),
            ending => ending,
        }),
        Case::new("huge/million-rows", Slow, |trial| {
            Spec { rows: 1_000_000, ..Spec::USUAL }.check(trial, &[Data::Integers])
        }),
    ]
}

/// Features of 2^31 + 256 elements, on sites with no neighbours. Only a sample of rows comes back to the host.
fn past_4_gib(trial: &Trial) -> Check {
    let device = trial.unguarded();
    let (pattern, cycle) =
        (trial.array(Data::Integers, DType::F16, &[PERIOD, CHANNELS]), |row| (row % PERIOD) as i32);
    let input = device
        .gather(&pattern.upload(device)?, &device.upload(&Vec::from_iter((0..ROWS).map(cycle)), &[ROWS])?)?;
    let sample: Vec<_> =
        (0..ROWS).step_by(9973).chain(ROWS / 2 - 2..ROWS / 2 + 2).chain(ROWS - 3..ROWS).collect();
    let numbers = device.upload(&Vec::from_iter(sample.iter().map(|&row| row as i32)), &[sample.len()])?;
    let expected = rows::gather(&pattern, &Vec::from_iter(sample.iter().copied().map(cycle))).into();
    let expect_input =
        |what: &str, actual: Tensor| trial.expect(what, &device.gather(&actual, &numbers)?, &expected);

    let line = |step: i32| {
        let coords: Vec<_> = (0..ROWS as i32).flat_map(|row| [0, 0, 0, step * row]).collect();
        Sites::new(device.upload(&coords, &[ROWS, 4])?, Grid::new(1, &[1, 1, step as u32 * ROWS as u32])?)
    };
    let rulebook = Rulebook::submanifold(&line(2)?, &window(CUBE)?)?;
    let identity =
        (0..CHANNELS * 27 * CHANNELS).map(|at| at % (27 * CHANNELS) == 13 * CHANNELS + at / (27 * CHANNELS));
    let weight = Array::new(DType::F16, &[CHANNELS, 3, 3, 3, CHANNELS], identity).upload(device)?;
    let layer = Convolution::new(&weight);

    expect_input("the copy", device.cast(&input, DType::F16)?)?;
    expect_input("the maximum", device.pool(Pooling::Max, &rulebook, &input)?)?;
    let dense = device.densify(Layout::ChannelsLast, &line(1)?, &input)?;
    expect_input("the dense tensor", dense.reshape(&[ROWS, CHANNELS])?)?;

    let each_solver = |pass, work: &dyn Fn(&Device) -> Check| -> Check {
        one_per_solver(device.plans(pass, &rulebook, &layer)?)
            .into_iter()
            .try_for_each(|plan| trial.with_plan(device, plan, work))
    };
    each_solver(Pass::Forward, &|device| {
        expect_input("the output", device.convolve(&rulebook, &input, &layer)?)
    })?;
    each_solver(Pass::InputGradient, &|device| {
        expect_input("the input gradient", device.input_gradient(&rulebook, &input, &layer)?)
    })?;

    // Only the last row has an upstream gradient, so the centre's gradient is that row's outer product.
    let only_last = Vec::from_iter((0..ROWS).map(|row| if row == ROWS - 1 { cycle(row) } else { -1 }));
    let upstream = device.gather(&pattern.upload(device)?, &device.upload(&only_last, &[ROWS])?)?;
    let last = pattern.row((ROWS - 1) % PERIOD);
    let product = (0..weight.len()).map(|at| match at / CHANNELS % 27 {
        13 => last[at / (27 * CHANNELS)] * last[at % CHANNELS],
        _ => 0.0,
    });
    let product = Array::new(DType::F16, weight.shape(), product).into();
    each_solver(Pass::WeightGradient, &|device| {
        trial.expect(
            "the weight gradient",
            &device.weight_gradient(&rulebook, &input, &upstream, 1)?,
            &product,
        )
    })
}
