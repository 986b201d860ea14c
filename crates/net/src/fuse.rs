//! Turns a model's plain layers into the graph that runs.
//!
//! Layers that lead to no output are dropped. An element-wise layer joins the chain of the layer before it,
//! if it is that layer's only reader. Scales and biases that follow a convolution directly, as batch norm
//! does, are folded into its weight and bias.

use sparsefold::{DType, Layout, MAX_POST_OPS, PostOp, Result, f16};
use sparsefold_core::require;

use crate::{
    Model,
    graph::{Constant, Convolve, Graph, Layer, Link, Operation, Value},
    host::Unrounded,
    int8::{SPARE_LINKS, rewrite},
    model::description::{self, Geometry, Operation as Plain},
};

/// A graph, and the tensors that its constants stand for.
pub struct Fused {
    pub graph: Graph,
    pub constants: Vec<Unrounded>,
}

struct Fuser<'a> {
    model: &'a Model,
    dtype: DType,
    max_links: usize,
    /// For each of the model's values, the outputs and the live layers that read it.
    readers: Vec<usize>,
    /// For each of the model's values, the layer that writes it. A layer moves on as its chain grows.
    writers: Vec<Option<Layer>>,
    constants: Vec<Unrounded>,
}

/// Fuses a model for input of `dtype`.
pub fn fuse(model: &Model, dtype: DType) -> Result<Fused> {
    require!(DType::FLOATS.contains(&dtype), "a network cannot run in {dtype}; use f32, f16 or bf16");
    let description::Description { layers, outputs, .. } = &model.description;
    let mut readers = vec![0; layers.len() + 1];
    outputs.iter().for_each(|output| readers[output.value.0] += 1);
    for (number, layer) in layers.iter().enumerate().rev() {
        if readers[number + 1] > 0 {
            layer.inputs.iter().for_each(|input| readers[input.0] += 1);
        }
    }
    let is_calibrated = layers.iter().any(|layer| layer.scale.is_some());
    let max_links = MAX_POST_OPS - if is_calibrated { SPARE_LINKS } else { 0 };
    let mut fuser = Fuser { model, dtype, max_links, readers, writers: vec![None], constants: Vec::new() };
    for (number, layer) in layers.iter().enumerate() {
        let fused = (fuser.readers[number + 1] > 0).then(|| fuser.layer(layer, Value(number + 1)));
        fuser.writers.push(fused.transpose()?);
    }
    Ok(fuser.finish())
}

/// The largest finite value of a type, roughly.
fn largest(dtype: DType) -> f32 {
    if dtype == DType::F16 { f16::MAX.to_f32() } else { 3e38 }
}

