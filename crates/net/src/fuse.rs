//! Turns a model's plain layers into the graph that runs.
//!
//! Layers that lead to no output are dropped. An element-wise layer joins the chain of the layer before it,
//! if it is that layer's only reader. Scales and biases that follow a convolution directly, as batch norm
//! does, are folded into its weight and bias.

use sparsefold::{DType, MAX_POST_OPS, PostOp, Result, f16};
use sparsefold_core::{Op, ops::Definition, require};

use crate::{
    Model,
    graph::{Constant, Graph, Layer, Step, Value},
    host::Unrounded,
    int8::{SPARE_STEPS, rewrite},
    model::description::{self, Convolution, Description, Lowered, Operation},
};

/// A graph, and the tensors that its constants stand for.
pub struct Fused {
    pub graph: Graph,
    pub constants: Vec<Unrounded>,
}

struct Fuser<'a> {
    model: &'a Model,
    dtype: DType,
    max_steps: usize,
    /// For each of the model's values, the outputs and the live layers that read it.
    readers: Vec<usize>,
    /// For each of the model's values, the layer that writes it. A layer moves on as its chain grows.
    writers: Vec<Option<Layer>>,
    constants: Vec<Unrounded>,
}

/// Fuses a model for input of `dtype`.
pub fn fuse(model: &Model, dtype: DType) -> Result<Fused> {
    require!(DType::FLOATS.contains(&dtype), "a network cannot run in {dtype}; use f32, f16 or bf16");
    let (layers, readers) = (&model.description.layers, count_readers(&model.description));
    let is_calibrated = layers.iter().any(|layer| layer.scale.is_some());
    let max_steps = MAX_POST_OPS - if is_calibrated { SPARE_STEPS } else { 0 };
    let mut fuser = Fuser { model, dtype, max_steps, readers, writers: vec![None], constants: Vec::new() };
    for (number, layer) in layers.iter().enumerate() {
        let fused = (fuser.readers[number + 1] > 0).then(|| fuser.layer(layer, Value(number + 1)));
        fuser.writers.push(fused.transpose()?);
    }
    Ok(fuser.finish())
}

/// For each of a model's values, the number of outputs and of live layers that read it.
pub fn count_readers(Description { layers, outputs, .. }: &Description) -> Vec<usize> {
    let mut readers = vec![0; layers.len() + 1];
    outputs.iter().for_each(|output| readers[output.value.0] += 1);
    for (number, layer) in layers.iter().enumerate().rev() {
        if readers[number + 1] > 0 {
            layer.inputs.iter().for_each(|input| readers[input.0] += 1);
        }
    }
    readers
}

/// The layers and the outputs, without the gaps that fused and dropped layers left in the numbering.
pub fn close_gaps(description: &Description, writers: Vec<Option<Layer>>) -> (Vec<Layer>, Vec<Value>) {
    let (mut layers, mut numbers) = (Vec::new(), Vec::new());
    for writer in writers {
        if let Some(mut layer) = writer {
            layer.renumber(|value| numbers[value.0]);
            layers.push(layer);
        }
        numbers.push(Value(layers.len()));
    }
    (layers, description.outputs.iter().map(|output| numbers[output.value.0]).collect())
}

/// The largest finite value of a type, roughly.
fn largest(dtype: DType) -> f32 {
    if dtype == DType::F16 { f16::MAX.to_f32() } else { 3e38 }
}

