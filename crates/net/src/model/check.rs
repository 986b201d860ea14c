//! Checks a description against the shapes of its tensors, and works out where each value's rows lie.
//!
//! Everything that reads a [`Model`](super::Model) relies on these checks, and repeats none of them.

use std::collections::{BTreeMap, HashMap, HashSet};

use sparsefold::{Layout, Result, Window};
use sparsefold_core::{MAX_AXES, MAX_CHANNELS, invalid, require};

use super::{
    Model, OutputInfo, OutputKind,
    description::{Convolution, Description, Geometry, Layer, Operation},
};
use crate::graph::{Joint, Key, Level, Sampling, Value};

const MAX_NAME_BYTES: usize = 1024;

/// What is known of a value before any input arrives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub level: Level,
    pub channels: usize,
    pub dense: Option<Layout>,
    /// The rulebook of the layer that writes it.
    pub key: Option<Key>,
    pub has_scale: bool,
}

/// What follows from a valid description.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Structure {
    /// One for each value.
    pub shapes: Vec<Shape>,
    /// One for each key. Layers with the same geometry on the same sites share one.
    pub joints: Vec<Joint>,
    pub outputs: Vec<OutputInfo>,
}

struct Checker<'a> {
    axes: usize,
    /// Each tensor serves one layer, so that a model takes memory in proportion to its file.
    unused: BTreeMap<&'a str, &'a [usize]>,
    keys: HashMap<Joint, Key>,
    structure: Structure,
}

pub fn check<'a>(
    description: &Description,
    tensors: impl Iterator<Item = (&'a str, &'a [usize])>,
) -> Result<Structure> {
    let Description { input, layers, outputs, voxelization, classes } = description;
    let (axes, channels) = (input.axes, input.channels);
    require!((1..=MAX_AXES).contains(&axes), "the input has {axes} axes; it needs 1 to {MAX_AXES}");
    check_channels(channels)?;
    let most = Model::MAX_LAYERS;
    require!(layers.len() <= most, "there are {} layers; the limit is {most}", layers.len());
    voxelization.as_ref().map_or(Ok(()), |voxelization| voxelization.check(axes, channels))?;
    classes.iter().try_for_each(|name| check_name(name))?;

    let shapes = vec![Shape { level: Level::Input, channels, dense: None, key: None, has_scale: false }];
    let structure = Structure { shapes, ..Structure::default() };
    let mut checker = Checker { axes, unused: tensors.collect(), keys: HashMap::new(), structure };
    for (number, layer) in layers.iter().enumerate() {
        check_name(&layer.name)?;
        let shape = checker.layer(layer).map_err(|why| invalid!("layer {number} ({}): {why}", layer.name))?;
        checker.structure.shapes.push(shape);
    }
    if let Some(name) = checker.unused.keys().next() {
        return Err(invalid!("no layer uses the tensor {name:?}"));
    }

    let mut structure = checker.structure;
    require!(!outputs.is_empty(), "there is no output");
    let (mut names, mut values) = (HashSet::new(), HashSet::new());
    for output in outputs {
        let (name, Value(value)) = (&output.name, output.value);
        check_name(name)?;
        require!((1..=layers.len()).contains(&value), "the output {name:?} is value {value}, of no layer");
        require!(names.insert(name) && values.insert(value), "the output {name:?} repeats another");
        let shape = structure.shapes[value];
        let kind = match shape {
            Shape { dense: Some(layout), .. } => OutputKind::Dense(layout),
            Shape { level: Level::Samples, .. } => OutputKind::Pooled,
            _ => OutputKind::Sparse,
        };
        structure.outputs.push(OutputInfo { name: name.clone(), channels: shape.channels, kind });
    }
    let scores = structure.outputs[0].channels;
    require!(
        classes.is_empty() || classes.len() == scores,
        "there are {} class names, but the first output has {scores} channels",
        classes.len()
    );
    Ok(structure)
}

pub fn check_channels(channels: usize) -> Result<()> {
    require!((1..=MAX_CHANNELS).contains(&channels), "{channels} channels are not from 1 to {MAX_CHANNELS}");
    Ok(())
}

/// Names are shown on terminals and passed to C.
fn check_name(name: &str) -> Result<()> {
    require!(name.len() <= MAX_NAME_BYTES, "a name has {} bytes; the limit is {MAX_NAME_BYTES}", name.len());
    require!(!name.contains(char::is_control), "the name {name:?} has a control character");
    Ok(())
}

fn check_finite<'a>(numbers: impl IntoIterator<Item = &'a f32>) -> Result<()> {
    require!(numbers.into_iter().all(|number| number.is_finite()), "it has a number too large for f32");
    Ok(())
}

