//! A network as it runs: fused layers, each of which reads the results of earlier ones.
//!
//! A graph belongs to no device. It refers to its weights by their numbers.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use sparsefold::{DType, PostOp, Result, Tensor, Window};
use sparsefold_core::{
    Op, Rule,
    ops::{Definition, reach::Reach},
};

/// A tensor in a graph: 0 is the input, and `n + 1` is the result of layer `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value(pub usize);

impl Value {
    pub const INPUT: Self = Self(0);
}

/// The number of a rulebook. The layers that share one share its tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RulebookId(pub usize);

/// The number of a weight, or of a vector with a value for each channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constant(pub usize);

/// One set of sites. Values of one level have the same rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    Input,
    /// The output sites of a strided or transposed rulebook.
    Resampled(RulebookId),
    /// One cell for each sample, as after global pooling.
    Samples,
    /// Sites that an operation has made, such as a pruning. They are named by the first of the model's values on them.
    Made(usize),
}

/// What a rulebook is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RulebookSpec {
    /// The sites that it reads.
    pub level: Level,
    pub window: Window,
    pub target: Target,
}

/// The sites that a rulebook writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Those that it reads, as in a submanifold layer.
    Same,
    /// Those that an operation makes of them, and the first rulebook that writes these.
    Reached(Reach, RulebookId),
    /// Another value's.
    Given(Level, Rule),
}

impl RulebookSpec {
    /// How it joins rows, unless it is a submanifold layer's.
    pub fn rule(&self) -> Option<Rule> {
        match self.target {
            Target::Same => None,
            Target::Reached(reach, _) => Some(reach.rule),
            Target::Given(_, rule) => Some(rule),
        }
    }

    /// The level that it writes.
    pub fn output(&self) -> Level {
        match self.target {
            Target::Same => self.level,
            Target::Reached(_, first) => Level::Resampled(first),
            Target::Given(level, _) => level,
        }
    }
}

/// A rulebook, and which way a layer goes through it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub id: RulebookId,
    pub is_inverse: bool,
}

impl Route {
    /// The level at which it ends.
    pub fn output(self, rulebooks: &[RulebookSpec]) -> Level {
        let spec = &rulebooks[self.id.0];
        if self.is_inverse { spec.level } else { spec.output() }
    }
}

/// One step of a chain, with a `C` in place of each constant tensor.
#[derive(Clone, Copy, Debug)]
pub enum Step<C = Constant> {
    Bias(C),
    Scale(C),
    Prelu(C),
    /// Divides by the root of a variance plus an epsilon.
    Normalize(C, f32),
    /// Adds a value, times a factor.
    Residual(Value, f32),
    /// Multiplies by a value.
    Product(Value),
    /// One that reads no tensor.
    Plain(PostOp<'static>),
}

impl<C> Step<C> {
    /// The value that it reads.
    pub fn value(&self) -> Option<Value> {
        match *self {
            Self::Residual(value, _) | Self::Product(value) => Some(value),
            _ => None,
        }
    }

    /// The constant that it reads.
    pub fn constant(&self) -> Option<&C> {
        match self {
            Self::Bias(constant)
            | Self::Scale(constant)
            | Self::Prelu(constant)
            | Self::Normalize(constant, _) => Some(constant),
            Self::Residual(..) | Self::Product(_) | Self::Plain(_) => None,
        }
    }

    /// The same step with its constant in another form.
    pub fn map<D>(self, convert: impl FnOnce(C) -> Result<D>) -> Result<Step<D>> {
        Ok(match self {
            Self::Bias(bias) => Step::Bias(convert(bias)?),
            Self::Scale(scale) => Step::Scale(convert(scale)?),
            Self::Prelu(slope) => Step::Prelu(convert(slope)?),
            Self::Normalize(variance, epsilon) => Step::Normalize(convert(variance)?, epsilon),
            Self::Residual(value, factor) => Step::Residual(value, factor),
            Self::Product(value) => Step::Product(value),
            Self::Plain(step) => Step::Plain(step),
        })
    }

    /// The step as a device takes it.
    pub fn bind<'a>(
        &'a self,
        constant: impl FnOnce(&'a C) -> &'a Tensor,
        features: impl FnOnce(Value) -> &'a Tensor,
    ) -> PostOp<'a> {
        match *self {
            Self::Bias(ref bias) => PostOp::Bias(constant(bias)),
            Self::Scale(ref scale) => PostOp::Scale(constant(scale)),
            Self::Prelu(ref slope) => PostOp::Prelu(constant(slope)),
            Self::Normalize(ref variance, epsilon) => PostOp::Normalize(constant(variance), epsilon),
            Self::Residual(value, 1.0) => PostOp::Residual(features(value)),
            Self::Residual(value, factor) => PostOp::ScaledResidual(features(value), factor),
            Self::Product(value) => PostOp::Product(features(value)),
            Self::Plain(step) => step,
        }
    }
}

/// An operation, its inputs and a chain.
#[derive(Clone, Debug)]
pub struct Layer {
    pub name: String,
    pub op: Op,
    /// The operation's first tensors, and the rest of them.
    pub inputs: Vec<Value>,
    pub constants: Vec<Option<Constant>>,
    pub route: Option<Route>,
    pub chain: Vec<Step>,
    /// The first and the last of the model's values that were fused into it.
    pub first: Value,
    pub last: Value,
    /// Where its result lies, and what that is.
    pub level: Level,
    pub channels: usize,
    pub dtype: DType,
    /// Whether it is a convolution whose input and weight are `i8`.
    pub int8: bool,
}

