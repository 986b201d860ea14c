//! The three passes of convolution, and the bias gradient.

use sparsefold::DType::{self, BF16, F16, F32};

use super::small_if;
use crate::{
    Case,
    Tier::{self, Normal, Slow, Small},
    array::{Accuracy, Expected},
    convolution::{Coverage, Spec},
    layer::{Kind, OCTANTS, WINDOWS},
    oracle::convolution as oracle,
    scene::Flavor,
    trial::{Check, Data, Trial},
};

const BOTH: &[Data] = &[Data::Integers, Data::Reals];

/// A device may round the sum of duplicates' upstream gradients, which only small integers survive.
const EXACT: &[Data] = &[Data::Integers];

const ODD_CHANNELS: [usize; 5] = [1, 3, 5, 18, 33];

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for list in [sites, windows, channels, rectified, groups, tilings, epilogues, misaligned, bias_gradients]
    {
        list(&mut cases);
    }
    cases
}

fn case(name: String, tier: Tier, spec: Spec, data: &'static [Data]) -> Case {
    Case::new(format!("convolution/{name}"), tier, move |trial| spec.check(trial, data))
}

/// Every kind of layer on every kind of scene, with and without sorting.
fn sites(cases: &mut Vec<Case>) {
    for flavor in Flavor::ALL {
        for (order, sort_rows) in [("unsorted", false), ("sorted", true)] {
            let name = format!("convolution/sites/{}/{order}", flavor.name());
            let is_small = flavor == Flavor::Empty || (flavor == Flavor::Duplicates && sort_rows);
            let spec = Spec {
                flavor,
                rows: if is_small { 40 } else { 150 },
                sort_rows: Some(sort_rows),
                ..Spec::USUAL
            };
            let kinds = if is_small && flavor != Flavor::Empty { &Kind::ALL[..4] } else { &Kind::ALL };
            cases.push(Case::new(name, small_if(is_small), move |trial| {
                kinds.iter().try_for_each(|&kind| Spec { kind, ..spec }.check(trial, EXACT))
            }));
        }
    }
    for kind in [Kind::Mirrored, Kind::StridedOnto, Kind::TransposedOnto] {
        let spec = Spec { kind, flavor: Flavor::Duplicates, sort_rows: Some(true), ..Spec::USUAL };
        cases.push(case(format!("sites/duplicates/{kind:?}").to_lowercase(), Normal, spec, EXACT));
    }
    // A solver may pad these rows, after it has merged the duplicates' gradients.
    let padded = Spec { flavor: Flavor::Duplicates, channels: [24, 24], ..Spec::USUAL };
    cases.push(case("sites/duplicates/padded".into(), Normal, padded, EXACT));
    for rows in [1, 63, 64, 65, 128, 129, 257, 5000] {
        cases.push(case(format!("rows/{rows}"), small_if(rows == 1), Spec { rows, ..Spec::USUAL }, BOTH));
    }
    cases.push(case(
        "rows/2000-crowded".into(),
        Normal,
        Spec { rows: 2000, flavor: Flavor::Crowded, ..Spec::USUAL },
        EXACT,
    ));
    // So many rows are sorted in runs.
    let many = Spec { rows: 1_100_000, channels: [3, 5], sort_rows: Some(true), ..Spec::USUAL };
    cases.push(case("rows/1100000".into(), Slow, many, EXACT));
}

fn windows(cases: &mut Vec<Case>) {
    for (name, geometry) in WINDOWS.into_iter().skip(1) {
        let spec = Spec { geometry, rows: 80, ..Spec::USUAL };
        cases.push(Case::new(format!("convolution/window/{name}"), Normal, move |trial| {
            for kind in [Kind::Submanifold, Kind::Strided, Kind::Inverse] {
                Spec { kind, sort_rows: Some(false), ..spec }.check(trial, BOTH)?;
                for flavor in [Flavor::Duplicates, Flavor::Strays] {
                    Spec { kind, sort_rows: Some(true), flavor, ..spec }.check(trial, EXACT)?;
                }
            }
            Ok(())
        }));
    }
}