impl<'a> Checker<'a> {
    fn layer(&mut self, layer: &Layer) -> Result<Shape> {
        let inputs = layer.inputs.iter().map(|&value| self.input(value)).collect::<Result<Vec<_>>>()?;
        let needed = match layer.operation {
            Operation::Concatenate => inputs.len().max(2),
            Operation::Add { .. } => 2,
            _ => 1,
        };
        require!(inputs.len() == needed, "it has {} inputs, and needs {needed}", inputs.len());
        let mut shape = Shape { key: None, ..inputs[0] };
        require!(inputs.iter().all(|input| input.level == shape.level), "its inputs have different sites");
        match &layer.operation {
            Operation::Convolution(convolution) => shape = self.convolution(convolution, shape)?,
            Operation::Pool { window, .. } => shape = self.join(shape, window.parse()?, Sampling::Strided)?,
            Operation::GlobalPool { .. } => shape.level = Level::Samples,
            Operation::Dense { channels_first: true } => shape.dense = Some(Layout::ChannelsFirst),
            Operation::Dense { channels_first: false } => shape.dense = Some(Layout::ChannelsLast),
            Operation::Concatenate => {
                shape.channels = inputs.iter().fold(0, |sum, input| sum.saturating_add(input.channels));
            }
            Operation::Add { factor } => {
                let (first, second) = (shape.channels, inputs[1].channels);
                require!(first == second, "it adds {second} channels to {first}");
                check_finite([factor])?;
            }
            Operation::BatchNorm { mean, variance, weight, bias, epsilon } => {
                require!(*epsilon >= 0.0, "its epsilon, {epsilon}, is negative");
                for name in [mean, variance, weight, bias] {
                    self.take_exactly(name, &[shape.channels])?;
                }
            }
            Operation::Scale { weight: name } | Operation::Bias { bias: name } => {
                self.take_exactly(name, &[shape.channels])?;
            }
            Operation::LeakyRelu { slope } => check_finite([slope])?,
            Operation::Clamp { min, max } => {
                check_finite(min.iter().chain(max))?;
                require!(min.zip(*max).is_none_or(|(min, max)| min <= max), "its min is above its max");
            }
            Operation::Relu
            | Operation::Gelu
            | Operation::GeluTanh
            | Operation::Silu
            | Operation::Sigmoid
            | Operation::Cast { .. } => {}
        }
        check_channels(shape.channels)?;
        let is_sound = layer.scale.is_none_or(|scale| scale.is_normal() && scale > 0.0);
        require!(is_sound, "its scale must be positive and finite");
        Ok(Shape { has_scale: layer.scale.is_some(), ..shape })
    }

    fn input(&self, Value(value): Value) -> Result<Shape> {
        let shape = self.structure.shapes.get(value);
        let shape = shape.ok_or_else(|| invalid!("it reads value {value}, which no earlier layer writes"))?;
        require!(shape.dense.is_none(), "it reads value {value}, which is dense and can only be an output");
        Ok(*shape)
    }

    fn convolution(&mut self, convolution: &Convolution, input: Shape) -> Result<Shape> {
        let Convolution { geometry, groups, weight, bias, int8 } = convolution;
        require!(input.has_scale || !int8, "it is int8, but its input has no scale");
        let shape = match geometry {
            Geometry::Linear => self.join(input, Window::new(&vec![1; self.axes])?, Sampling::Submanifold)?,
            Geometry::Submanifold { kernel, dilation } => {
                self.join(input, Window::new(kernel)?.with_dilation(dilation)?, Sampling::Submanifold)?
            }
            Geometry::Strided { window } => self.join(input, window.parse()?, Sampling::Strided)?,
            Geometry::Transposed { window, growth } => {
                require!(growth.len() == self.axes, "its growth needs {} values", self.axes);
                let growth = std::array::from_fn(|axis| growth.get(axis).copied().unwrap_or(0));
                self.join(input, window.parse()?, Sampling::Transposed { growth })?
            }
            Geometry::Inverse => {
                let Level::Resampled(key) = input.level else {
                    return Err(invalid!("it is inverse, but no strided or transposed layer made its sites"));
                };
                Shape { level: self.structure.joints[key.0].level, key: Some(key), ..input }
            }
        };
        let offsets = shape.key.map_or(1, |key| self.structure.joints[key.0].window.offsets());
        let channels = self.unused.get(&**weight).and_then(|shape| shape.first()).copied().unwrap_or(*groups);
        require!(
            *groups > 0 && channels.is_multiple_of(*groups) && input.channels.is_multiple_of(*groups),
            "its {} input and {channels} output channels do not divide into {groups} groups",
            input.channels
        );
        self.take_exactly(weight, &[channels, offsets, input.channels / groups])?;
        bias.iter().try_for_each(|bias| self.take_exactly(bias, &[channels]))?;
        Ok(Shape { channels, ..shape })
    }

    /// The shape that a rulebook makes of `input`.
    fn join(&mut self, input: Shape, window: Window, sampling: Sampling) -> Result<Shape> {
        let axes = window.axes().len();
        require!(axes == self.axes, "its kernel has {axes} axes, and the input {}", self.axes);
        let (joint, joints) = (Joint { level: input.level, window, sampling }, &mut self.structure.joints);
        let key = *self.keys.entry(joint).or_insert_with(|| {
            joints.push(joint);
            Key(joints.len() - 1)
        });
        let level = if sampling == Sampling::Submanifold { input.level } else { Level::Resampled(key) };
        Ok(Shape { level, key: Some(key), ..input })
    }

    fn take_exactly(&mut self, name: &str, needed: &[usize]) -> Result<()> {
        let shape = self.unused.remove(name);
        let shape =
            shape.ok_or_else(|| invalid!("the tensor {name:?} is missing, or serves another layer"))?;
        require!(shape == needed, "the tensor {name:?} has shape {shape:?}; it must be {needed:?}");
        Ok(())
    }
}
