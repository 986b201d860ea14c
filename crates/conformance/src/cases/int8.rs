//! Convolution of `i8` operands, whose sums must be exact.

use sparsefold::{
    Convolution,
    DType::{F16, F32, I8, I32},
    Pass,
};

use crate::{
    Case,
    Tier::{Normal, Slow, Small},
    array::Array,
    convolution::{Coverage, Spec, one_per_solver},
    layer::{Kind, WINDOWS},
    oracle::chain::Step::{self, *},
    scene::Flavor,
    trial::{Check, Data, Trial},
};

const USUAL: Spec = Spec { dtype: I8, channels: [32, 32], ..Spec::USUAL };

/// Values from the whole range of the type.
const FULL: &[Data] = &[Data::Reals];

/// A residual block's last layer. Some of its results saturate.
const REQUANTIZE: &[Step] =
    &[Scale(F32), Bias(F32), ScaledResidual(I8, 200.0), Relu, Multiply(1.0 / 512.0), Cast(I8)];

pub fn cases() -> Vec<Case> {
    let every = Spec { coverage: Coverage::Tilings, rows: 600, sort_rows: Some(true), ..USUAL };
    let sums = [
        ("3-5", Small, Spec { channels: [3, 5], rows: 40, ..USUAL }),
        ("16-16", Normal, Spec { channels: [16, 16], sort_rows: Some(true), ..USUAL }),
        ("70-33", Normal, Spec { channels: [70, 33], ..USUAL }),
        ("160-144", Normal, Spec { channels: [160, 144], kind: Kind::Strided, ..USUAL }),
        ("2-groups", Normal, Spec { groups: 2, channels: [12, 16], ..USUAL }),
        ("depthwise", Normal, Spec { groups: 24, channels: [24, 24], ..USUAL }),
        (
            "hostile",
            Normal,
            Spec { kind: Kind::Inverse, flavor: Flavor::Hostile, sort_rows: Some(true), ..USUAL },
        ),
        ("empty", Small, Spec { flavor: Flavor::Empty, ..USUAL }),
        ("7x7", Slow, Spec { geometry: WINDOWS[7].1, ..USUAL }),
        ("tilings-64-96", Slow, Spec { channels: [64, 96], ..every }),
        ("tilings-256-256", Slow, Spec { channels: [256, 256], ..every }),
    ];
    let sums = sums.map(|(name, tier, spec)| {
        Case::new(format!("int8/sums/{name}"), tier, move |trial| spec.check(trial, FULL))
    });
    let others = [
        Case::new("int8/sums/extremes", Normal, extremes),
        Case::new("int8/chains/requantize", Normal, |trial| {
            USUAL.check_chains(trial, Data::Reals, &[REQUANTIZE, &REQUANTIZE[4..]])?;
            USUAL.check_chains(
                trial,
                Data::Integers,
                &[&[Cast(I8)], &[Scale(F32), Residual(I8), Multiply(0.5), Cast(I8)]],
            )
        }),
        Case::new("int8/chains/dequantize", Normal, |trial| {
            USUAL.check_chains(trial, Data::Reals, &[&[Multiply(1e-4), Residual(F16), Silu, Cast(F16)]])
        }),
        Case::new("int8/chains/odd", Slow, |trial| {
            Spec { channels: [70, 33], ..USUAL }.check_chains(
                trial,
                Data::Reals,
                &[REQUANTIZE, &[Scale(F32)]],
            )
        }),
        Case::new("int8/misaligned", Normal, |trial| {
            trial.misalign()?;
            USUAL.check_chains(trial, Data::Reals, &[REQUANTIZE])
        }),
        Case::new("int8/tensors", Normal, tensors),
        Case::new("int8/errors", Small, errors),
    ];
    sums.into_iter().chain(others).collect()
}

/// The longest sums of the largest products, which any narrower or saturating partial sum would spoil.
fn extremes(trial: &Trial) -> Check {
    const TERMS: usize = 131_071;
    let layer = Spec { geometry: WINDOWS[2].1, rows: 2, ..USUAL }.layer(trial)?;
    let ends = [-128, 127].into_iter().flat_map(|end| [end].repeat(TERMS));
    let operand = trial.upload(&Array::new(I8, &[2, TERMS], ends))?;
    let products = [128 * 128, -128 * 127, -128 * 127, 127 * 127];
    let expected = Array::new(I32, &[2, 2], products.map(|product| product * TERMS as i32)).into();
    let (device, convolution) = (trial.device(), Convolution::new(&operand));
    for plan in one_per_solver(device.plans(Pass::Forward, &layer.rulebook, &convolution)?) {
        trial.with_plan(device, plan, |device| {
            trial.expect("the sums", &device.convolve(&layer.rulebook, &operand, &convolution)?, &expected)
        })?;
    }
    let longer = trial.upload(&trial.array(Data::Integers, I8, &[2, TERMS + 1]))?;
    let result = device.convolve(&layer.rulebook, &longer, &Convolution::new(&longer));
    trial.expect_error("one more term", result, &["131072", "overflow"]);
    Ok(())
}

fn tensors(trial: &Trial) -> Check {
    let device = trial.device();
    let left = trial.upload(&Array::new(I8, &[2, 3], [1, -2, 3, -128, 127, 6]))?;
    let right = device.cast(&trial.upload(&Array::new(I8, &[2, 1], [-7, 8]))?, I8)?;
    let picked =
        device.gather(&device.concatenate(&[&left, &right])?, &trial.upload(&Array::list(&[1, -1, 0]))?)?;
    let expected = Array::new(I8, &[3, 4], [-128, 127, 6, 8, 0, 0, 0, 0, 1, -2, 3, -7]);
    trial.expect("the joined and gathered rows", &picked, &expected.into())
}

fn errors(trial: &Trial) -> Check {
    let (device, layer) = (trial.device(), Spec { rows: 5, ..USUAL }.layer(trial)?);
    let seeded = |dtype, shape: &[usize]| trial.upload(&trial.array(Data::Integers, dtype, shape));
    let (weight, bytes, halves) = (seeded(I8, &[4, 27, 4])?, seeded(I8, &[5, 4])?, seeded(F16, &[5, 4])?);
    let (rulebook, convolution) = (&layer.rulebook, Convolution::new(&weight));
    trial.expect_error("mixed operands", device.convolve(rulebook, &halves, &convolution), &["f16", "i8"]);
    trial.expect_error("an input gradient", device.input_gradient(rulebook, &bytes, &convolution), &["i8"]);
    trial.expect_error("a weight gradient", device.weight_gradient(rulebook, &bytes, &bytes, 1), &["i8"]);
    Ok(())
}
