//! Weights whose offsets come first, which every solver must read and write in place.

use sparsefold::{Convolution, DType, Pass, WeightLayout};
use sparsefold_core::ops::{
    Inputs,
    convolution::{Convolve, ConvolveWeightGradient},
};

use super::small_if;
use crate::{
    Case,
    array::{Accuracy, Array, Expected, Sum},
    convolution::{Operand, Spec, one_per_solver},
    layer::{Kind, WINDOWS},
    oracle::convolution::Terms,
    scene::Flavor,
    trial::{Check, Data, Trial},
};

pub fn cases() -> Vec<Case> {
    let usual = Spec { rows: 40, ..Spec::USUAL };
    let specs = [
        ("usual", usual),
        ("duplicates", Spec { flavor: Flavor::Duplicates, dtype: DType::F32, channels: [3, 5], ..usual }),
        ("strided", Spec { kind: Kind::Strided, geometry: WINDOWS[6].1, ..usual }),
        ("grouped", Spec { groups: 2, channels: [32, 64], ..usual }),
        ("depthwise", Spec { groups: 16, channels: [16, 16], ..usual }),
    ];
    let case = |(name, spec): (&str, Spec)| {
        Case::new(format!("layouts/{name}"), small_if(name == "duplicates"), move |trial| {
            [WeightLayout::OffsetsFirst, WeightLayout::ColumnMajorOffsetsFirst]
                .into_iter()
                .try_for_each(|layout| check(trial, &spec, layout))
        })
    };
    specs.map(case).into()
}

/// The elements of a weight whose output channels come first, in another layout.
fn rearranged<T: Copy>(elements: &[T], spec: &Spec, layout: WeightLayout) -> Vec<T> {
    let (kernel, inputs, outputs) = (spec.geometry.kernel, spec.channels[0] / spec.groups, spec.channels[1]);
    let offsets = elements.len() / inputs / outputs;
    // Peeling taps off the first axis first, and piling them up again, reverses the axes.
    let reversed = |place: usize| {
        let sizes = kernel.iter().map(|&size| size as usize);
        sizes.fold((0, place), |(offset, rest), size| (offset * size + rest % size, rest / size)).0
    };
    let element = |at: usize| {
        let (place, input, output) = (at / outputs / inputs, at / outputs % inputs, at % outputs);
        let offset = if layout == WeightLayout::OffsetsFirst { place } else { reversed(place) };
        elements[(output * offsets + offset) * inputs + input]
    };
    (0..elements.len()).map(element).collect()
}

fn check(trial: &Trial, spec: &Spec, layout: WeightLayout) -> Check {
    let (layer, Spec { dtype, groups, channels: [inputs, outputs], .. }) = (spec.layer(trial)?, *spec);
    let (rulebook, terms) = (&layer.rulebook, Terms { table: &layer.table, groups, inputs, outputs });
    let seeded = |shape: &[usize]| Operand::new(trial, trial.array(Data::Integers, dtype, shape));
    let (input, upstream) =
        (seeded(&[layer.table.inputs, inputs])?, seeded(&[layer.table.outputs, outputs])?);
    let plain = trial.array(Data::Integers, dtype, &layer.weight_shape(outputs, inputs / groups));
    let shape = [rulebook.offsets(), inputs / groups, outputs];
    let weight = trial.upload(&Array::new(dtype, &shape, rearranged(&plain.values, spec, layout)))?;
    let convolution = Convolution::new(&weight).with_groups(groups).with_layout(layout);

    let exactly = |shape: &[usize], sums: &[Sum]| Expected::sums(dtype, shape, sums, Accuracy::Exact);
    let of_weight = rearranged(&terms.weight_gradient(&input.0, &upstream.0), spec, layout);
    for (pass, expected) in [
        (Pass::Forward, exactly(&upstream.0.shape, &terms.forward(&input.0, &plain))),
        (Pass::InputGradient, exactly(&input.0.shape, &terms.input_gradient(&upstream.0, &plain))),
        (Pass::WeightGradient, exactly(&shape, &of_weight)),
    ] {
        for plan in one_per_solver(trial.device().plans(pass, rulebook, &convolution)?) {
            trial.with_plan(trial.device(), plan, |device| {
                let actual = match pass {
                    Pass::Forward => device.convolve(rulebook, &input.1, &convolution)?,
                    Pass::InputGradient => device.input_gradient(rulebook, &upstream.1, &convolution)?,
                    _ => {
                        let op = ConvolveWeightGradient { layer: Convolve { groups, layout }, dtype };
                        let operands = [Some(&input.1), Some(&upstream.1)];
                        device
                            .run(&op.into(), Inputs::new(&operands).through(rulebook))?
                            .tensors
                            .into_result()
                    }
                };
                trial.expect(&format!("the {pass:?} pass with {layout:?}"), &actual, &expected)
            })?;
        }
    }
    Ok(())
}