impl Fuser<'_> {
    fn layer(&mut self, plain: &description::Layer, value: Value) -> Result<Layer> {
        let (shape, dtype) = (self.model.structure.shapes[value.0], self.dtype_of(plain.inputs[0]));
        let key = || shape.key.expect("a convolution or pooling layer has a rulebook");
        let alone = |operation| Layer {
            name: plain.name.clone(),
            operation,
            inputs: plain.inputs.clone(),
            chain: Vec::new(),
            first: value,
            last: value,
            channels: shape.channels,
            dtype,
        };
        let operation = match &plain.operation {
            Plain::Convolution(description::Convolution { geometry, groups, weight, bias, int8 }) => {
                let weight = &self.model.tensors[weight];
                let weight = self.constant(dtype, weight.shape(), weight.values()?);
                let inverse = *geometry == Geometry::Inverse;
                let mut layer = alone(Operation::Convolve(Convolve {
                    key: key(),
                    inverse,
                    weight,
                    groups: *groups,
                    int8: *int8,
                }));
                if let Some(bias) = bias {
                    self.add_bias(&mut layer, self.values(bias)?);
                }
                return Ok(layer);
            }
            Plain::Pool { pooling, .. } => Operation::Pool((*pooling).into(), key()),
            Plain::GlobalPool { pooling } => Operation::GlobalPool((*pooling).into()),
            Plain::Dense { .. } => Operation::Densify(shape.dense.unwrap_or(Layout::ChannelsFirst)),
            Plain::Concatenate => {
                let other =
                    plain.inputs.iter().map(|&part| self.dtype_of(part)).find(|&other| other != dtype);
                require!(
                    other.is_none(),
                    "{} joins {dtype} to another type; run the model in its own",
                    plain.name
                );
                Operation::Concatenate
            }
            elementwise => return self.elementwise(elementwise, alone(Operation::Apply)),
        };
        Ok(alone(operation))
    }

    /// Adds an operation to the chain of the layer before it if it can, or else to that of `alone`.
    fn elementwise(&mut self, plain: &Plain, mut alone: Layer) -> Result<Layer> {
        if let (Plain::Add { factor: 1.0 }, &[first, second]) = (plain, &*alone.inputs)
            && !self.is_open(first, 1)
            && self.dtype_of(second) == alone.dtype
        {
            alone.inputs = vec![second, first];
        }
        let (input, others) = (alone.inputs[0], alone.inputs.split_off(1));
        let links = if matches!(plain, Plain::BatchNorm { .. }) { 2 } else { 1 };
        let before = self.is_open(input, links).then(|| self.writers[input.0].take());
        let mut layer = Layer { last: alone.last, ..before.flatten().unwrap_or(alone) };
        match *plain {
            Plain::BatchNorm { ref mean, ref variance, ref weight, ref bias, epsilon } => {
                let (mut scale, mut shift) = (self.values(weight)?, self.values(bias)?);
                let statistics = self.values(mean)?.into_iter().zip(self.values(variance)?);
                for ((scale, shift), (mean, variance)) in scale.iter_mut().zip(&mut shift).zip(statistics) {
                    let factor = f64::from(*scale) / (f64::from(variance) + epsilon).sqrt();
                    (*scale, *shift) = (factor as f32, (f64::from(*shift) - f64::from(mean) * factor) as f32);
                }
                self.add_scale(&mut layer, scale);
                self.add_bias(&mut layer, shift);
            }
            Plain::Scale { ref weight } => self.add_scale(&mut layer, self.values(weight)?),
            Plain::Bias { ref bias } => self.add_bias(&mut layer, self.values(bias)?),
            Plain::Add { factor } => layer.chain.push(Link::Residual(others[0], factor)),
            Plain::Relu => layer.chain.push(Link::Plain(PostOp::Relu)),
            Plain::LeakyRelu { slope } => layer.chain.push(Link::Plain(PostOp::LeakyRelu(slope))),
            Plain::Gelu => layer.chain.push(Link::Plain(PostOp::Gelu)),
            Plain::GeluTanh => layer.chain.push(Link::Plain(PostOp::GeluTanh)),
            Plain::Silu => layer.chain.push(Link::Plain(PostOp::Silu)),
            Plain::Sigmoid => layer.chain.push(Link::Plain(PostOp::Sigmoid)),
            Plain::Clamp { min, max } => {
                let (min, max) = (min.unwrap_or(f32::NEG_INFINITY), max.unwrap_or(f32::INFINITY));
                layer.chain.push(Link::Plain(PostOp::Clamp(min, max)));
            }
            Plain::Cast { dtype } => {
                layer.dtype = dtype.into();
                layer.chain.push(Link::Plain(PostOp::Cast(layer.dtype)));
            }
            _ => unreachable!("{plain:?} is not element-wise"),
        }
        Ok(layer)
    }

    /// Whether the value's one reader may add so many links to the chain that writes it.
    fn is_open(&self, value: Value, links: usize) -> bool {
        let Some(layer) = &self.writers[value.0] else { return false };
        // Only a last cast sets the result's type.
        self.readers[value.0] == 1
            && matches!(layer.operation, Operation::Convolve(_) | Operation::Apply)
            && layer.chain.len() + links <= self.max_links
            && !matches!(layer.chain.last(), Some(Link::Plain(PostOp::Cast(_))))
    }

    fn add_scale(&mut self, layer: &mut Layer, scale: Vec<f32>) {
        let targets = match (layer.operation, &*layer.chain) {
            (Operation::Convolve(Convolve { weight, .. }), []) => vec![weight],
            (Operation::Convolve(Convolve { weight, .. }), &[Link::Bias(bias)]) => vec![weight, bias],
            _ => Vec::new(),
        };
        // A large scale on small sums is harmless, while a weight that takes it in may overflow.
        let fits = |target: &Constant| {
            let values = &self.constants[target.0].values;
            let most = largest(layer.dtype);
            let mut rows = values.chunks(values.len() / scale.len()).zip(&scale);
            rows.all(|(row, scale)| row.iter().all(|value| (value * scale).abs() <= most))
        };
        if targets.is_empty() || !targets.iter().all(fits) {
            return layer.chain.push(Link::Scale(self.constant(DType::F32, &[scale.len()], scale)));
        }
        for target in targets {
            let values = &mut self.constants[target.0].values;
            let width = values.len() / scale.len();
            for (row, scale) in values.chunks_mut(width).zip(&scale) {
                row.iter_mut().for_each(|value| *value *= scale);
            }
        }
    }

    fn add_bias(&mut self, layer: &mut Layer, mut bias: Vec<f32>) {
        let earlier = match layer.chain.last() {
            Some(&Link::Bias(earlier)) => earlier,
            _ => {
                let zeros = self.constant(layer.dtype, &[bias.len()], vec![0.0; bias.len()]);
                layer.chain.push(Link::Bias(zeros));
                zeros
            }
        };
        let constant = &mut self.constants[earlier.0];
        bias.iter_mut().zip(&constant.values).for_each(|(bias, earlier)| *bias += earlier);
        // Kernels for a bias of the features' type are shared. After a scale it may cancel large terms.
        let is_first = matches!((layer.operation, layer.chain.len()), (Operation::Convolve(_), 1));
        if !is_first || bias.iter().any(|bias| bias.abs() > largest(layer.dtype)) {
            constant.dtype = DType::F32;
        }
        constant.values = bias;
    }

    fn dtype_of(&self, value: Value) -> DType {
        self.writers[value.0].as_ref().map_or(self.dtype, |layer| layer.dtype)
    }

    fn values(&self, name: &str) -> Result<Vec<f32>> {
        self.model.tensors[name].values()
    }

    fn constant(&mut self, dtype: DType, shape: &[usize], values: Vec<f32>) -> Constant {
        self.constants.push(Unrounded { dtype, shape: shape.into(), values });
        Constant(self.constants.len() - 1)
    }

    /// Closes the gaps that fused and dropped layers left in the numbering.
    fn finish(mut self) -> Fused {
        let (mut layers, mut numbers) = (Vec::new(), Vec::new());
        for writer in self.writers {
            if let Some(mut layer) = writer {
                layer.renumber(|value| numbers[value.0]);
                layers.push(layer);
            }
            numbers.push(Value(layers.len()));
        }
        let description = &self.model.description;
        let mut outputs: Vec<_> = description.outputs.iter().map(|output| numbers[output.value.0]).collect();
        let layers = rewrite(description, layers, &mut outputs, &mut self.constants);
        let graph = Graph::new(self.model.structure.joints.clone(), layers, outputs);
        Fused { graph, constants: self.constants }
    }
}
