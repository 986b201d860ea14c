//! Makes a fused graph multiply integers where its model says so.
//!
//! A value is written in `i8` if all its readers can take that. Any other value that an integer convolution
//! reads stays a float, and gets a rounded copy.

use sparsefold::{DType, PostOp};

use super::LARGEST;
use crate::{
    graph::{Constant, Convolve, Layer, Link, Operation, Value},
    host::Unrounded,
    model::description::Description,
};

/// The links that a chain may gain here.
pub const SPARE_LINKS: usize = 3;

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
        for link in &mut layer.chain {
            if let Link::Residual(value, factor) = link {
                *factor *= if is_only_rounded[value.0] { form(*value).scales[0] } else { 1.0 };
            }
        }
        let inputs = layer.inputs.clone();
        layer.renumber(|value| numbers[value.0]);
        match layer.operation {
            Operation::Convolve(convolve @ Convolve { int8: true, .. }) => {
                layer.inputs = vec![form(inputs[0]).value];
                multiply_integers(&mut layer, convolve, &form(inputs[0]).scales, constants);
            }
            Operation::Concatenate if is_only_rounded[number] => {
                layer.inputs = inputs.iter().map(|&part| form(part).value).collect();
                scales = Some(inputs.iter().flat_map(|&part| form(part).scales.clone()).collect());
                layer.dtype = DType::I8;
            }
            _ => {}
        }
        numbers.push(Value(rewritten.len() + 1));
        if is_wanted[number] && !is_only_rounded[number] {
            let (name, inputs) = (format!("{}.int8", layer.name), vec![numbers[number]]);
            let copy = Layer { name, operation: Operation::Apply, inputs, chain: Vec::new(), ..layer };
            rewritten.push(std::mem::replace(&mut layer, copy));
        }
        if let Some(scale) = scale.filter(|_| is_wanted[number] && layer.dtype != DType::I8) {
            layer.chain.pop_if(|link| matches!(link, Link::Plain(PostOp::Cast(_))));
            layer.chain.extend([PostOp::Multiply(scale.recip()), PostOp::Cast(DType::I8)].map(Link::Plain));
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
        let can_write = match layer.operation {
            Operation::Convolve(_) | Operation::Apply => true,
            // A residual has one scale for all its channels.
            Operation::Concatenate => !is_residual[number] && layer.inputs.iter().all(has_scale),
            _ => false,
        };
        is_only_rounded[number] = can_write && is_wanted[number] && !needs_floats[number];
        let reads_integers = match layer.operation {
            Operation::Convolve(Convolve { int8, .. }) => int8,
            Operation::Concatenate => is_only_rounded[number],
            _ => false,
        };
        let wishes = if reads_integers { &mut is_wanted } else { &mut needs_floats };
        layer.inputs.iter().for_each(|input| wishes[input.0] = true);
        layer.reads().skip(layer.inputs.len()).for_each(|residual| is_residual[residual.0] = true);
    }
    (is_only_rounded, is_wanted)
}

/// Rounds a convolution's weight for input with these scales, and scales its sums back.
fn multiply_integers(layer: &mut Layer, convolve: Convolve, scales: &[f32], constants: &mut Vec<Unrounded>) {
    let weight = &mut constants[convolve.weight.0];
    let (width, per_group) = (weight.values.len() / layer.channels, layer.channels / convolve.groups);
    let groups = scales
        .chunks(scales.len() / convolve.groups)
        .flat_map(|scales| std::iter::repeat_n(scales, per_group));
    let mut factors = Vec::with_capacity(layer.channels);
    for (row, scales) in weight.values.chunks_mut(width).zip(groups) {
        row.iter_mut().zip(scales.iter().cycle()).for_each(|(value, scale)| *value *= scale);
        let factor = row.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs())) / LARGEST;
        row.iter_mut().for_each(|value| *value = (*value / factor).round_ties_even());
        factors.push(factor);
    }
    weight.dtype = DType::I8;
    if let Some(Link::Bias(bias)) = layer.chain.first() {
        constants[bias.0].dtype = DType::F32;
    }
    layer.chain.insert(0, Link::Scale(Constant(constants.len())));
    constants.push(Unrounded { dtype: DType::F32, shape: vec![layer.channels], values: factors });
    if layer.dtype != DType::F32 && !matches!(layer.chain.last(), Some(Link::Plain(PostOp::Cast(_)))) {
        layer.chain.push(Link::Plain(PostOp::Cast(layer.dtype)));
    }
}
