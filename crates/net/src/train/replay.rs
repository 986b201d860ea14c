//! Replays a training step on a GPU: one launch for its sites, one for its forward pass, and one for each part of its
//! backward pass.
//!
//! A script covers the layers of the sparse stage. It takes for granted which of their results will get a gradient, and
//! that the backward pass may use the activations up. Where that proves wrong, the layers are run again directly, which
//! gives the same bits.

use std::sync::Arc;

use parking_lot::Mutex;
use sparsefold::{DType, Device, PortId, Recorder, Result, Scripts, Sites, SitesPort, Step, Tensor};
use sparsefold_core::require;

use super::{
    forward::{Activations, Directly, Wanted},
    graph::{Slot, TrainingGraph, Usage},
};
use crate::{
    Output,
    graph::{Graph, Stage, Value},
    run::Run,
};

/// What a graph has learnt from its steps.
#[derive(Debug)]
pub(super) struct Replays {
    /// The first layers, which a script covers.
    pub layers: usize,
    scripts: Scripts<Variant, Ports>,
    habit: Mutex<Habit>,
}

/// What backward passes have been like.
#[derive(Debug, Default)]
struct Habit {
    /// The values that had a gradient when the latest pass came to those layers, unless it retained the activations.
    upstream: Option<Vec<usize>>,
    /// How many steps must yet keep to that before they are replayed again. Each wrong guess adds some.
    doubt: u32,
}

/// What a script depends on, besides the scan.
#[derive(Clone, Debug, PartialEq)]
struct Variant {
    wanted: Wanted,
    dtypes: Vec<DType>,
    upstream: Vec<usize>,
}

/// Where a script reads and writes.
#[derive(Debug)]
struct Ports {
    features: PortId,
    tensors: Vec<PortId>,
    /// Each value that the sparse stage hands over, and whether the backward pass reads it.
    handed_over: Vec<(SitesPort, PortId, bool)>,
    is_traced: Vec<bool>,
    upstream: Vec<PortId>,
    /// For each part of the backward pass, its lowest layer and the gradients that it finds, by their tensors.
    parts: Vec<(usize, Vec<(usize, PortId)>)>,
    input_gradient: Option<PortId>,
}

/// A replayed forward pass.
#[derive(Debug)]
pub(super) struct Replayed {
    step: Step,
    ports: Arc<Ports>,
    variant: Variant,
    /// The outputs that the backward pass reads.
    pub held: Vec<Tensor>,
    /// What it takes to run the layers again, until the backward pass has begun.
    input: Option<(Sites, Tensor, Vec<Tensor>)>,
}

impl Replays {
    pub fn new(graph: &Graph) -> Self {
        let are_final =
            Vec::from_iter((1..=graph.layers().len()).map(|value| graph.stage(Value(value)) == Stage::Final));
        let layers = if are_final.is_sorted() { are_final.partition_point(|is_final| !is_final) } else { 0 };
        Self { layers, scripts: Scripts::default(), habit: Mutex::default() }
    }

    pub fn are_possible(&self, device: &Device) -> bool {
        self.layers > 0 && self.scripts.are_possible(device)
    }
}

impl Habit {
    /// So many wrong guesses in a row are forgiven, and each takes so many steps to forget.
    const FORGIVEN: u32 = 2;
    const FORGETTING: u32 = 8;

    fn guess(&self) -> Option<Vec<usize>> {
        self.upstream.clone().filter(|_| self.doubt <= Self::FORGIVEN * Self::FORGETTING)
    }

    fn note(&mut self, upstream: Option<Vec<usize>>) {
        let is_surprise = self.upstream.is_some() && self.upstream != upstream;
        let doubt = if is_surprise { self.doubt + Self::FORGETTING } else { self.doubt.saturating_sub(1) };
        *self = Self { upstream, doubt: doubt.min(2 * Self::FORGIVEN * Self::FORGETTING) };
    }
}

