//! The forward pass of training, and what it keeps for the backward pass.

use std::sync::Arc;

use sparsefold::{BatchNorm, Device, Outcome, PostOp, Result, Rulebook, Running, Sites, Tensor};
use sparsefold_core::{
    Op, invalid,
    ops::{Inputs, Tensors, batch_norm::TrainBatchNorm},
    require,
};

use super::graph::{Slot, TrainingGraph, Usage, only_add};
use crate::{
    Output,
    graph::{Constant, Layer, Level, Step, Value},
    host::Uploaded,
    run::Run,
};

/// A tensor that can have a gradient.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Value(Value),
    Constant(Constant),
}

/// One layer of a forward pass. A tensor whose values the gradients do not read is kept only as a description.
#[derive(Debug)]
pub(super) struct Record {
    /// The operation's tensors, and then that of each step of the chain.
    pub tensors: Vec<Option<Tensor>>,
    /// For each of those whose gradient is wanted, where it came from.
    pub sources: Vec<Option<Source>>,
    pub sites: Vec<Sites>,
    pub rulebook: Option<Rulebook>,
    pub outputs: Vec<Option<Tensor>>,
    pub new_sites: Option<Sites>,
}

/// What a forward pass keeps for its backward pass. Dropping it frees that memory.
#[derive(Debug)]
pub struct Activations {
    pub(super) graph: Arc<TrainingGraph>,
    /// One for each layer that leads back to a wanted gradient, until the backward pass has used it.
    pub(super) records: Vec<Option<Record>>,
    /// Whether each value leads back to a wanted gradient.
    pub(super) is_traced: Vec<bool>,
    /// Descriptions of the features, of the model's tensors as they were given, and of the outputs.
    pub(super) features: Tensor,
    pub(super) given: Vec<Tensor>,
    pub(super) outputs: Vec<Tensor>,
    /// During a backward pass, the gradients of the values so far, and the number of layers that it has yet to take.
    pub(super) pending: Vec<Option<Tensor>>,
    pub(super) remaining: usize,
    fewest_rows: usize,
}

impl Activations {
    /// The fewest rows of any set of sites. Globally pooled rows do not count.
    #[doc(hidden)]
    pub fn fewest_rows(&self) -> usize {
        self.fewest_rows
    }

    /// Whether the backward pass will read this tensor's memory.
    #[doc(hidden)]
    pub fn holds(&self, tensor: &Tensor) -> bool {
        let kept =
            self.records.iter().flatten().flat_map(|record| record.tensors.iter().chain(&record.outputs));
        !tensor.is_empty() && kept.flatten().any(|kept| kept.buffer().address() == tensor.buffer().address())
    }
}

fn describe(tensor: &Tensor) -> Result<Tensor> {
    Tensor::meta(tensor.dtype(), tensor.shape())
}

fn keep(tensor: Option<&Tensor>, is_read: bool) -> Result<Option<Tensor>> {
    tensor.map(|tensor| if is_read { Ok(tensor.share()) } else { describe(tensor) }).transpose()
}

/// The steps through which a layer's gradient passes, and whether a ReLU follows them that is told from the result.
pub(super) fn steps_and_gate(layer: &Layer) -> (&[Step], bool) {
    match &*layer.chain {
        _ if matches!(layer.op, Op::TrainBatchNorm(_)) => (&[], false),
        [steps @ .., Step::Plain(PostOp::Relu)] if only_add(steps) => (steps, true),
        steps => (steps, false),
    }
}

impl Slot {
    /// The tensor as its layer reads it. A running statistic is only described, so that it stays unshared.
    fn prepare(&self, device: &Device, tensor: &Tensor) -> Result<Tensor> {
        let prepared = match self.usage {
            _ if self.layer.is_none() => return describe(tensor),
            Usage::Updated => return describe(tensor),
            Usage::Cast(dtype) if dtype != tensor.dtype() => device.cast(tensor, dtype)?,
            Usage::Cast(_) | Usage::AsGiven => tensor.share(),
        };
        let (name, shape) = (&self.name, &self.shape);
        prepared
            .reshape(shape)
            .map_err(|_| invalid!("{name} has shape {:?}; its layer needs {shape:?}", tensor.shape()))
    }
}