fn channels(cases: &mut Vec<Case>) {
    let mut add = |channels @ [inputs, outputs]: [usize; 2], dtype: DType, tier| {
        let spec = Spec { channels, dtype, rows: if tier == Small { 40 } else { 150 }, ..Spec::USUAL };
        cases.push(case(format!("channels/{inputs}-{outputs}/{dtype}"), tier, spec, BOTH));
    };
    for &dtype in DType::FLOATS {
        // The normal tier has each count once as the input and once as the output.
        for (number, inputs) in ODD_CHANNELS.into_iter().enumerate() {
            for outputs in ODD_CHANNELS {
                let tier = match (inputs, outputs, dtype) {
                    (3, 5, F32) | (18, 33, BF16) => Small,
                    _ if outputs == ODD_CHANNELS[(number + 1) % ODD_CHANNELS.len()] => Normal,
                    _ => Slow,
                };
                add([inputs, outputs], dtype, tier);
            }
        }
        let wide = [
            (4, 16, F16),
            (24, 40, BF16),
            (56, 184, F16),
            (64, 64, F16),
            (48, 96, F32),
            (96, 192, BF16),
            (256, 256, F16),
        ];
        for (inputs, outputs, usual) in wide {
            add([inputs, outputs], dtype, if dtype == usual { Normal } else { Slow });
        }
        for channels in [
            [8, 8],
            [72, 160],
            [104, 296],
            [232, 136],
            [32, 32],
            [128, 64],
            [192, 128],
            [384, 256],
            [520, 72],
        ] {
            add(channels, dtype, Slow);
        }
    }
    for (channels @ [inputs, outputs], tier) in [([16, 32], Normal), ([5, 18], Normal), ([96, 192], Slow)] {
        let spec = Spec { channels, dtype: F32, tf32: true, ..Spec::USUAL };
        cases.push(case(format!("channels/{inputs}-{outputs}/tf32"), tier, spec, BOTH));
    }
}

/// A device may skip the zeros that a ReLU leaves.
fn rectified(cases: &mut Vec<Case>) {
    for (channels @ [inputs, outputs], dtype) in [([64, 64], F16), ([48, 96], F32), ([96, 192], BF16)] {
        let spec = Spec { channels, dtype, rectified: true, ..Spec::USUAL };
        cases.push(case(format!("rectified/{inputs}-{outputs}/{dtype}"), Normal, spec, BOTH));
    }
}

fn groups(cases: &mut Vec<Case>) {
    let (_, geometry) = WINDOWS.into_iter().find(|(name, _)| *name == "7x7").expect("it is listed");
    let wide = Spec { geometry, groups: 40, channels: [40, 40], rows: 300, ..Spec::USUAL };
    cases.push(case("groups/depthwise-40-7x7".into(), Normal, wide, EXACT));
    for (name, groups, channels, usual) in [
        ("2-of-16", 2, [32, 64], F16),
        ("3-of-5", 3, [15, 6], F32),
        ("depthwise-24", 24, [24, 24], BF16),
        ("depthwise-128", 128, [128, 128], F16),
        ("depthwise-7-doubled", 7, [7, 14], F32),
    ] {
        for &dtype in DType::FLOATS {
            let tier = if dtype == usual { small_if(groups == 3) } else { Slow };
            let spec = Spec { groups, channels, dtype, rows: 70, ..Spec::USUAL };
            cases.push(Case::new(format!("convolution/groups/{name}/{dtype}"), tier, move |trial| {
                spec.check(trial, BOTH)?;
                Spec { kind: Kind::Strided, flavor: Flavor::Duplicates, ..spec }.check(trial, EXACT)?;
                spec.check_epilogues(trial, Data::Integers, &[[true; 3]])
            }));
        }
    }
}

