//! Batch norm with the batch's statistics, and its gradients.

use sparsefold::{BatchNorm, DType, DType::*, Running};

use super::small_if;
use crate::{
    Case, Tier,
    array::{Accuracy, Array, Expected, Sum},
    convolution::Operand,
    trial::{Check, Data, Trial},
};

const EPSILON: f32 = 1e-3;
const MOMENTUM: f32 = 0.25;

#[derive(Clone, Copy)]
struct Spec {
    shape: [usize; 2],
    dtype: DType,
    /// The type of the weight, bias and running statistics, if there are any.
    parameters: Option<DType>,
    /// Added to every input. A variance that is taken as a difference of squares would be lost.
    mean: f64,
}

pub fn cases() -> Vec<Case> {
    let specs = [
        ([0, 8], F16, Some(F32), 0.0),
        ([1, 8], F16, Some(F32), 0.0),
        ([40, 8], F16, Some(F32), 0.0),
        ([40, 3], F32, None, 0.0),
        ([300, 33], BF16, Some(BF16), 0.0),
        ([700, 96], F16, Some(F32), 4.0),
        ([129, 1028], F16, Some(F16), 0.0),
        ([5000, 1], F32, Some(F32), 1000.0),
        ([33_000, 64], F16, Some(F32), 2.0),
        ([300_000, 13], F32, Some(F32), 100.0),
    ];
    let case = |(shape @ [rows, channels], dtype, parameters, mean): ([usize; 2], _, _, _)| {
        let spec = Spec { shape, dtype, parameters, mean };
        Case::new(format!("batch-norm/{rows}x{channels}/{dtype}"), small_if(rows <= 40), move |trial| {
            let endings = [[true; 2], [false, true], [true, false], [false; 2]];
            endings
                .into_iter()
                .take(if rows > 5000 { 1 } else { 4 })
                .try_for_each(|ending| check(trial, spec, ending))
        })
    };
    let misaligned = Case::new("batch-norm/misaligned", Tier::Normal, |trial| {
        trial.misalign()?;
        check(trial, Spec { shape: [100, 16], dtype: F16, parameters: Some(F32), mean: 0.0 }, [true; 2])
    });
    specs.into_iter().map(case).chain([misaligned]).collect()
}

fn check(
    trial: &Trial,
    Spec { shape: shape @ [rows, channels], dtype, parameters, mean }: Spec,
    [has_residual, relu]: [bool; 2],
) -> Check {
    let (device, wide, count) = (trial.device(), parameters.unwrap_or(F32), rows as f64);
    let seeded = |dtype, shape: &[usize]| Operand::new(trial, trial.array(Data::Reals, dtype, shape));
    let values = trial.array(Data::Reals, dtype, &shape).values.into_iter().map(|value| value + mean);
    let input = Operand::new(trial, Array::new(dtype, &shape, values))?;
    let (residual, upstream) = (seeded(dtype, &shape)?, seeded(dtype, &shape)?);
    let (weight, bias) = (seeded(wide, &[channels])?, seeded(wide, &[channels])?);
    let mut tracked = [seeded(wide, &[channels])?, seeded(wide, &[channels])?];

    let mut layer = BatchNorm::new(EPSILON);
    (layer.weight, layer.bias) = parameters.map(|_| (&weight.1, &bias.1)).unzip();
    (layer.residual, layer.relu) = (has_residual.then_some(&residual.1), relu);
    let [Operand(_, means), Operand(_, variances)] = &mut tracked;
    let running = parameters.map(|_| Running::new(means, variances, MOMENTUM));
    let (output, state) = device.batch_norm(&input.1, &layer, running)?;
    let gradients = device.batch_norm_gradient(&input.1, &state, &upstream.1)?;
    // Which side of zero a tiny result falls on is the device's to say.
    let results = Array::download(device, &output)?.values;
    let passed = |at: usize| if relu && results[at] <= 0.0 { 0.0 } else { upstream.0.values[at] };

    let [mut outputs, mut of_input] = [(); 2].map(|()| vec![Sum::default(); rows * channels]);
    let (mut of_affine, mut moved) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for channel in 0..channels {
        let column = || (0..rows).map(|row| row * channels + channel);
        let centre = column().map(|at| input.0.values[at]).sum::<f64>() / count;
        let spread = column().map(|at| (input.0.values[at] - centre).powi(2)).sum::<f64>();
        let inverse = (spread / count + f64::from(EPSILON)).sqrt().recip();
        let standard = |at: usize| (input.0.values[at] - centre) * inverse;
        // The mean is kept in `f32`, whose last bit counts for this many of a deviation's.
        let blur = 1.0 + mean * inverse / 8.0;
        let [weight, bias] = if parameters.is_some() {
            [weight.0.values[channel], bias.0.values[channel]]
        } else {
            [1.0, 0.0]
        };
        let mut sums = [Sum::default(); 2];
        for at in column() {
            sums[0].add(passed(at) * standard(at));
            sums[1].add(passed(at));
        }
        for at in column() {
            let value = standard(at) * weight + bias + if has_residual { residual.0.values[at] } else { 0.0 };
            outputs[at] = Sum::about(
                if relu { value.max(0.0) } else { value },
                2.0 + blur * (1.0 + standard(at).abs()),
            );
            let share = passed(at) - (sums[1].value + standard(at) * sums[0].value) / count;
            of_input[at] = Sum::about(share * inverse * weight, blur * inverse * (2.0 + standard(at).abs()));
        }
        sums[0].magnitude += (blur - 1.0) * sums[1].value.abs();
        for (number, new) in [centre, spread / (count - 1.0).max(1.0)].into_iter().enumerate() {
            let (old, share) = (tracked[number].0.values[channel], f64::from(MOMENTUM));
            let blended = Sum::about((1.0 - share) * old + share * new, blur + new.abs());
            moved[number].push(if rows == 0 { Sum::about(old, 0.0) } else { blended });
            of_affine[number].push(sums[number]);
        }
    }

    let expect = |what: &str, actual, dtype, shape: &[usize], sums: &[Sum]| {
        let what = format!("{what} with residual {has_residual} and ReLU {relu}");
        trial.expect(&what, actual, &Expected::sums(dtype, shape, sums, Accuracy::Single))
    };
    expect("the output", &output, dtype, &shape, &outputs)?;
    expect("the input's gradient", &gradients.input, dtype, &shape, &of_input)?;
    if [gradients.residual.is_some(), gradients.affine.is_some()]
        != [has_residual && relu, parameters.is_some()]
    {
        trial.fail(format!("the wrong gradients are there: {gradients:?}"));
    }
    if let Some(actual) = &gradients.residual {
        expect(
            "the residual's gradient",
            actual,
            dtype,
            &shape,
            &Vec::from_iter((0..rows * channels).map(|at| Sum::about(passed(at), 0.0))),
        )?;
    }
    for (number, actual) in gradients.affine.iter().flatten().enumerate() {
        expect(
            ["the weight's gradient", "the bias's gradient"][number],
            actual,
            wide,
            &[channels],
            &of_affine[number],
        )?;
        expect(
            ["the running mean", "the running variance"][number],
            &tracked[number].1,
            wide,
            &[channels],
            &moved[number],
        )?;
    }
    Ok(())
}
