//! Chains of post-operations, alone and after a convolution.

use sparsefold::{
    DType::{self, BF16, F16, F32, I8, I32},
    MAX_POST_OPS, PostOp,
};

use crate::{
    Case,
    Tier::{Normal, Slow, Small},
    array::Array,
    chain::Chain,
    convolution::Spec,
    layer::Kind,
    oracle::chain::{
        Estimate,
        Step::{self, *},
    },
    scene::Flavor,
    trial::{Check, Data, Trial},
};

/// Every step whose result is exact on small integers. A rounding in the wrong place shows in `f32`.
const EXACT: &[Step] = &[
    Scale(F16),
    Multiply(37.25),
    ScaledResidual(I8, 0.5),
    Cast(BF16),
    LeakyRelu(0.125),
    Residual(BF16),
    Clamp(-40.0, 3000.0),
    Bias(F32),
    Cast(F32),
];

/// Each activation where it bends, in a chain that forgets none of its steps.
const CURVES: &[Step] = &[
    Multiply(0.25),
    Normalize(F16, 0.5),
    Gelu,
    Bias(BF16),
    GeluTanh,
    Residual(F32),
    Silu,
    Scale(F32),
    Sigmoid,
    Cast(F32),
];

/// The steps of gates and of activations with parameters.
const GATES: &[Step] = &[Multiply(0.5), Prelu(F16), Product(BF16), Elu(0.75), Bias(F32), Tanh, Cast(F32)];

/// A batch norm and its ReLU, which a device may take in one pass, and then a scale that it may not.
const NORM: &[Step] = &[
    Multiply(-1.0),
    Bias(F32),
    Multiply(-1.0),
    Normalize(F32, 0.5),
    Scale(F32),
    Bias(F32),
    Relu,
    Scale(F16),
];

fn longest() -> Vec<Step> {
    let round = [Bias(F16), LeakyRelu(0.5), Residual(F32), Multiply(-1.0), Cast(F16)];
    round.into_iter().cycle().take(MAX_POST_OPS).collect()
}

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        Case::new("chains/alone/exact", Small, |trial| {
            check_alone(trial, F16, &[40, 12], EXACT, Data::Integers)
        }),
        Case::new("chains/alone/curves", Normal, |trial| {
            check_alone(trial, F32, &[300, 5], CURVES, Data::Reals)
        }),
        Case::new("chains/alone/gates", Normal, |trial| {
            check_alone(trial, F16, &[70, 12], GATES, Data::Reals)
        }),
        Case::new("chains/alone/norm", Normal, |trial| check_alone(trial, F32, &[70, 36], NORM, Data::Reals)),
        Case::new("chains/alone/shapes", Normal, |trial| {
            let shapes: [&[usize]; 4] = [&[0, 8], &[8], &[3, 5, 8], &[2100, 36]];
            shapes.into_iter().try_for_each(|shape| check_alone(trial, F16, shape, EXACT, Data::Integers))
        }),
        Case::new("chains/alone/no-channels", Normal, |trial| {
            check_alone(trial, F16, &[40_001], &[Residual(F16), Relu], Data::Integers)
        }),
        Case::new("chains/alone/integers", Normal, |trial| {
            check_alone(trial, I8, &[9000, 4], &[Multiply(0.3), Cast(F16)], Data::Reals)?;
            check_alone(trial, I32, &[20, 3], &[], Data::Integers)
        }),
        Case::new("chains/alone/activations", Normal, activations),
        Case::new("chains/alone/quantize", Normal, quantize),
        Case::new("chains/errors", Small, errors),
        Case::new("chains/misaligned", Normal, |trial| {
            trial.misalign()?;
            check_alone(trial, F16, &[40, 12], EXACT, Data::Integers)?;
            Spec::USUAL.check_chains(trial, Data::Integers, &[EXACT])
        }),
    ];
    let odd = Spec { dtype: BF16, channels: [18, 33], ..Spec::USUAL };
    let depthwise = Spec { dtype: F32, groups: 7, channels: [7, 14], ..Spec::USUAL };
    let wide = Spec { channels: [128, 256], ..Spec::USUAL };
    // Many of its output rows, and whole tiles of them, find no input.
    let onto =
        Spec { kind: Kind::TransposedOnto, flavor: Flavor::Hostile, sort_rows: Some(true), ..Spec::USUAL };
    for (name, tier, spec, data, steps) in [
        ("exact", Normal, onto, Data::Integers, EXACT.to_vec()),
        ("exact-odd", Slow, odd, Data::Integers, EXACT.to_vec()),
        ("exact-depthwise", Slow, depthwise, Data::Integers, EXACT.to_vec()),
        ("curves", Normal, Spec::USUAL, Data::Reals, CURVES.to_vec()),
        ("gates", Normal, Spec::USUAL, Data::Reals, GATES.to_vec()),
        ("curves-wide", Slow, wide, Data::Reals, CURVES.to_vec()),
        ("usual-steps-in-other-types", Normal, Spec::USUAL, Data::Reals, vec![Bias(F32), Relu, Cast(I8)]),
        ("usual-steps-in-another-order", Normal, odd, Data::Integers, vec![Relu, Bias(BF16)]),
        ("longest", Normal, depthwise, Data::Integers, longest()),
        ("longest-tiled", Slow, Spec::USUAL, Data::Integers, longest()),
    ] {
        let check = move |trial: &Trial| spec.check_chains(trial, data, &[&steps]);
        cases.push(Case::new(format!("chains/fused/{name}"), tier, check));
    }
    cases
}

