//! Packed weights, with the 2:4 pattern and without. Where a device has sparse kernels, they are among the plans.

use sparsefold::DType::{BF16, F16, F32, I8};

use crate::{
    Case,
    Tier::{Normal, Slow, Small},
    array::Array,
    convolution::{Coverage, Packing, Spec},
    layer::{Kind, WINDOWS},
    oracle::chain::Step::*,
    scene::Flavor,
    trial::{Check, Data, Trial},
};

const USUAL: Spec = Spec { packing: Packing::Pruned, channels: [64, 64], ..Spec::USUAL };

pub fn cases() -> Vec<Case> {
    let every =
        Spec { coverage: Coverage::Tilings, rows: 600, sort_rows: Some(true), channels: [160, 256], ..USUAL };
    let layers = [
        ("64-64/f16", Normal, USUAL),
        ("70-33/i8", Normal, Spec { dtype: I8, channels: [70, 33], ..USUAL }),
        ("18-33/bf16", Small, Spec { dtype: BF16, channels: [18, 33], rows: 40, ..USUAL }),
        ("nearly", Normal, Spec { packing: Packing::Nearly, ..USUAL }),
        ("hostile", Normal, Spec { kind: Kind::Inverse, flavor: Flavor::Hostile, ..USUAL }),
        ("2-groups", Slow, Spec { groups: 2, channels: [128, 64], ..USUAL }),
        ("48-96/f32", Slow, Spec { dtype: F32, channels: [48, 96], ..USUAL }),
        ("96-192/bf16", Slow, Spec { dtype: BF16, channels: [96, 192], ..USUAL }),
        ("7x7", Slow, Spec { geometry: WINDOWS[7].1, channels: [32, 64], ..USUAL }),
        ("tilings/f16", Slow, every),
        ("tilings/i8", Slow, Spec { dtype: I8, ..every }),
    ];
    let layers = layers.map(|(name, tier, spec)| {
        Case::new(format!("two-of-four/{name}"), tier, move |trial| {
            spec.check(trial, &[Data::Integers, Data::Reals])
        })
    });
    let others = [
        Case::new("two-of-four/chain", Normal, |trial| {
            USUAL.check_chains(trial, Data::Integers, &[&[Bias(F16), Residual(F16), Relu]])
        }),
        Case::new("two-of-four/pattern", Small, pattern),
    ];
    layers.into_iter().chain(others).collect()
}

/// Runs start anew with each row of input channels. A negative zero is zero, and NaN is not.
fn pattern(trial: &Trial) -> Check {
    for (values, has_pattern) in [
        ([1.0, -0.0, 0.0, 1.0, 1.0, 1.0, /**/ 1.0, 1.0, 0.0, 0.0, 0.0, 0.0], true),
        ([1.0, f64::NAN, 0.0, 1.0, 0.0, 0.0, /**/ 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], false),
        ([0.0, 0.0, 0.0, 0.0, 0.0, 0.0, /**/ 0.0, 1e-7, 1.0, 1.0, 0.0, 0.0], false),
    ] {
        for dtype in [F16, F32] {
            let weight = Array::new(dtype, &[1, 2, 6], values);
            let packed = trial.device().pack(trial.upload(&weight)?)?;
            if packed.is_two_of_four() != has_pattern {
                trial.fail(format!("{values:?} in {dtype} is taken for 2:4: {}", !has_pattern));
            }
            trial.expect("the packed weight", packed.dense(), &weight.into())?;
        }
    }
    let empty = trial.upload(&Array::new(F16, &[4, 0], [0.0; 0]))?;
    trial.expect_error("an empty weight", trial.device().pack(empty), &["[4, 0]"]);
    Ok(())
}
