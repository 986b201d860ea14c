//! Makes a fused graph multiply integers where its model says so.
//!
//! A value is written in `i8` if all its readers can take that. Any other value that an integer convolution
//! reads stays a float, and gets a rounded copy.

use sparsefold::{DType, PostOp};
use sparsefold_core::{
    Op,
    ops::{Definition, apply::Apply},
};

use super::LARGEST;
use crate::{
    graph::{Constant, Layer, Step, Value},
    host::Unrounded,
    model::description::Description,
};

/// The steps that a chain may gain here.
pub const SPARE_STEPS: usize = 3;

/// The `i8` form of a value.
#[derive(Clone)]
struct Rounded {
    value: Value,
    /// One for each channel. The parts of a concatenation keep their own.
    scales: Vec<f32>,
}

fn scale_of(description: &Description, layer: &Layer) -> Option<f32> {
    description.layers[layer.last.0 - 1].scale
}

/// Rewrites layers in which `Value(n + 1)` is the result of layer `n`, and renumbers the outputs to match.
pub fn rewrite(
    description: &Description,
    layers: Vec<Layer>,
    outputs: &mut [Value],
    constants: &mut Vec<Unrounded>,
) -> Vec<Layer> {
    let (is_only_rounded, is_wanted) = decide(description, &layers, outputs);
    let (mut rewritten, mut numbers, mut rounded) = (Vec::new(), vec![Value::INPUT], vec![None::<Rounded>]);
    for (number, mut layer) in (1..).zip(layers) {
        let scale = scale_of(description, &layer);
        let form = |value: Value| rounded[value.0].as_ref().expect("a value that is read in i8 has a scale");
        let mut scales = scale.map(|scale| vec![scale; layer.channels]);
        for step in &mut layer.chain {
            if let Step::Residual(value, factor) = step {
                *factor *= if is_only_rounded[value.0] { form(*value).scales[0] } else { 1.0 };
            }
        }
        let inputs = layer.inputs.clone();
        layer.renumber(|value| numbers[value.0]);
        match layer.convolution() {
            Some(convolution) if layer.int8 => {
                layer.inputs = vec![form(inputs[0]).value];
                multiply_integers(&mut layer, convolution, &form(inputs[0]).scales, constants);
            }
            None if matches!(layer.op, Op::Concatenate(_)) && is_only_rounded[number] => {
                layer.inputs = inputs.iter().map(|&part| form(part).value).collect();
                scales = Some(inputs.iter().flat_map(|&part| form(part).scales.clone()).collect());
                layer.dtype = DType::I8;
            }
            _ => {}
        }
        numbers.push(Value(rewritten.len() + 1));
        if is_wanted[number] && !is_only_rounded[number] {
            let (name, inputs) = (format!("{}.int8", layer.name), vec![numbers[number]]);
            let copy = Layer {
                name,
                op: Apply.into(),
                inputs,
                constants: Vec::new(),
                route: None,
                chain: Vec::new(),
                int8: false,
                ..layer
            };
            rewritten.push(std::mem::replace(&mut layer, copy));
        }
        if let Some(scale) = scale.filter(|_| is_wanted[number] && layer.dtype != DType::I8) {
            layer.chain.pop_if(|step| matches!(step, Step::Plain(PostOp::Cast(_))));
            layer.chain.extend([PostOp::Multiply(scale.recip()), PostOp::Cast(DType::I8)].map(Step::Plain));
            layer.dtype = DType::I8;
        }
        rewritten.push(layer);
        let scales = scales.filter(|_| is_wanted[number]);
        rounded.push(scales.map(|scales| Rounded { value: Value(rewritten.len()), scales }));
    }
    outputs.iter_mut().for_each(|output| *output = numbers[output.0]);
    rewritten
}

/// For each value: whether it exists only in `i8`, and whether any layer wants it so.
fn decide(description: &Description, layers: &[Layer], outputs: &[Value]) -> (Vec<bool>, Vec<bool>) {
    let flags = || vec![false; layers.len() + 1];
    let (mut is_only_rounded, mut is_wanted, mut needs_floats, mut is_residual) =
        (flags(), flags(), flags(), flags());
    outputs.iter().for_each(|output| needs_floats[output.0] = true);
    let has_scale =
        |value: &Value| *value != Value::INPUT && scale_of(description, &layers[value.0 - 1]).is_some();
    for (number, layer) in (1..layers.len() + 1).zip(layers).rev() {
        let can_write = match layer.op {
            // A residual has one scale for all its channels.
            Op::Concatenate(_) => !is_residual[number] && layer.inputs.iter().all(has_scale),
            op => op.signature().takes_chain,
        };
        is_only_rounded[number] = can_write && is_wanted[number] && !needs_floats[number];
        let reads_integers =
            layer.int8 || (matches!(layer.op, Op::Concatenate(_)) && is_only_rounded[number]);
        let wishes = if reads_integers { &mut is_wanted } else { &mut needs_floats };
        layer.inputs.iter().for_each(|input| wishes[input.0] = true);
        for step in &layer.chain {
            match *step {
                Step::Residual(value, _) => is_residual[value.0] = true,
                Step::Product(value) => needs_floats[value.0] = true,
                _ => {}
            }
        }
    }
    (is_only_rounded, is_wanted)
}

/// Rounds a convolution's weight for input with these scales, and scales its sums back.
fn multiply_integers(
    layer: &mut Layer,
    (weight, groups): (Constant, usize),
    scales: &[f32],
    constants: &mut Vec<Unrounded>,
) {
    let weight = &mut constants[weight.0];
    let (width, per_group) = (weight.values.len() / layer.channels, layer.channels / groups);
    let groups =
        scales.chunks(scales.len() / groups).flat_map(|scales| std::iter::repeat_n(scales, per_group));
    let mut factors = Vec::with_capacity(layer.channels);
    for (row, scales) in weight.values.chunks_mut(width).zip(groups) {
        row.iter_mut().zip(scales.iter().cycle()).for_each(|(value, scale)| *value *= scale);
        let factor = row.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs())) / LARGEST;
        row.iter_mut().for_each(|value| *value = (*value / factor).round_ties_even());
        factors.push(factor);
    }
    weight.dtype = DType::I8;
    if let Some(Step::Bias(bias)) = layer.chain.first() {
        constants[bias.0].dtype = DType::F32;
    }
    layer.chain.insert(0, Step::Scale(Constant(constants.len())));
    constants.push(Unrounded { dtype: DType::F32, shape: vec![layer.channels], values: factors });
    if layer.dtype != DType::F32 && !matches!(layer.chain.last(), Some(Step::Plain(PostOp::Cast(_)))) {
        layer.chain.push(Step::Plain(PostOp::Cast(layer.dtype)));
    }
}
