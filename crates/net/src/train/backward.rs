//! The backward pass. It takes the layers in reverse, and each operation's definition gives its gradients.
//!
//! Sums are taken in the order of the layers, so the same input gives the same bits.

use sparsefold::{DType, Device, PostOp, Result, Sites, Tensor};
use sparsefold_core::{
    Op, invalid,
    ops::{
        Backward, Inputs, Runner, Tensors, apply::ApplyGradient, check::check_floats,
        convolution::ConvolveWeightGradient, global_pool::SumRows,
    },
    require,
};

use super::{
    forward::{Activations, Record, Source, as_type, steps_and_gate},
    graph::{Usage, only_add},
};
use crate::graph::{Layer, Step, Value};

impl Activations {
    /// Starts a backward pass from the gradient of each output that has one.
    #[doc(hidden)]
    pub fn start_backward(&mut self, device: &Device, upstream: &[Option<&Tensor>]) -> Result<()> {
        let (graph, count) = (self.graph.clone(), upstream.len());
        let needed = self.outputs.len();
        require!(
            count == needed,
            "there are {count} upstream gradients; give one or None for each of the {needed} outputs"
        );
        (self.pending, self.remaining) = (self.is_traced.iter().map(|_| None).collect(), self.records.len());
        for (number, (&value, gradient)) in graph.graph.outputs().iter().zip(upstream).enumerate() {
            let Some(gradient) = gradient else { continue };
            check_floats("the upstream gradient", gradient, self.outputs[number].shape())?;
            self.accumulate(device, value, gradient.share())?;
        }
        Ok(())
    }

    /// Continues it down to the layer numbered `first`, and returns the wanted gradients of those layers' tensors, in
    /// their own types and shapes. Unless it `retains` them for another pass, it frees each layer's activations.
    #[doc(hidden)]
    pub fn continue_backward(
        &mut self,
        device: &Device,
        first: usize,
        retains: bool,
    ) -> Result<Vec<Option<Tensor>>> {
        let graph = self.graph.clone();
        let mut found = Vec::from_iter(self.given.iter().map(|_| None));
        while self.remaining > first {
            if self.is_example && self.remaining == graph.replays.layers {
                self.enter_replayed_layers(device, retains)?;
            }
            if self.replay_backward(device, &mut found)? {
                require!(self.remaining >= first, "the forward pass was not told of a stop at layer {first}");
                continue;
            }
            let number = self.remaining - 1;
            let layer = &graph.graph.layers()[number];
            let mut gradients = Vec::new();
            if let Some(upstream) = self.pending[number + 1].take() {
                let record = self.records[number].as_ref();
                let record =
                    record.ok_or_else(|| invalid!("an earlier backward pass has freed the activations"))?;
                let weight =
                    layer.convolution().map_or(layer.dtype, |(weight, _)| self.given[weight.0].dtype());
                let addend = layer.convolution().and_then(|_| self.pending[layer.inputs[0].0].take());
                gradients = record.gradients(
                    &LayerRunner { device, weight, addend, taped_sites: record.taped_sites.as_ref() },
                    self,
                    layer,
                    upstream,
                )?;
            }
            self.records[number].take_if(|_| !retains);
            for (source, gradient) in gradients {
                match source {
                    Source::Value(value) => self.accumulate(device, value, gradient)?,
                    Source::Constant(constant) => {
                        let given = &self.given[constant.0];
                        found[constant.0] =
                            Some(as_type(device, gradient, given.dtype())?.reshape(given.shape())?);
                    }
                }
            }
            self.remaining = number;
        }
        Ok(found)
    }

    /// Once it has taken every layer, the gradient of the features, if that is wanted and any output depends on them.
    #[doc(hidden)]
    pub fn input_gradient(&mut self, device: &Device) -> Result<Option<Tensor>> {
        let gradient = self.pending.first_mut().filter(|_| self.remaining == 0).and_then(Option::take);
        gradient.map(|gradient| as_type(device, gradient, self.features.dtype())).transpose()
    }

    fn accumulate(&mut self, device: &Device, value: Value, gradient: Tensor) -> Result<()> {
        if self.is_traced[value.0] {
            let gradient = as_type(device, gradient, self.graph.dtype_of(value))?;
            self.pending[value.0] = Some(match self.pending[value.0].take() {
                Some(earlier) => device.add(&earlier, &gradient)?,
                None => gradient,
            });
        }
        Ok(())
    }
}

