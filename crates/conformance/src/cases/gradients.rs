//! Gradients through a chain, alone and after a convolution.

use sparsefold::{
    Convolution,
    DType::{self, BF16, F16, F32, I8},
    PostOp,
};

use crate::{
    Case,
    Tier::{Normal, Small},
    array::{Accuracy, Array, Expected, Sum},
    chain::Chain,
    convolution::{Operand, Spec},
    oracle::{
        chain::Step::{self, *},
        convolution::{self as oracle, Terms},
    },
    scene::Flavor,
    trial::{Check, Data, Trial},
};

/// Steps with kinks, which small integers hit exactly.
const KINKS: &[Step] = &[Bias(F32), Prelu(F16), ScaledResidual(BF16, 0.5), Relu];

const CURVES: &[Step] = &[Scale(F32), Gelu, Normalize(F32, 0.5), Silu, Product(F16), Tanh];

const MORE_CURVES: &[Step] = &[Multiply(3.0), GeluTanh, Elu(0.75), Sigmoid];

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("gradients/kinks", Small, |trial| alone(trial, F16, &[20, 8], KINKS, Data::Integers)),
        Case::new("gradients/curves", Normal, |trial| alone(trial, F32, &[300, 5], CURVES, Data::Reals)),
        Case::new("gradients/more-curves", Normal, |trial| {
            alone(trial, F32, &[3, 30, 4], MORE_CURVES, Data::Reals)
        }),
        Case::new("gradients/empty", Normal, |trial| alone(trial, F16, &[0, 8], KINKS, Data::Integers)),
        Case::new("gradients/clamp", Normal, clamp),
        Case::new("gradients/convolution", Normal, convolution),
    ]
}

fn alone(trial: &Trial, dtype: DType, shape: &[usize], steps: &[Step], data: Data) -> Check {
    let seeded = || Operand::new(trial, trial.array(data, dtype, shape));
    let (input, upstream, chain) = (seeded()?, seeded()?, Chain::finite(trial, steps, data, shape)?);
    let values = Vec::from_iter(input.0.values.iter().map(|&value| Sum::about(value, 0.0)));
    let expected = chain.pass_back(&values, &upstream.0.values);
    let actual = trial.device().apply_gradients(&input.1, &chain.post_ops(), &upstream.1)?;
    let of_input = Expected::sums(dtype, shape, &expected.of_values, Accuracy::Single);
    trial.expect("the input's gradient", &actual.input, &of_input)?;
    chain.check_gradients(trial, &actual.post_ops, &expected)
}

/// Both ends of a clamp pass the gradient, and nothing passes beyond them.
fn clamp(trial: &Trial) -> Check {
    let row = |values: [f64; 5]| Array::new(F32, &[1, 5], values);
    let input = trial.upload(&row([-2.0, -1.0, 0.0, 1.0, 2.0]))?;
    let upstream = trial.upload(&row([f64::INFINITY, 2.0, 3.0, 4.0, 5.0]))?;
    let gradients = |step| trial.device().apply_gradients(&input, &[step], &upstream);
    trial.expect_error("the gradient of a quantisation", gradients(PostOp::Cast(I8)), &["i8", "no gradient"]);
    trial.expect(
        "the gradient",
        &gradients(PostOp::Clamp(-1.0, 1.0))?.input,
        &row([0.0, 2.0, 3.0, 4.0, 0.0]).into(),
    )
}

fn convolution(trial: &Trial) -> Check {
    let spec = Spec { flavor: Flavor::Duplicates, ..Spec::USUAL };
    let (layer, device, [inputs, outputs]) = (spec.layer(trial)?, trial.device(), spec.channels);
    let seeded = |shape: &[usize]| Operand::new(trial, trial.array(Data::Integers, spec.dtype, shape));
    let (input, weight) =
        (seeded(&[layer.table.inputs, inputs])?, seeded(&layer.weight_shape(outputs, inputs))?);
    let shape = [layer.table.outputs, outputs];
    let (bias, residual, upstream) = (seeded(&[outputs])?, seeded(&shape)?, seeded(&shape)?);
    let terms = Terms { table: &layer.table, groups: 1, inputs, outputs };
    let mut sums = terms.forward(&input.0, &weight.0);
    oracle::add(&mut sums, &bias.0);
    oracle::add(&mut sums, &residual.0);

    let adding = Convolution::new(&weight.1).with_bias(&bias.1).with_residual(&residual.1);
    for (convolution, has_relu) in [(adding, false), (adding.with_relu(), true)] {
        let passes = |(sum, &value): (&Sum, &f64)| if has_relu && sum.value <= 0.0 { 0.0 } else { value };
        let passed = Array::new(spec.dtype, &shape, sums.iter().zip(&upstream.0.values).map(passes));
        let exactly = |like: &Operand, sums: Vec<Sum>| {
            Expected::sums(spec.dtype, &like.0.shape, &sums, Accuracy::Exact)
        };
        let of_input = exactly(&input, terms.input_gradient(&passed, &weight.0));
        let actual = device.convolve_gradients(&layer.rulebook, &input.1, &convolution, &upstream.1)?;
        for (what, actual, expected) in [
            ("input", Some(actual.input), of_input.clone()),
            ("weight", actual.weight, exactly(&weight, terms.weight_gradient(&input.0, &passed))),
            ("bias", actual.bias, exactly(&bias, oracle::bias_gradient(&passed))),
            ("residual", actual.residual, passed.clone().into()),
        ] {
            let what = format!("the {what}'s gradient with ReLU {has_relu}");
            trial.expect(&what, &actual.expect("the layer has that tensor"), &expected)?;
        }
        match device.input_gradient(&layer.rulebook, &upstream.1, &convolution) {
            alone if has_relu => {
                trial.expect_error("a gradient that ignores the ReLU", alone, &["convolve_gradients"])
            }
            alone => trial.expect("the input's gradient alone", &alone?, &of_input)?,
        }
    }
    Ok(())
}
