//! The forward pass of training, and what it keeps for the backward pass.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use sparsefold::{BatchNorm, DType, Device, Outcome, PostOp, Result, Role, Rulebook, Running, Sites, Tensor};
use sparsefold_core::{
    Op, invalid,
    ops::{Inputs, Tensors, batch_norm::TrainBatchNorm},
    require,
};

use super::{
    graph::{Slot, TrainingGraph, Usage, only_add},
    replay::Replayed,
};
use crate::{
    Output,
    graph::{Constant, Layer, Level, Step, Value},
    host::Uploaded,
    run::Run,
};

/// What a backward pass will be asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    /// Whether the features' gradient is wanted.
    pub features: bool,
    /// Whether that of each of the model's tensors is.
    pub tensors: Vec<bool>,
    /// The layers at which it will stop, from 0 up. A pass that lists none is taken to be unlike any that follows, and so
    /// is not replayed.
    pub stops: Vec<usize>,
}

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
    /// The sites of its result, if it is being recorded.
    pub taped_sites: Option<Sites>,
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
    pub(super) fewest_rows: usize,
    /// Whether later steps may be replayed in the likeness of this one.
    pub(super) is_example: bool,
    /// What stands in for the records of the first layers, if those were replayed.
    pub(super) replayed: Option<Replayed>,
}

impl Activations {
    /// The fewest rows of any set of sites. Globally pooled rows do not count.
    #[doc(hidden)]
    pub fn fewest_rows(&self) -> usize {
        self.fewest_rows
    }

    /// Whether the forward pass was a replay.
    #[doc(hidden)]
    pub fn is_replayed(&self) -> bool {
        self.replayed.is_some()
    }

    /// Whether the backward pass will read this tensor's memory.
    #[doc(hidden)]
    pub fn holds(&self, tensor: &Tensor) -> bool {
        let kept =
            self.records.iter().flatten().flat_map(|record| record.tensors.iter().chain(&record.outputs));
        let mut kept = kept.flatten().chain(self.replayed.iter().flat_map(|replayed| &replayed.held));
        !tensor.is_empty() && kept.any(|kept| kept.buffer().address() == tensor.buffer().address())
    }

    pub(super) fn new(
        graph: &Arc<TrainingGraph>,
        (sites, features): (&Sites, &Tensor),
        tensors: &[Tensor],
        wanted: &Wanted,
    ) -> Result<Self> {
        Ok(Self {
            graph: graph.clone(),
            records: Vec::with_capacity(graph.graph.layers().len()),
            is_traced: vec![wanted.features],
            features: describe(features)?,
            given: tensors.iter().map(describe).collect::<Result<_>>()?,
            outputs: Vec::new(),
            pending: Vec::new(),
            remaining: 0,
            fewest_rows: sites.rows(),
            is_example: false,
            replayed: None,
        })
    }

    /// Computes the next layer, and keeps what its gradients need. Running statistics move if their `tensors` are given.
    pub(super) fn take_layer(
        &mut self,
        run: &mut Run<'_>,
        layer: &Layer,
        tensors: Option<&mut [Tensor]>,
        wanted: &Wanted,
    ) -> Result<Output> {
        let is_wanted = |source: &Source| match *source {
            Source::Value(value) => self.is_traced[value.0],
            Source::Constant(constant) => wanted.tensors[constant.0],
        };
        let sources = Vec::from_iter(sources(layer).into_iter().map(|source| source.filter(is_wanted)));
        let (device, is_traced, mut record) = (run.device, sources.iter().any(Option::is_some), None);
        let output = run.compute_by(layer, |inputs| {
            // A weight is cast only now, when the device has earlier layers to work on.
            let cast = |weight: &Tensor| as_type(device, weight.share(), layer.dtype);
            let weight = layer.convolution().and(inputs.optional(1)).map(cast).transpose()?;
            let factors = [inputs.optional(0), weight.as_ref()];
            let inputs = if weight.is_some() { inputs.with(&factors) } else { inputs };
            let outcome = match layer.op {
                Op::TrainBatchNorm(norm) => normalize(device, layer, norm, inputs, tensors)?,
                op => device.run(&op, inputs)?,
            };
            record = is_traced.then(|| Record::new(layer, sources, inputs, &outcome)).transpose()?;
            Ok(outcome)
        })?;
        let taped_sites = output.sites.extents().map(|_| output.sites.clone());
        self.records.push(record.map(|record| Record { taped_sites, ..record }));
        self.is_traced.push(is_traced);
        if layer.level != Level::Samples {
            self.fewest_rows = self.fewest_rows.min(output.sites.rows());
        }
        Ok(output)
    }

    /// Ends the forward pass.
    pub(super) fn with_outputs(mut self, outputs: Vec<Output>) -> Result<(Vec<Output>, Self)> {
        self.outputs = outputs.iter().map(|output| describe(&output.features)).collect::<Result<_>>()?;
        Ok((outputs, self))
    }
}

fn describe(tensor: &Tensor) -> Result<Tensor> {
    Tensor::meta(tensor.dtype(), tensor.shape())
}

fn keep(tensor: Option<&Tensor>, is_read: bool) -> Result<Option<Tensor>> {
    tensor.map(|tensor| if is_read { Ok(tensor.share()) } else { describe(tensor) }).transpose()
}