impl TrainingGraph {
    pub(super) fn replay_or_learn(
        self: &Arc<Self>,
        device: &Device,
        input: (&Sites, &Tensor),
        tensors: &mut [Tensor],
        wanted: &Wanted,
    ) -> Result<(Vec<Output>, Activations)> {
        let guess = self.replays.habit.lock().guess();
        if let Some(upstream) = guess {
            let dtypes = tensors.iter().map(Tensor::dtype).collect();
            let variant = Variant { wanted: wanted.clone(), dtypes, upstream };
            let record = |recorder: &mut Recorder| self.record(recorder, &variant);
            if let Some((mut step, ports)) = self.replays.scripts.start(device, input, &variant, &record)?
                && ports
                    .tensors
                    .iter()
                    .zip(&mut *tensors)
                    .all(|(&port, tensor)| step.lend(device, port, tensor))
            {
                let replayed = Replayed { step, ports, variant, held: Vec::new(), input: None };
                return self.replay(device, replayed, input, tensors, wanted);
            }
        }
        let example = Directly { shared: None, moves_statistics: true, is_example: true };
        self.replays.scripts.learn(device, input, |device| self.run(device, input, tensors, wanted, example))
    }

    fn record(self: &Arc<Self>, recorder: &mut Recorder, variant: &Variant) -> Result<Ports> {
        let (device, sites, wanted) = (&recorder.device.clone(), &recorder.sites.clone(), &variant.wanted);
        let no_features = Tensor::meta(self.input.dtype, &[])?;
        let mut ahead = Run::new(device, &self.graph, &[], (sites, &no_features));
        ahead.passes = 2;
        require!(ahead.reach_ahead(true)?, "the rows of a level depend on the features");
        recorder.cut();

        let (features, input) = recorder.variable(self.input.dtype, &[sites.rows(), self.input.channels])?;
        let lent = self.slots.iter().zip(&variant.dtypes).map(|(slot, &dtype)| match slot.usage {
            Usage::Updated => recorder.variable(dtype, &slot.shape),
            _ => recorder.constant(dtype, &slot.shape),
        });
        let (ports, mut tensors): (Vec<_>, Vec<_>) = lent.collect::<Result<_>>()?;
        let mut kept = Activations::new(self, (sites, &input), &tensors, wanted)?;
        let constants = self.constants(device, &tensors, 0)?;
        let results = ahead
            .with_tensors(&constants, &input)
            .sparse_stage(|run, layer| kept.take_layer(run, layer, Some(&mut tensors), wanted))?;
        let handed_over = results.iter().map(|(sites, features)| {
            Ok((recorder.sites(sites)?, recorder.output(features), kept.holds(features)))
        });
        let handed_over = handed_over.collect::<Result<_>>()?;
        recorder.cut();

        kept.pending.resize_with(kept.is_traced.len(), || None);
        kept.remaining = self.replays.layers;
        let mut upstream = Vec::new();
        for &value in &variant.upstream {
            let at = self.graph.handed_over().iter().position(|handed| handed.0 == value);
            let like = at.map_or(&input, |at| &results[at].1);
            let (port, gradient) = recorder.variable(like.dtype(), like.shape())?;
            upstream.push(port);
            kept.pending[value] = Some(gradient);
        }
        let (mut parts, mut input_gradient) = (Vec::new(), None);
        for &first in wanted.stops.iter().rev().filter(|&&first| first < self.replays.layers) {
            let found = kept.continue_backward(device, first, false)?;
            let found =
                found.iter().enumerate().filter_map(|(number, gradient)| Some((number, gradient.as_ref()?)));
            parts.push((
                first,
                found.map(|(number, gradient)| (number, recorder.small_output(gradient))).collect(),
            ));
            input_gradient = kept.input_gradient(device)?.map(|gradient| recorder.output(&gradient));
            recorder.cut();
        }
        Ok(Ports {
            features,
            tensors: ports,
            handed_over,
            is_traced: kept.is_traced,
            upstream,
            parts,
            input_gradient,
        })
    }

