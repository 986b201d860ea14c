//! A network as it runs: fused layers, each of which reads the results of earlier ones.
//!
//! A graph belongs to no device. It refers to its weights by their numbers.

use serde::{Deserialize, Serialize};
use sparsefold::{DType, Grid, Layout, Pooling, PostOp, Result, Tensor, Window};
use sparsefold_core::{MAX_AXES, invalid};

use crate::host::Uploaded;

/// A tensor in a graph: 0 is the input, and `n + 1` is the result of layer `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value(pub usize);

impl Value {
    pub const INPUT: Self = Self(0);
}

/// The number of a rulebook. The layers that share a key share its tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(pub usize);

/// The number of a weight, or of a vector with a value for each channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constant(pub usize);

/// One set of sites. Values of one level have the same rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    Input,
    /// The output sites of a strided or transposed rulebook.
    Resampled(Key),
    /// One cell for each sample, as after global pooling.
    Samples,
}

/// What a rulebook is built from. It comes after the joint that makes its level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Joint {
    /// The sites that it reads.
    pub level: Level,
    pub window: Window,
    pub sampling: Sampling,
}

/// Which sites a rulebook writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sampling {
    Submanifold,
    Strided,
    /// Within a grid that is larger by `growth` than a dense layer's.
    Transposed {
        growth: [i32; MAX_AXES],
    },
}

impl Joint {
    /// The grid that it writes, given the one that it reads.
    pub fn output_grid(&self, input: &Grid) -> Result<Grid> {
        match self.sampling {
            Sampling::Submanifold => Ok(*input),
            Sampling::Strided => self.window.strided_grid(input),
            Sampling::Transposed { growth } => {
                let dense = self.window.transposed_grid(input)?;
                let grown =
                    dense.shape().iter().zip(growth).map(|(extent, by)| extent.checked_add_signed(by));
                let vanishes =
                    || invalid!("a transposed layer leaves nothing of the grid {:?}", input.shape());
                Grid::new(input.batch(), &grown.collect::<Option<Vec<_>>>().ok_or_else(vanishes)?)
            }
        }
    }
}