pub(super) fn as_type(device: &Device, tensor: Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype { Ok(tensor) } else { device.cast(&tensor, dtype) }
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
    /// The tensor as its layer reads it, if that is among those from `first` on. A running statistic is only described, so
    /// that it stays unshared.
    fn prepare(&self, device: &Device, tensor: &Tensor, first: usize) -> Result<Tensor> {
        let prepared = match self.usage {
            _ if self.layer < Some(first) => return describe(tensor),
            Usage::Updated => return describe(tensor),
            Usage::Widened => as_type(device, tensor.share(), DType::F32)?,
            Usage::AsGiven | Usage::Weight | Usage::Cancelled => tensor.share(),
        };
        let (name, shape) = (&self.name, &self.shape);
        prepared
            .reshape(shape)
            .map_err(|_| invalid!("{name} has shape {:?}; its layer needs {shape:?}", tensor.shape()))
    }
}

/// How a forward pass goes layer by layer.
pub(super) struct Directly<'a> {
    pub shared: Option<&'a mut Vec<Rulebook>>,
    pub moves_statistics: bool,
    /// Whether it makes its sites in the order of a recording.
    pub is_example: bool,
}

impl TrainingGraph {
    /// Runs the layers with these tensors, and moves the running statistics among them.
    ///
    /// A tensor may have any shape that holds its elements in order. `shared` is as in
    /// [`Network::run_segment`](crate::Network::run_segment).
    pub fn forward(
        self: &Arc<Self>,
        device: &Device,
        (sites, features): (&Sites, &Tensor),
        tensors: &mut [Tensor],
        wanted: &Wanted,
        shared: Option<&mut Vec<Rulebook>>,
    ) -> Result<(Vec<Output>, Activations)> {
        let (count, needed) = (tensors.len(), self.slots.len());
        require!(
            count == needed && wanted.tensors.len() == needed,
            "there are {count} tensors; the network has {needed}"
        );
        let input @ (sites, _) = (&self.input.admit(device, sites, features)?, features);
        if !features.is_empty() && !self.is_prepared.swap(true, Relaxed) {
            device.compile_ahead(sites, &|device, sites| {
                self.rehearse(device, (sites, features), tensors, wanted)
            });
        }
        if shared.is_none() && !wanted.stops.is_empty() && self.replays.are_possible(device) {
            return self.replay_or_learn(device, input, tensors, wanted);
        }
        self.run(
            device,
            input,
            tensors,
            wanted,
            Directly { shared, moves_statistics: true, is_example: false },
        )
    }

    /// Asks for the kernels of a whole step, on tensors like these.
    fn rehearse(
        self: &Arc<Self>,
        device: &Device,
        input: (&Sites, &Tensor),
        tensors: &[Tensor],
        wanted: &Wanted,
    ) -> Result<()> {
        let blank = |like: &Tensor| device.context().allocate(Role::Output, like.dtype(), like.shape());
        let mut tensors = tensors.iter().map(blank).collect::<Result<Vec<_>>>()?;
        let plainly = Directly { shared: None, moves_statistics: true, is_example: false };
        let (outputs, mut activations) = self.run(device, input, &mut tensors, wanted, plainly)?;
        activations
            .start_backward(device, &Vec::from_iter(outputs.iter().map(|output| Some(&output.features))))?;
        activations.continue_backward(device, 0, false).map(drop)
    }

    /// The tensors as the layers from `first` on read them.
    pub(super) fn constants(
        &self,
        device: &Device,
        tensors: &[Tensor],
        first: usize,
    ) -> Result<Vec<Uploaded>> {
        let prepare = |(slot, tensor): (&Slot, _)| slot.prepare(device, tensor, first).map(Uploaded::Plain);
        self.slots.iter().zip(tensors).map(prepare).collect()
    }

    pub(super) fn run(
        self: &Arc<Self>,
        device: &Device,
        input @ (sites, features): (&Sites, &Tensor),
        tensors: &mut [Tensor],
        wanted: &Wanted,
        Directly { shared, moves_statistics, is_example }: Directly<'_>,
    ) -> Result<(Vec<Output>, Activations)> {
        let mut kept = Activations { is_example, ..Activations::new(self, input, tensors, wanted)? };
        let features = as_type(device, features.share(), self.input.dtype)?;
        let constants = self.constants(device, tensors, 0)?;
        let mut run = Run::new(device, &self.graph, &constants, (sites, &features));
        (run.shared, run.passes) = (shared, 2);
        run.reach_ahead(is_example)?;
        let outputs = run.walk(|run, layer| {
            kept.take_layer(run, layer, moves_statistics.then_some(&mut *tensors), wanted)
        })?;
        kept.with_outputs(outputs)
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
    tensors: Option<&mut [Tensor]>,
) -> Result<Outcome> {
    let [input, weight, bias] = inputs.required();
    let mut norm = BatchNorm::new(op.epsilon).with_affine(weight, bias);
    (norm.residual, norm.relu) = (inputs.chain.first().and_then(PostOp::tensor), op.relu);
    let running =
        layer.constants[2].zip(layer.constants[3]).zip(tensors).map(|((mean, variance), tensors)| {
            let [mean, variance] =
                tensors.get_disjoint_mut([mean.0, variance.0]).expect("each tensor has one use");
            Running::new(mean, variance, op.momentum)
        });
    let (output, state) = device.batch_norm_on(inputs.sites, input, &norm, running)?;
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
            taped_sites: None,
        })
    }
}