impl TrainingGraph {
    /// Runs the layers with these tensors, and moves the running statistics among them.
    ///
    /// `wanted` says whether the features' gradient is wanted, and then each tensor's. A tensor may have any shape that
    /// holds its elements in order. `shared` is as in [`Network::run_segment`](crate::Network::run_segment).
    pub fn forward(
        self: &Arc<Self>,
        device: &Device,
        (sites, features): (&Sites, &Tensor),
        tensors: &mut [Tensor],
        wanted: (bool, &[bool]),
        shared: Option<&mut Vec<Rulebook>>,
    ) -> Result<(Vec<Output>, Activations)> {
        let (count, needed, dtype) = (tensors.len(), self.slots.len(), self.input.dtype);
        require!(
            count == needed && wanted.1.len() == needed,
            "there are {count} tensors; the network has {needed}"
        );
        let sites = &self.input.admit(device, sites, features)?;
        let cast = (features.dtype() != dtype).then(|| device.cast(features, dtype)).transpose()?;
        let constants = self.slots.iter().zip(&*tensors).map(|(slot, tensor)| slot.prepare(device, tensor));
        let constants = constants.map(|tensor| tensor.map(Uploaded::Plain)).collect::<Result<Vec<_>>>()?;
        let mut kept = Activations {
            graph: self.clone(),
            records: Vec::with_capacity(self.graph.layers().len()),
            is_traced: vec![wanted.0],
            features: describe(features)?,
            given: tensors.iter().map(describe).collect::<Result<_>>()?,
            outputs: Vec::new(),
            pending: Vec::new(),
            remaining: 0,
            fewest_rows: sites.rows(),
        };

        let mut run = Run::new(device, &self.graph, &constants, (sites, cast.as_ref().unwrap_or(features)));
        run.shared = shared;
        run.reach_ahead()?;
        let outputs = run.walk(|run, layer| {
            let is_wanted = |source: &Source| match *source {
                Source::Value(value) => kept.is_traced[value.0],
                Source::Constant(constant) => wanted.1[constant.0],
            };
            let sources = Vec::from_iter(sources(layer).into_iter().map(|source| source.filter(is_wanted)));
            let (is_traced, mut record) = (sources.iter().any(Option::is_some), None);
            let output = run.compute_by(layer, |inputs| {
                let outcome = match layer.op {
                    Op::TrainBatchNorm(norm) => normalize(device, layer, norm, inputs, tensors)?,
                    op => device.run(&op, inputs)?,
                };
                record = is_traced.then(|| Record::new(layer, sources, inputs, &outcome)).transpose()?;
                Ok(outcome)
            })?;
            kept.records.push(record);
            kept.is_traced.push(is_traced);
            if layer.level != Level::Samples {
                kept.fewest_rows = kept.fewest_rows.min(output.sites.rows());
            }
            Ok(output)
        })?;
        kept.outputs = outputs.iter().map(|output| describe(&output.features)).collect::<Result<_>>()?;
        Ok((outputs, kept))
    }
}

/// Where each of a [`Record`]'s tensors comes from, if the layer's result has a gradient with respect to it.
fn sources(layer: &Layer) -> Vec<Option<Source>> {
    let (values, constants) = match layer.op {
        Op::Coords(_) => (0, 0),
        // The second input only says which rows there are.
        Op::Prune(_) | Op::Broadcast(_) => (1, 0),
        // The running statistics follow the weight and the bias.
        Op::TrainBatchNorm(_) => (1, 2),
        _ => (layer.inputs.len(), layer.constants.len()),
    };
    let values =
        layer.inputs.iter().enumerate().map(|(at, &value)| (at < values).then_some(Source::Value(value)));
    let constants = layer.constants[..constants].iter().map(|constant| constant.map(Source::Constant));
    let steps = layer
        .chain
        .iter()
        .map(|step| step.value().map(Source::Value).or(step.constant().copied().map(Source::Constant)));
    values.chain(constants).chain(steps).collect()
}

fn normalize(
    device: &Device,
    layer: &Layer,
    op: TrainBatchNorm,
    inputs: Inputs<'_>,
    tensors: &mut [Tensor],
) -> Result<Outcome> {
    let [input, weight, bias] = inputs.required();
    let mut norm = BatchNorm::new(op.epsilon).with_affine(weight, bias);
    (norm.residual, norm.relu) = (inputs.chain.first().and_then(PostOp::tensor), op.relu);
    let running = layer.constants[2].zip(layer.constants[3]).map(|(mean, variance)| {
        let [mean, variance] =
            tensors.get_disjoint_mut([mean.0, variance.0]).expect("each tensor has one use");
        Running::new(mean, variance, op.momentum)
    });
    let (output, state) = device.batch_norm(input, &norm, running)?;
    Ok(Outcome { tensors: Tensors::from_iter([Some(output), Some(state.statistics)]), sites: None })
}

impl Record {
    fn new(
        layer: &Layer,
        sources: Vec<Option<Source>>,
        inputs: Inputs<'_>,
        outcome: &Outcome,
    ) -> Result<Self> {
        let (steps, is_gated) = steps_and_gate(layer);
        let only_adds = only_add(steps);
        let reads_input = |number: usize| match layer.op {
            // Each factor's gradient reads the other.
            Op::Convolve(_) => sources[1 - number].is_some(),
            Op::Apply(_) => !only_adds,
            Op::Cast(_) | Op::Concatenate(_) | Op::Slice(_) | Op::Densify(_) | Op::Broadcast(_) => false,
            Op::Move(_) | Op::Union(_) | Op::Prune(_) => false,
            _ => true,
        };
        let reads_result = match layer.op {
            Op::TrainBatchNorm(norm) => norm.relu && !layer.chain.is_empty(),
            Op::Pool(_) | Op::GlobalPool(_) => true,
            _ => is_gated,
        };
        let operands = inputs.tensors[..sources.len() - layer.chain.len()].iter().enumerate();
        let operands = operands.map(|(number, &tensor)| keep(tensor, reads_input(number)));
        let of_steps = inputs.chain.iter().map(|step| keep(step.tensor(), !only_adds));
        let outputs = outcome.tensors.iter().enumerate();
        let outputs = outputs.map(|(number, tensor)| keep(tensor.as_ref(), number > 0 || reads_result));
        Ok(Self {
            tensors: operands.chain(of_steps).collect::<Result<_>>()?,
            outputs: outputs.collect::<Result<_>>()?,
            sources,
            sites: inputs.sites.iter().map(|&sites| sites.clone()).collect(),
            rulebook: inputs.rulebook.cloned(),
            new_sites: outcome.sites.clone(),
        })
    }
}