/// One link of a chain of post-operations.
#[derive(Clone, Copy, Debug)]
pub enum Link {
    Bias(Constant),
    Scale(Constant),
    /// Adds a value, times a factor.
    Residual(Value, f32),
    /// One that reads no tensor.
    Plain(PostOp<'static>),
}

impl Link {
    pub fn bind<'a>(
        self,
        constants: &'a [Uploaded],
        features: impl FnOnce(Value) -> &'a Tensor,
    ) -> PostOp<'a> {
        match self {
            Self::Bias(bias) => PostOp::Bias(constants[bias.0].tensor()),
            Self::Scale(scale) => PostOp::Scale(constants[scale.0].tensor()),
            Self::Residual(value, 1.0) => PostOp::Residual(features(value)),
            Self::Residual(value, factor) => PostOp::ScaledResidual(features(value), factor),
            Self::Plain(operation) => operation,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Convolve {
    pub key: Key,
    /// Whether it goes back through the rulebook.
    pub inverse: bool,
    pub weight: Constant,
    pub groups: usize,
    /// Whether its input and weight are `i8`.
    pub int8: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Convolve(Convolve),
    /// The chain alone.
    Apply,
    Pool(Pooling, Key),
    GlobalPool(Pooling),
    Densify(Layout),
    Concatenate,
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub name: String,
    pub operation: Operation,
    /// One value, or the parts to concatenate.
    pub inputs: Vec<Value>,
    /// What follows a convolution or makes up an `Apply`. Other operations have none.
    pub chain: Vec<Link>,
    /// The first and the last of the model's values that were fused into it.
    pub first: Value,
    pub last: Value,
    pub channels: usize,
    pub dtype: DType,
}

impl Layer {
    /// Its inputs and its residuals.
    pub fn reads(&self) -> impl Iterator<Item = Value> {
        let residuals = self.chain.iter().filter_map(|link| match link {
            Link::Residual(value, _) => Some(*value),
            _ => None,
        });
        self.inputs.iter().copied().chain(residuals)
    }

    /// Changes each value that it reads.
    pub fn renumber(&mut self, mut renumbered: impl FnMut(Value) -> Value) {
        let residuals = self.chain.iter_mut().filter_map(|link| match link {
            Link::Residual(value, _) => Some(value),
            _ => None,
        });
        self.inputs.iter_mut().chain(residuals).for_each(|value| *value = renumbered(*value));
    }

    pub fn key(&self) -> Option<Key> {
        match self.operation {
            Operation::Convolve(Convolve { key, .. }) | Operation::Pool(_, key) => Some(key),
            _ => None,
        }
    }
}

/// Layers in the order in which they run.
#[derive(Debug)]
pub struct Graph {
    joints: Vec<Joint>,
    layers: Vec<Layer>,
    outputs: Vec<Value>,
    /// For each value and each key, the last layer that needs it. Outputs have none.
    last_readers: Vec<Option<usize>>,
    last_users: Vec<Option<usize>>,
    stages: Vec<Stage>,
    handed_over: Vec<Value>,
}

/// The two parts of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The layers whose rows are sites. A GPU replays them from a recording.
    Sparse,
    /// Dense outputs, global pooling and what follows them, whose sizes are the true grid's.
    Final,
}

impl Graph {
    /// The outputs are distinct results of layers.
    pub fn new(joints: Vec<Joint>, layers: Vec<Layer>, outputs: Vec<Value>) -> Self {
        let (mut last_readers, mut last_users) = (vec![None; layers.len() + 1], vec![None; joints.len()]);
        for (number, layer) in layers.iter().enumerate() {
            layer.reads().for_each(|value| last_readers[value.0] = Some(number));
            layer.key().into_iter().for_each(|key| last_users[key.0] = Some(number));
        }
        let mut stages = vec![Stage::Sparse];
        for layer in &layers {
            let is_final = matches!(layer.operation, Operation::GlobalPool(_) | Operation::Densify(_))
                || layer.reads().any(|value| stages[value.0] == Stage::Final);
            stages.push(if is_final { Stage::Final } else { Stage::Sparse });
        }
        let final_layers = layers.iter().zip(&stages[1..]).filter(|(_, stage)| **stage == Stage::Final);
        let mut handed_over =
            Vec::from_iter(final_layers.flat_map(|(layer, _)| layer.reads()).chain(outputs.clone()));
        handed_over.retain(|value| *value != Value::INPUT && stages[value.0] == Stage::Sparse);
        handed_over.sort_by_key(|value| value.0);
        handed_over.dedup();
        outputs.iter().chain(&handed_over).for_each(|value| last_readers[value.0] = None);
        Self { joints, layers, outputs, last_readers, last_users, stages, handed_over }
    }

    /// The stage that computes a value.
    pub fn stage(&self, value: Value) -> Stage {
        self.stages[value.0]
    }

    /// The results of the sparse stage that are needed after it.
    pub fn handed_over(&self) -> &[Value] {
        &self.handed_over
    }

    /// One for each key. Some may serve no layer.
    pub fn joints(&self) -> &[Joint] {
        &self.joints
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// The values and the rulebook that nothing needs after layer `number`.
    pub fn spent_by(&self, number: usize) -> (impl Iterator<Item = Value>, Option<Key>) {
        let layer = &self.layers[number];
        let values = layer.reads().filter(move |value| self.last_readers[value.0] == Some(number));
        (values, layer.key().filter(|key| self.last_users[key.0] == Some(number)))
    }

    /// What a profile calls a layer's operation.
    pub fn kind(&self, layer: &Layer) -> &'static str {
        match layer.operation {
            Operation::Convolve(Convolve { inverse: true, .. }) => "inverse",
            Operation::Convolve(Convolve { key, .. }) => match self.joints[key.0].sampling {
                Sampling::Submanifold => "submanifold",
                Sampling::Strided => "strided",
                Sampling::Transposed { .. } => "transposed",
            },
            Operation::Apply => "elementwise",
            Operation::Pool(..) => "pool",
            Operation::GlobalPool(_) => "global pool",
            Operation::Densify(_) => "dense",
            Operation::Concatenate => "concatenate",
        }
    }
}