fn tilings(cases: &mut Vec<Case>) {
    let every = Spec { coverage: Coverage::Tilings, rows: 600, ..Spec::USUAL };
    for &dtype in DType::FLOATS {
        let spec = Spec { dtype, channels: [128, 128], kind: Kind::Strided, geometry: OCTANTS, ..every };
        cases.push(case(
            format!("tilings/128-128/{dtype}"),
            if dtype == F16 { Normal } else { Slow },
            spec,
            BOTH,
        ));
        for channels @ [inputs, outputs] in [[18, 33], [32, 32], [64, 64], [96, 192], [256, 256]] {
            let tier = if (dtype, inputs) == (F32, 18) { Normal } else { Slow };
            let spec = Spec { dtype, channels, sort_rows: Some(true), ..every };
            cases.push(case(format!("tilings/{inputs}-{outputs}/{dtype}"), tier, spec, BOTH));
        }
    }
    cases.push(case(
        "tilings/64-64/tf32".into(),
        Slow,
        Spec { dtype: F32, tf32: true, channels: [64, 64], ..every },
        BOTH,
    ));
}

fn epilogues(cases: &mut Vec<Case>) {
    for (dtype, channels) in [(F16, Spec::USUAL.channels), (F32, [3, 5]), (BF16, [18, 33])] {
        cases.push(Case::new(format!("convolution/epilogues/{dtype}"), Normal, move |trial| {
            let spec = Spec { dtype, channels, ..Spec::USUAL };
            let all: Vec<_> = (1..8).map(|bits| [bits & 1 != 0, bits & 2 != 0, bits & 4 != 0]).collect();
            spec.check_epilogues(trial, Data::Integers, &all)?;
            Spec { sort_rows: Some(true), ..spec }.check_epilogues(trial, Data::Reals, &[[true; 3]])?;
            spec.check_addend(trial, Data::Reals)?;
            Spec { flavor: Flavor::Duplicates, ..spec }.check_addend(trial, Data::Integers)?;
            // Many of these output rows, and whole tiles of them, find no input.
            let onto =
                Spec { kind: Kind::TransposedOnto, flavor: Flavor::Hostile, sort_rows: Some(true), ..spec };
            onto.check_epilogues(trial, Data::Integers, &[[true; 3]])?;
            Spec { flavor: Flavor::Empty, ..onto }.check_epilogues(trial, Data::Integers, &[[true; 3]])
        }));
    }
    cases.push(Case::new("convolution/epilogues/together", Small, |trial| {
        Spec { rows: 40, ..Spec::USUAL }.check_epilogues(trial, Data::Integers, &[[true; 3]])
    }));
}

fn misaligned(cases: &mut Vec<Case>) {
    for (dtype, channels) in [(F16, Spec::USUAL.channels), (F32, [48, 96])] {
        cases.push(Case::new(
            format!("convolution/misaligned/{dtype}"),
            small_if(dtype == F16),
            move |trial| {
                trial.misalign()?;
                let spec = Spec { dtype, channels, rows: 40, flavor: Flavor::Duplicates, ..Spec::USUAL };
                spec.check(trial, EXACT)?;
                spec.check_epilogues(trial, Data::Integers, &[[true; 3]])?;
                check_bias_gradient(trial, dtype, [40, 32])
            },
        ));
    }
}

fn bias_gradients(cases: &mut Vec<Case>) {
    for &dtype in DType::FLOATS {
        cases.push(Case::new(format!("convolution/bias-gradient/{dtype}"), Normal, move |trial| {
            let shapes = [[1, 32], [257, 1], [20_000, 32], [3000, 33], [100, 300]];
            shapes.into_iter().try_for_each(|shape| check_bias_gradient(trial, dtype, shape))
        }));
    }
    cases.push(Case::new("convolution/bias-gradient/few", Small, |trial| {
        [0, 300].into_iter().try_for_each(|rows| check_bias_gradient(trial, F16, [rows, 33]))
    }));
}

fn check_bias_gradient(trial: &Trial, dtype: DType, shape: [usize; 2]) -> Check {
    for (data, accuracy) in [(Data::Integers, Accuracy::Exact), (Data::Reals, Accuracy::Single)] {
        let upstream = trial.array(data, dtype, &shape);
        let expected = Expected::sums(dtype, &shape[1..], &oracle::bias_gradient(&upstream), accuracy);
        let gradient = trial.device().bias_gradient(&trial.upload(&upstream)?)?;
        trial.expect(&format!("the bias gradient of {shape:?} {data:?}"), &gradient, &expected)?;
    }
    Ok(())
}