impl Fuser<'_> {
    fn layer(&mut self, plain: &description::Layer, value: Value) -> Result<Layer> {
        let (lowered, shape) = (plain.lower(), self.model.structure.shapes[value.0]);
        let Lowered { op, mut chain, statistics, .. } = lowered;
        let mut inputs = plain.inputs[..lowered.values.unwrap_or(plain.inputs.len())].to_vec();
        // A sum or a product can join the chain of either of its operands.
        if let [Step::Residual(other, 1.0) | Step::Product(other)] = &mut *chain
            && !self.is_open(inputs[0], 1)
            && self.dtype_of(*other) == self.dtype_of(inputs[0])
        {
            std::mem::swap(other, &mut inputs[0]);
        }
        let dtype = self.dtype_of(inputs[0]);
        let other = inputs.iter().map(|&part| self.dtype_of(part)).find(|&other| other != dtype);
        require!(
            other.is_none() || !op.signature().is_variadic,
            "{} joins {dtype} to another type; run the model in its own",
            plain.name
        );

        let joins = matches!(op, Op::Apply(_)) && self.is_open(inputs[0], chain.len());
        let mut layer = match self.writers[inputs[0].0].take_if(|_| joins) {
            Some(before) => Layer { last: value, ..before },
            None => {
                // Only a convolution multiplies in the features' type.
                let precision = if matches!(op, Op::Convolve(_)) { dtype } else { DType::F32 };
                let constants = lowered
                    .parameters
                    .iter()
                    .map(|name| name.map(|name| self.parameter(precision, name)).transpose());
                Layer {
                    name: plain.name.clone(),
                    op,
                    inputs,
                    constants: constants.collect::<Result<_>>()?,
                    route: shape.route,
                    chain: Vec::new(),
                    first: value,
                    last: value,
                    level: shape.level,
                    channels: shape.channels,
                    dtype: if let Op::Coords(coords) = op { coords.dtype } else { dtype },
                    int8: matches!(plain.operation, Operation::Convolution(Convolution { int8: true, .. })),
                }
            }
        };

        let mut chain =
            chain.into_iter().map(|step| step.map(|name| self.values(name))).collect::<Result<Vec<_>>>()?;
        if let (Some(([mean, variance], epsilon)), [Step::Scale(scale), Step::Bias(shift)]) =
            (statistics, &mut *chain)
        {
            let statistics = self.values(mean)?.into_iter().zip(self.values(variance)?);
            for ((scale, shift), (mean, variance)) in scale.iter_mut().zip(shift).zip(statistics) {
                let factor = f64::from(*scale) / (f64::from(variance) + epsilon).sqrt();
                (*scale, *shift) = (factor as f32, (f64::from(*shift) - f64::from(mean) * factor) as f32);
            }
        }
        for step in chain {
            match step {
                Step::Scale(scale) => self.add_scale(&mut layer, scale),
                Step::Bias(bias) => self.add_bias(&mut layer, bias),
                step => {
                    if let Step::Plain(PostOp::Cast(dtype)) = step {
                        layer.dtype = dtype;
                    }
                    layer
                        .chain
                        .push(step.map(|values| Ok(self.constant(DType::F32, &[values.len()], values)))?);
                }
            }
        }
        Ok(layer)
    }

    /// Whether the value's one reader may add so many steps to the chain that writes it.
    fn is_open(&self, value: Value, steps: usize) -> bool {
        let Some(layer) = &self.writers[value.0] else { return false };
        // Only a last cast sets the result's type.
        self.readers[value.0] == 1
            && layer.op.signature().takes_chain
            && layer.chain.len() + steps <= self.max_steps
            && !matches!(layer.chain.last(), Some(Step::Plain(PostOp::Cast(_))))
    }

    fn add_scale(&mut self, layer: &mut Layer, scale: Vec<f32>) {
        let targets = match (layer.convolution(), &*layer.chain) {
            (Some((weight, _)), []) => vec![weight],
            (Some((weight, _)), &[Step::Bias(bias)]) => vec![weight, bias],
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
            return layer.chain.push(Step::Scale(self.constant(DType::F32, &[scale.len()], scale)));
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
            Some(&Step::Bias(earlier)) => earlier,
            _ => {
                let zeros = self.constant(layer.dtype, &[bias.len()], vec![0.0; bias.len()]);
                layer.chain.push(Step::Bias(zeros));
                zeros
            }
        };
        let constant = &mut self.constants[earlier.0];
        bias.iter_mut().zip(&constant.values).for_each(|(bias, earlier)| *bias += earlier);
        // Kernels for a bias of the features' type are shared. After a scale it may cancel large terms.
        let is_first = layer.convolution().is_some() && layer.chain.len() == 1;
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

    fn parameter(&mut self, dtype: DType, name: &str) -> Result<Constant> {
        Ok(self.constant(dtype, self.model.tensors[name].shape(), self.values(name)?))
    }

    fn constant(&mut self, dtype: DType, shape: &[usize], values: Vec<f32>) -> Constant {
        self.constants.push(Unrounded { dtype, shape: shape.into(), values });
        Constant(self.constants.len() - 1)
    }

    fn finish(mut self) -> Fused {
        let description = &self.model.description;
        let (layers, mut outputs) = close_gaps(description, self.writers);
        let layers = rewrite(description, layers, &mut outputs, &mut self.constants);
        let graph = Graph::new(self.model.structure.rulebooks.clone(), layers, outputs);
        Fused { graph, constants: self.constants }
    }
}