fn check_alone(trial: &Trial, dtype: DType, shape: &[usize], steps: &[Step], data: Data) -> Check {
    check_values(trial, &trial.array(data, dtype, shape), steps, data)
}

fn check_values(trial: &Trial, input: &Array, steps: &[Step], data: Data) -> Check {
    let chain = Chain::new(trial, steps, data, &input.shape)?;
    let expected =
        chain.expected(input.dtype, input.values.iter().map(|&value| Estimate { value, error: 0.0 }));
    let output = trial.device().apply(&trial.upload(input)?, &chain.post_ops())?;
    trial.expect(&format!("{steps:?} of {} {:?}", input.dtype, input.shape), &output, &expected)
}

/// Far tails, where `exp` overflows, and NaN.
fn activations(trial: &Trial) -> Check {
    let far = [f64::NAN, 1e30, -1e30, 100.0, -100.0, 1e-20, f64::INFINITY, 0.0];
    let values = (-64..64).map(|step| f64::from(step) / 8.0).chain(far);
    let input = Array::new(F32, &[34, 4], values);
    let steps =
        [Relu, LeakyRelu(-2.0), Gelu, GeluTanh, Silu, Sigmoid, Elu(1.0), Tanh, Clamp(f32::NEG_INFINITY, 6.0)];
    steps.into_iter().try_for_each(|step| check_values(trial, &input, &[step], Data::Reals))
}

fn quantize(trial: &Trial) -> Check {
    let values =
        [0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 127.5, -128.5, 1e10, f64::NEG_INFINITY, f64::NAN, -127.49];
    let bytes = [0, 2, 2, 0, -2, 126, 127, -128, 127, -128, 0, -127];
    for shape in [[3, 4], [4, 3]] {
        let output =
            trial.device().apply(&trial.upload(&Array::new(F32, &shape, values))?, &[PostOp::Cast(I8)])?;
        trial.expect("the quantised tensor", &output, &Array::new(I8, &shape, bytes).into())?;
    }
    Ok(())
}

fn errors(trial: &Trial) -> Check {
    let seeded = |dtype, shape: &[usize]| trial.upload(&trial.array(Data::Integers, dtype, shape));
    let (input, short, bytes, words) =
        (seeded(F16, &[2, 4])?, seeded(F32, &[3])?, seeded(I8, &[4])?, seeded(I32, &[2, 4])?);
    for (what, chain, names) in [
        ("a long chain", &[PostOp::Relu; MAX_POST_OPS + 1][..], &["33", "32"]),
        ("a short bias", &[PostOp::Bias(&short)], &["bias", "[4]"]),
        ("a scale of bytes", &[PostOp::Scale(&bytes)], &["scale", "i8"]),
        ("a residual of one row", &[PostOp::Residual(&bytes)], &["residual", "[2, 4]"]),
        ("a residual of words", &[PostOp::ScaledResidual(&words, 1.0)], &["residual", "i32"]),
        ("a short slope", &[PostOp::Prelu(&short)], &["slope", "[4]"]),
        ("a factor of one row", &[PostOp::Product(&short)], &["factor", "[2, 4]"]),
        ("a reversed clamp", &[PostOp::Clamp(6.0, 0.0)], &["clamp", "6"]),
        ("a clamp to NaN", &[PostOp::Clamp(0.0, f32::NAN)], &["clamp", "NaN"]),
        ("a cast to words", &[PostOp::Cast(I32)], &["cast", "i32"]),
    ] {
        trial.expect_error(what, trial.device().apply(&input, chain), names);
    }
    Ok(())
}