impl Layer {
    /// Its inputs, and then the values that its chain reads.
    pub fn reads(&self) -> impl Iterator<Item = Value> {
        self.inputs.iter().copied().chain(self.chain.iter().filter_map(Step::value))
    }

    /// Changes each value that it reads.
    pub fn renumber(&mut self, mut renumbered: impl FnMut(Value) -> Value) {
        let operands = self.chain.iter_mut().filter_map(|step| match step {
            Step::Residual(value, _) | Step::Product(value) => Some(value),
            _ => None,
        });
        self.inputs.iter_mut().chain(operands).for_each(|value| *value = renumbered(*value));
    }

    /// The weight and the groups, if it is a convolution.
    pub fn convolution(&self) -> Option<(Constant, usize)> {
        let Op::Convolve(convolve) = self.op else { return None };
        Some((self.constants[0]?, convolve.groups))
    }

    fn rulebook(&self) -> Option<RulebookId> {
        self.route.map(|route| route.id)
    }
}

/// Layers in the order in which they run.
#[derive(Debug)]
pub struct Graph {
    rulebooks: Vec<RulebookSpec>,
    layers: Vec<Layer>,
    outputs: Vec<Value>,
    /// For each value and each rulebook, the last layer that needs it. Outputs have none.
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
    pub fn new(rulebooks: Vec<RulebookSpec>, layers: Vec<Layer>, outputs: Vec<Value>) -> Self {
        let (mut last_readers, mut last_users) = (vec![None; layers.len() + 1], vec![None; rulebooks.len()]);
        for (number, layer) in layers.iter().enumerate() {
            layer.reads().for_each(|value| last_readers[value.0] = Some(number));
            layer.rulebook().into_iter().for_each(|id| last_users[id.0] = Some(number));
        }
        let (mut stages, mut sparse_levels) = (vec![Stage::Sparse], HashSet::from([Level::Input]));
        for layer in &layers {
            let is_given =
                |route: Route| route.is_inverse || matches!(rulebooks[route.id.0].target, Target::Given(..));
            let is_final = !layer.op.signature().is_replayable
                || layer.reads().any(|value| stages[value.0] == Stage::Final)
                || (layer.route.is_some_and(is_given) && !sparse_levels.contains(&layer.level));
            stages.push(if is_final { Stage::Final } else { Stage::Sparse });
            sparse_levels.extend((!is_final).then_some(layer.level));
        }
        // The final stage has none of the other's rulebooks. If it needs any on a scan's sites, it takes every layer.
        let needs_rulebook = |layer: &Layer| layer.route.is_some() && layer.level != Level::Samples;
        if layers
            .iter()
            .zip(&stages[1..])
            .any(|(layer, &stage)| stage == Stage::Final && needs_rulebook(layer))
        {
            stages[1..].fill(Stage::Final);
        }
        let final_layers = layers.iter().zip(&stages[1..]).filter(|(_, stage)| **stage == Stage::Final);
        let mut handed_over =
            Vec::from_iter(final_layers.flat_map(|(layer, _)| layer.reads()).chain(outputs.clone()));
        handed_over.retain(|value| *value != Value::INPUT && stages[value.0] == Stage::Sparse);
        handed_over.sort_by_key(|value| value.0);
        handed_over.dedup();
        outputs.iter().chain(&handed_over).for_each(|value| last_readers[value.0] = None);
        Self { rulebooks, layers, outputs, last_readers, last_users, stages, handed_over }
    }

    /// The stage that computes a value.
    pub fn stage(&self, value: Value) -> Stage {
        self.stages[value.0]
    }

    /// The results of the sparse stage that are needed after it.
    pub fn handed_over(&self) -> &[Value] {
        &self.handed_over
    }

    /// Some may serve no layer.
    pub fn rulebooks(&self) -> &[RulebookSpec] {
        &self.rulebooks
    }

    /// Whether a layer may need the sites of a level that none of its inputs lies on, and that no rulebook holds.
    pub fn revisits_levels(&self) -> bool {
        self.rulebooks.iter().enumerate().any(|(id, spec)| match spec.target {
            Target::Same => false,
            Target::Reached(_, first) => first.0 != id,
            Target::Given(..) => true,
        })
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The layer that writes a value, unless that is the input.
    pub fn writer(&self, value: Value) -> Option<&Layer> {
        value.0.checked_sub(1).map(|number| &self.layers[number])
    }

    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// The values and the rulebook that nothing needs after layer `number`.
    pub fn spent_by(&self, number: usize) -> (impl Iterator<Item = Value>, Option<RulebookId>) {
        let layer = &self.layers[number];
        let values = layer.reads().filter(move |value| self.last_readers[value.0] == Some(number));
        (values, layer.rulebook().filter(|id| self.last_users[id.0] == Some(number)))
    }

    /// What a profile calls a layer's operation. A convolution goes by its rulebook.
    pub fn kind(&self, layer: &Layer) -> &'static str {
        let Some(route) = layer.route.filter(|_| layer.convolution().is_some()) else {
            return layer.op.signature().name;
        };
        match self.rulebooks[route.id.0].rule() {
            _ if route.is_inverse => "inverse",
            None => "submanifold",
            Some(Rule::Strided) => "strided",
            Some(Rule::Transposed) => "transposed",
        }
    }
}
