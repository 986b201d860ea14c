//! Turns a model's plain layers into the graph that is trained.
//!
//! Nothing is folded into the weights, and layers are fused only where the backward pass has nothing to compute again.
//! A batch norm takes a residual and a ReLU. A convolution takes biases, residuals and a ReLU, whose gradient follows
//! from its result.

use std::{collections::HashMap, sync::atomic::AtomicBool};

use sparsefold::{DType, MAX_POST_OPS, PostOp, Result};
use sparsefold_core::{
    Op, invalid,
    ops::{batch_norm::TrainBatchNorm, copy::Cast},
    require,
};

use super::replay::Replays;
use crate::{
    fuse::{close_gaps, count_readers},
    graph::{Constant, Graph, Layer, Step, Value},
    model::{
        check::{Structure, check},
        description::{self, Description, Input},
    },
};

/// The statistics by which a batch norm standardises.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistics {
    /// Its running ones, which stay as they are.
    Fixed,
    /// The batch's own. With a momentum, the running ones move towards those.
    OfBatch(Option<f32>),
}

/// How a layer takes one of the model's tensors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Usage {
    /// In the type that it has.
    AsGiven,
    /// In `f32`.
    Widened,
    /// As a convolution's weight, in the type of its features.
    Weight,
    /// As a bias that a batch's mean takes away again, so that its gradient is zero.
    Cancelled,
    /// As a running statistic, which it changes in place.
    Updated,
}

/// One of the model's tensors. Its number is its [`Constant`].
#[derive(Debug)]
pub(super) struct Slot {
    pub name: String,
    pub shape: Vec<usize>,
    pub usage: Usage,
    /// The layer that reads it, if any does.
    pub layer: Option<usize>,
}

/// A model's layers, fused for training. It serves one device.
#[derive(Debug)]
pub struct TrainingGraph {
    pub(super) graph: Graph,
    pub(super) slots: Vec<Slot>,
    /// Its type is the one in which the layers compute.
    pub(super) input: Input,
    /// Whether its kernels have been compiled ahead.
    pub(super) is_prepared: AtomicBool,
    pub(super) replays: Replays,
}

impl TrainingGraph {
    /// The graph of a model's JSON, for tensors of these names and shapes, in this order. `statistics` is given the name
    /// of each batch norm's mean.
    pub fn from_parts(
        graph: &str,
        tensors: Vec<(String, Vec<usize>)>,
        statistics: &dyn Fn(&str) -> Statistics,
    ) -> Result<Self> {
        let description: Description = serde_json::from_str(graph).map_err(|error| invalid!("{error}"))?;
        let structure = check(&description, tensors.iter().map(|(name, shape)| (&**name, &**shape)))?;
        Self::new(&description, &structure, description.input.dtype, tensors, statistics)
    }

    pub(super) fn new(
        description: &Description,
        structure: &Structure,
        dtype: DType,
        tensors: Vec<(String, Vec<usize>)>,
        statistics: &dyn Fn(&str) -> Statistics,
    ) -> Result<Self> {
        require!(DType::FLOATS.contains(&dtype), "a network cannot train in {dtype}; use f32, f16 or bf16");
        let numbers = tensors.iter().enumerate().map(|(number, (name, _))| (&**name, Constant(number)));
        let mut fuser = Fuser {
            structure,
            dtype,
            statistics,
            numbers: numbers.collect(),
            usages: vec![Usage::AsGiven; tensors.len()],
            readers: count_readers(description),
            writers: vec![None],
        };
        for (number, layer) in description.layers.iter().enumerate() {
            require!(layer.scale.is_none(), "the model is calibrated for int8; train the original");
            let fused = (fuser.readers[number + 1] > 0).then(|| fuser.layer(layer, Value(number + 1)));
            fuser.writers.push(fused.transpose()?);
        }

        let Fuser { usages, writers, .. } = fuser;
        let (layers, outputs) = close_gaps(description, writers);
        let slots = tensors.into_iter().zip(usages);
        let mut slots =
            Vec::from_iter(slots.map(|((name, shape), usage)| Slot { name, shape, usage, layer: None }));
        for (number, layer) in layers.iter().enumerate() {
            let constants =
                layer.constants.iter().flatten().chain(layer.chain.iter().filter_map(Step::constant));
            constants.for_each(|constant| slots[constant.0].layer = Some(number));
        }
        let graph = Graph::new(structure.rulebooks.clone(), layers, outputs);
        Ok(Self {
            replays: Replays::new(&graph),
            graph,
            slots,
            input: Input { dtype, ..description.input },
            is_prepared: AtomicBool::new(false),
        })
    }

    /// For each tensor, the number of the fused layer that reads it. A backward pass takes the highest first.
    pub fn readers(&self) -> Vec<Option<usize>> {
        self.slots.iter().map(|slot| slot.layer).collect()
    }

    /// The type of a value.
    pub(super) fn dtype_of(&self, value: Value) -> DType {
        self.graph.writer(value).map_or(self.input.dtype, |layer| layer.dtype)
    }
}

/// Whether all the steps only add, so that a gradient passes them unchanged.
pub(super) fn only_add(steps: &[Step]) -> bool {
    steps.iter().all(|step| matches!(step, Step::Bias(_) | Step::Residual(..)))
}

