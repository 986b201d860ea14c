//! A model on a device, with weights that can change.

use std::sync::Arc;

use sparsefold::{DType, Device, Result, Sites, Tensor};
use sparsefold_core::{ops::check::check_exactly, require};

use super::{
    Activations, Wanted,
    graph::{Statistics, TrainingGraph, Usage},
};
use crate::{Model, Output, host::HostTensor};

/// A [`Model`] that is being trained on a device.
///
/// It keeps its parameters in `f32`, and computes their gradients. The loss and the optimiser are the caller's.
///
/// ```
/// use sparsefold_net::{DType, Device, Grid, Network, PostOp, Sites, Trainer};
///
/// let mut net = Network::builder(1, 1)?;
/// let y = net.submanifold("layer", net.input(), &[3], 1)?;
/// let device = Device::best()?;
/// let mut trainer = Trainer::new(&device, &net.finish(&[("y", y)])?, DType::F32)?;
///
/// let sites = Sites::new(device.upload(&[0, 4, 0, 5], &[2, 2])?, Grid::new(1, &[8])?)?;
/// let features = device.upload(&[1.0f32, -1.0], &[2, 1])?;
/// for _ in 0..50 {
///     // The loss is half the sum of the output's squares, so its gradient is the output itself.
///     let (outputs, activations) = trainer.forward(&sites, &features)?;
///     let gradients = trainer.backward(activations, &[Some(&outputs[0].features)])?;
///     for ((_, parameter), gradient) in trainer.parameters_mut().zip(&gradients.parameters) {
///         *parameter = device.apply(parameter, &[PostOp::ScaledResidual(gradient, -0.3)])?;
///     }
/// }
/// let outputs = Network::new(&device, &trainer.model()?, DType::F32)?.run(&sites, &features)?;
/// assert!(device.download::<f32>(&outputs[0].features)?.iter().all(|y| y.abs() < 1e-3));
/// # Ok::<(), sparsefold_net::Error>(())
/// ```
#[derive(Debug)]
pub struct Trainer {
    device: Device,
    graph: Arc<TrainingGraph>,
    /// The model as it was given.
    model: Model,
    tensors: Vec<Tensor>,
    /// For each of those, whether it is a parameter.
    is_learnt: Vec<bool>,
    wants_input_gradient: bool,
}

/// The gradients of a network.
#[derive(Debug)]
#[non_exhaustive]
pub struct NetworkGradients {
    /// That of its features, if the trainer was made [with it](Trainer::with_input_gradient).
    pub input: Option<Tensor>,
    /// That of each of its [parameters](Trainer::parameters), in `f32`.
    pub parameters: Vec<Tensor>,
}

impl Trainer {
    /// Copies a model's tensors to the device. Its layers compute in `dtype`, and its batch norms have a momentum of 0.1.
    pub fn new(device: &Device, model: &Model, dtype: DType) -> Result<Self> {
        let graph = fuse(model, dtype, 0.1)?;
        let tensors = model.tensors.values().map(|tensor| device.upload(&tensor.values()?, tensor.shape()));
        Ok(Self {
            device: device.clone(),
            model: model.clone(),
            tensors: tensors.collect::<Result<_>>()?,
            is_learnt: graph
                .slots
                .iter()
                .map(|slot| slot.layer.is_some() && slot.usage != Usage::Updated)
                .collect(),
            graph,
            wants_input_gradient: false,
        })
    }

    /// Sets each batch's share of the running statistics, from 0 to 1.
    pub fn with_momentum(self, momentum: f32) -> Result<Self> {
        require!((0.0..=1.0).contains(&momentum), "the momentum is {momentum}; it must lie from 0 to 1");
        Ok(Self { graph: fuse(&self.model, self.graph.input.dtype, momentum)?, ..self })
    }

    /// Has [`backward`](Self::backward) compute the gradient of the features too.
    pub fn with_input_gradient(self) -> Self {
        Self { wants_input_gradient: true, ..self }
    }

    /// The tensors that are learnt, in the order of their names. Running statistics are not among them.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        learnt(&self.is_learnt, self.model.tensors.keys().map(String::as_str).zip(&self.tensors))
    }

    /// The same, for an optimiser to replace or write. Each must keep its type and shape.
    pub fn parameters_mut(&mut self) -> impl Iterator<Item = (&str, &mut Tensor)> {
        learnt(&self.is_learnt, self.model.tensors.keys().map(String::as_str).zip(&mut self.tensors))
    }

    /// Runs the network on one sparse tensor, and returns its [outputs](Model::outputs) with what the backward pass needs.
    ///
    /// Batch norms use the batch's own statistics, and move their running ones unless they have no rows.
    pub fn forward(&mut self, sites: &Sites, features: &Tensor) -> Result<(Vec<Output>, Activations)> {
        self.check_tensors()?;
        let wanted =
            Wanted { features: self.wants_input_gradient, tensors: self.is_learnt.clone(), stops: vec![0] };
        self.graph.forward(&self.device, (sites, features), &mut self.tensors, &wanted, None)
    }

    /// The gradients of a loss, at the parameters that the forward pass read. `upstream` has the loss's gradient with
    /// respect to each output, or `None` for an output on which it does not depend.
    pub fn backward(
        &self,
        mut activations: Activations,
        upstream: &[Option<&Tensor>],
    ) -> Result<NetworkGradients> {
        require!(Arc::ptr_eq(&activations.graph, &self.graph), "the activations are another trainer's");
        let device = &self.device;
        let or_zeros = |gradient: Option<Tensor>, like: &Tensor| {
            gradient.map_or_else(|| device.zeros(like.dtype(), like.shape()), Ok)
        };
        activations.start_backward(device, upstream)?;
        let found = activations.continue_backward(device, 0, false)?.into_iter().zip(&activations.given);
        let parameters = learnt(&self.is_learnt, found).map(|(gradient, like)| or_zeros(gradient, like));
        let parameters = parameters.collect::<Result<_>>()?;
        let input = activations.input_gradient(device)?;
        let input = self.wants_input_gradient.then(|| or_zeros(input, &activations.features)).transpose()?;
        Ok(NetworkGradients { input, parameters })
    }

    /// The model with the present parameters and running statistics, to save or to run as a [`Network`](crate::Network).
    pub fn model(&self) -> Result<Model> {
        self.check_tensors()?;
        let mut model = self.model.clone();
        for (stored, tensor) in model.tensors.values_mut().zip(&self.tensors) {
            *stored = HostTensor::from_values(tensor.shape(), &self.device.download(tensor)?)?;
        }
        Ok(model)
    }

    fn check_tensors(&self) -> Result<()> {
        let mut pairs = self.graph.slots.iter().zip(&self.tensors);
        pairs.try_for_each(|(slot, tensor)| check_exactly(&slot.name, tensor, DType::F32, &slot.shape))
    }
}

fn fuse(model: &Model, dtype: DType, momentum: f32) -> Result<Arc<TrainingGraph>> {
    let tensors = model.tensors.iter().map(|(name, tensor)| (name.clone(), tensor.shape().into())).collect();
    let statistics = |_: &str| Statistics::OfBatch(Some(momentum));
    TrainingGraph::new(&model.description, &model.structure, dtype, tensors, &statistics).map(Arc::new)
}

/// Of one item for each of the model's tensors, those of its parameters.
fn learnt<T>(is_learnt: &[bool], items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    items.zip(is_learnt).filter_map(|(item, is_learnt)| is_learnt.then_some(item))
}