/// Tells the operations of a layer's gradients what their definitions cannot know, so that each result is rounded once.
struct LayerRunner<'a> {
    device: &'a Device,
    /// The type that the weight had before it was cast.
    weight: DType,
    /// What the input's later readers have contributed to its gradient.
    addend: Option<Tensor>,
    /// In a recording, the sites that say which rows of the layer's result are in use.
    taped_sites: Option<&'a Sites>,
}

impl Runner for LayerRunner<'_> {
    fn outputs(&self, op: Op, inputs: Inputs<'_>) -> Result<Tensors> {
        match op {
            Op::ConvolveWeightGradient(gradient) => {
                self.device.outputs(ConvolveWeightGradient { dtype: self.weight, ..gradient }.into(), inputs)
            }
            Op::ConvolveInputGradient(_) => self
                .device
                .outputs(op, inputs.with(&[inputs.optional(0), inputs.optional(1), self.addend.as_ref()])),
            Op::SumRows(_) => self.device.outputs(op, inputs.on(self.taped_sites.as_slice())),
            _ => self.device.outputs(op, inputs),
        }
    }

    fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.device.zeros(dtype, shape)
    }
}

impl Record {
    /// The wanted gradients of what the layer read, from that of its result.
    fn gradients(
        &self,
        runner: &LayerRunner<'_>,
        kept: &Activations,
        layer: &Layer,
        mut upstream: Tensor,
    ) -> Result<Vec<(Source, Tensor)>> {
        let (device, (steps, is_gated)) = (runner.device, steps_and_gate(layer));
        let outputs = Vec::from_iter(self.outputs.iter().map(Option::as_ref));
        if is_gated {
            let (op, operands) = (ApplyGradient { dtype: layer.dtype }, [outputs[0], Some(&upstream)]);
            upstream = device.outputs(op.into(), Inputs::new(&operands).then(&[PostOp::Relu]))?.into_result();
        }

        // A batch norm's residual is one of its operands.
        let operands = self.tensors.len() - steps.len() - usize::from(is_gated);
        let (tensors, sites) =
            (Vec::from_iter(self.tensors.iter().map(Option::as_ref)), Vec::from_iter(&self.sites));
        let only_adds = only_add(steps);
        let chain = steps.iter().zip(&tensors[operands..]).filter(|_| !only_adds).map(|(step, tensor)| {
            let tensor = || tensor.expect("the step read it");
            step.bind(|_| tensor(), |_| tensor())
        });
        let (chain, wanted) =
            (Vec::from_iter(chain), Vec::from_iter(self.sources[..operands].iter().map(Option::is_some)));
        let backward = Backward {
            runner,
            inputs: Inputs {
                tensors: &tensors[..operands],
                sites: &sites,
                rulebook: self.rulebook.as_ref(),
                chain: &chain,
            },
            outputs: &outputs,
            new_sites: self.new_sites.as_ref(),
            upstream: &upstream,
            wanted: &wanted,
        };

        let mut found = Vec::new();
        for (number, (step, source)) in steps.iter().zip(&self.sources[operands..]).enumerate() {
            let Some(source) = *source else { continue };
            let gradient = match *step {
                Step::Bias(bias) if kept.graph.slots[bias.0].usage == Usage::Cancelled => {
                    Some(device.zeros(kept.given[bias.0].dtype(), &[layer.channels])?)
                }
                Step::Bias(bias) if only_adds => {
                    let sum = SumRows { dtype: kept.given[bias.0].dtype() };
                    Some(backward.run(sum, Inputs::new(&[Some(&upstream)]))?)
                }
                Step::Residual(_, 1.0) if only_adds => Some(upstream.share()),
                Step::Residual(_, factor) if only_adds => {
                    Some(device.apply(&upstream, &[PostOp::Multiply(factor)])?)
                }
                _ => backward.step_gradient(layer.op, number)?,
            };
            found.extend(gradient.map(|gradient| (source, gradient)));
        }
        let mut of_operands = match layer.op {
            _ if !wanted.contains(&true) => Tensors::default(),
            Op::Apply(_) if only_adds => upstream.share().into(),
            op => device.gradient(&op, &backward)?,
        };
        let pairs = self.sources[..operands].iter().zip(of_operands.drain(..));
        found.extend(pairs.filter_map(|(source, gradient)| source.zip(gradient)));
        Ok(found)
    }
}