struct Fuser<'a> {
    structure: &'a Structure,
    dtype: DType,
    statistics: &'a dyn Fn(&str) -> Statistics,
    numbers: HashMap<&'a str, Constant>,
    usages: Vec<Usage>,
    /// For each of the model's values, the outputs and the live layers that read it.
    readers: Vec<usize>,
    /// For each of the model's values, the layer that writes it. A layer moves on as its chain grows.
    writers: Vec<Option<Layer>>,
}

impl Fuser<'_> {
    fn layer(&mut self, plain: &description::Layer, value: Value) -> Result<Layer> {
        let mut layer = self.unfused(plain, value)?;
        let (Op::Apply(_), [step]) = (layer.op, &mut *layer.chain) else { return Ok(layer) };
        // A sum can join the layer of either of its terms.
        if let Step::Residual(other, 1.0) = *step
            && !self.takes(layer.inputs[0], step)
            && self.dtype_of(other) == layer.dtype
        {
            *step = Step::Residual(std::mem::replace(&mut layer.inputs[0], other), 1.0);
        }
        let joins = self.takes(layer.inputs[0], step);
        let Some(mut before) = self.writers[layer.inputs[0].0].take_if(|_| joins) else { return Ok(layer) };
        match (&mut before.op, *step) {
            (Op::TrainBatchNorm(norm), Step::Plain(_)) => norm.relu = true,
            (_, step) => before.chain.push(step),
        }
        Ok(Layer { last: value, ..before })
    }

    /// Whether the layer that writes a value can take a step of that value's one reader.
    fn takes(&self, value: Value, step: &Step) -> bool {
        let Some(layer) = &self.writers[value.0] else { return false };
        let fits = match (layer.op, *step) {
            (_, Step::Residual(other, _)) if self.dtype_of(other) != layer.dtype => false,
            (Op::TrainBatchNorm(norm), Step::Residual(_, 1.0)) => !norm.relu && layer.chain.is_empty(),
            (Op::TrainBatchNorm(_), Step::Plain(PostOp::Relu)) => true,
            (
                Op::Convolve(_) | Op::Apply(_),
                Step::Bias(_) | Step::Residual(..) | Step::Plain(PostOp::Relu),
            ) if only_add(&layer.chain) => true,
            (Op::Apply(_), Step::Plain(_)) => !only_add(&layer.chain),
            _ => false,
        };
        fits && self.readers[value.0] == 1 && layer.chain.len() < MAX_POST_OPS
    }

    fn unfused(&mut self, plain: &description::Layer, value: Value) -> Result<Layer> {
        let (lowered, shape) = (plain.lower(), self.structure.shapes[value.0]);
        let inputs = plain.inputs[..lowered.values.unwrap_or(plain.inputs.len())].to_vec();
        let (mut op, mut dtype) = (lowered.op, self.dtype_of(inputs[0]));
        // Only a convolution multiplies in the features' type.
        let precision = if matches!(op, Op::Convolve(_)) { Usage::Weight } else { Usage::Widened };
        let mut constants = Vec::from_iter(
            lowered.parameters.iter().map(|name| name.map(|name| self.constant(name, precision))),
        );
        let chain = lowered.chain.iter().map(|step| step.map(|name| Ok(self.constant(name, Usage::AsGiven))));
        let mut chain = chain.collect::<Result<Vec<_>>>()?;

        match (op, lowered.statistics, &*chain) {
            (_, Some((running, epsilon)), &[Step::Scale(weight), Step::Bias(bias)]) => {
                let epsilon = epsilon as f32;
                match (self.statistics)(running[0]) {
                    Statistics::Fixed => {
                        let [mean, variance] = running.map(|name| self.constant(name, Usage::AsGiven));
                        let negate = Step::Plain(PostOp::Multiply(-1.0));
                        chain.splice(
                            ..0,
                            [negate, Step::Bias(mean), negate, Step::Normalize(variance, epsilon)],
                        );
                    }
                    Statistics::OfBatch(momentum) => {
                        op =
                            TrainBatchNorm { epsilon, relu: false, momentum: momentum.unwrap_or(0.0) }.into();
                        let [mean, variance] =
                            running.map(|name| momentum.map(|_| self.constant(name, Usage::Updated)));
                        self.cancel_biases(inputs[0]);
                        (constants, chain) = (vec![Some(weight), Some(bias), mean, variance], Vec::new());
                    }
                }
            }
            (_, _, &[Step::Plain(PostOp::Cast(to))]) => {
                (op, dtype, chain) = (Cast { dtype: to }.into(), to, Vec::new())
            }
            (Op::Coords(coords), ..) => dtype = coords.dtype,
            _ => {}
        }
        Ok(Layer {
            name: plain.name.clone(),
            op,
            inputs,
            constants,
            route: shape.route,
            chain,
            first: value,
            last: value,
            level: shape.level,
            channels: shape.channels,
            dtype,
            int8: false,
        })
    }

    /// Marks the biases that end the layer of a value, if only a batch norm in training reads that.
    fn cancel_biases(&mut self, value: Value) {
        let layer = self.writers[value.0]
            .as_ref()
            .filter(|layer| self.readers[value.0] == 1 && only_add(&layer.chain));
        for bias in layer.into_iter().flat_map(|layer| &layer.chain).filter_map(Step::constant) {
            self.usages[bias.0] = Usage::Cancelled;
        }
    }

    fn constant(&mut self, name: &str, usage: Usage) -> Constant {
        let constant = self.numbers[name];
        self.usages[constant.0] = usage;
        constant
    }

    fn dtype_of(&self, value: Value) -> DType {
        self.writers[value.0].as_ref().map_or(self.dtype, |layer| layer.dtype)
    }
}