    fn replay(
        self: &Arc<Self>,
        device: &Device,
        mut replayed: Replayed,
        input @ (sites, features): (&Sites, &Tensor),
        tensors: &mut [Tensor],
        wanted: &Wanted,
    ) -> Result<(Vec<Output>, Activations)> {
        let Replayed { step, ports, held, .. } = &mut replayed;
        let features = step.fill(device, ports.features, features)?.first_rows(sites.rows());
        step.advance(device)?;
        let mut handed_over = Vec::new();
        for &(sites, features, is_held) in &ports.handed_over {
            let sites = step.sites(sites)?;
            let features = step.room(features)?.first_rows(sites.rows());
            held.extend(is_held.then(|| features.share()));
            handed_over.push((sites, features));
        }

        let mut kept = Activations::new(self, input, tensors, wanted)?;
        kept.records.resize_with(self.replays.layers, || None);
        (kept.is_traced, kept.is_example) = (ports.is_traced.clone(), true);
        kept.fewest_rows = step.rows().iter().copied().fold(kept.fewest_rows, usize::min);
        let constants = self.constants(device, tensors, self.replays.layers)?;
        let outputs = Run::new(device, &self.graph, &constants, (sites, &features))
            .final_stage(handed_over, |run, layer| kept.take_layer(run, layer, Some(tensors), wanted))?;

        // A running statistic is left unshared, since running the layers again does not move it.
        let keep = |(slot, tensor): (&Slot, &Tensor)| match slot.usage {
            Usage::Updated => Tensor::meta(tensor.dtype(), tensor.shape()),
            _ => Ok(tensor.share()),
        };
        let tensors = self.slots.iter().zip(&*tensors).map(keep).collect::<Result<_>>()?;
        kept.replayed = Some(Replayed { input: Some((sites.clone(), features, tensors)), ..replayed });
        kept.with_outputs(outputs)
    }
}

impl Activations {
    /// Readies the layers that a script covers for a backward pass that has come to them.
    pub(super) fn enter_replayed_layers(&mut self, device: &Device, retains: bool) -> Result<()> {
        let layers = self.graph.replays.layers;
        let upstream =
            (!retains).then(|| Vec::from_iter((0..=layers).filter(|&value| self.pending[value].is_some())));
        self.graph.replays.habit.lock().note(upstream.clone());
        let Some(mut replayed) = self.replayed.take() else { return Ok(()) };
        let Some((sites, features, mut tensors)) = replayed.input.take() else { return Ok(()) };
        let Variant { wanted, upstream: expected, .. } = replayed.variant.clone();
        if upstream.as_ref() != Some(&expected) {
            drop(replayed);
            let again = Directly { shared: None, moves_statistics: false, is_example: false };
            let (_, again) = self.graph.run(device, (&sites, &features), &mut tensors, &wanted, again)?;
            self.records.splice(..layers, again.records.into_iter().take(layers));
            return Ok(());
        }
        for (&value, &port) in expected.iter().zip(&replayed.ports.upstream) {
            replayed.step.fill(device, port, &self.pending[value].take().expect("it was listed above"))?;
        }
        replayed.held.clear();
        self.replayed = Some(replayed);
        Ok(())
    }

    /// If the next layers were replayed, takes them down to the next stop, and returns true.
    pub(super) fn replay_backward(&mut self, device: &Device, found: &mut [Option<Tensor>]) -> Result<bool> {
        let is_next = |_: &mut Replayed| self.remaining <= self.graph.replays.layers;
        let Some(mut replayed) = self.replayed.take_if(is_next) else { return Ok(false) };
        let Replayed { step, ports, .. } = &mut replayed;
        let Some((first, gradients)) = ports.parts.iter().find(|(first, _)| *first < self.remaining) else {
            return Ok(false);
        };
        step.advance(device)?;
        for &(number, port) in gradients {
            found[number] = Some(step.room(port)?.share().reshape(self.given[number].shape())?);
        }
        self.remaining = *first;
        if self.remaining > 0 {
            self.replayed = Some(replayed);
        } else if let Some(port) = ports.input_gradient {
            self.pending[0] = Some(step.room(port)?.first_rows(self.features.rows()));
        }
        Ok(true)
    }
}
