//! Whole networks in training: one call forward, and one call back for each part.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use pyo3::{exceptions::PyRuntimeError, prelude::*};
use sparsefold::Tensor;
use sparsefold_net::{Statistics, Wanted};

use crate::{
    call::Call,
    error::exception,
    network::{Returned, Shared, returned, view},
    place::{Place, refuse_staged},
};

type Object<'py> = Bound<'py, PyAny>;

/// A model's layers, which read the tensors that each call is given.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct TrainingGraph(Arc<sparsefold_net::TrainingGraph>);

#[pymethods]
impl TrainingGraph {
    /// `tensors` has the name and the shape of each. `momenta` has the name of the mean of each batch norm that uses the
    /// batch's statistics, with its momentum if it moves running ones.
    #[new]
    fn new(
        graph: &str,
        tensors: Vec<(String, Vec<usize>)>,
        momenta: HashMap<String, Option<f32>>,
    ) -> PyResult<Self> {
        let statistics =
            |mean: &str| momenta.get(mean).copied().map_or(Statistics::Fixed, Statistics::OfBatch);
        let graph = sparsefold_net::TrainingGraph::from_parts(graph, tensors, &statistics);
        Ok(Self(Arc::new(graph.map_err(exception)?)))
    }

    /// For each tensor, the number of the layer that reads it.
    #[getter]
    fn readers(&self) -> Vec<Option<usize>> {
        self.0.readers()
    }

    /// The outputs, and what their gradients need. The input is the features, the indices and the grid.
    ///
    /// `wanted` says whether the features' gradient is wanted, and each tensor's, and lists the layers at which the
    /// backward pass will stop. Nothing may write to the indices
    /// afterwards, nor to those of the outputs. Running statistics must be contiguous.
    fn forward<'py>(
        &self,
        input: [Object<'py>; 3],
        tensors: Vec<Object<'py>>,
        wanted: (bool, Vec<bool>, Vec<usize>),
        shared: Option<Shared<'py>>,
    ) -> PyResult<(Vec<Returned<'py>>, Activations)> {
        let py = input[0].py();
        let place = Place::of("the input", &input[0])?;
        // Running statistics would move in a staged copy, and not in the model.
        refuse_staged(place.get())?;
        let call = Call::new(py, &place)?;
        let (sites, features) = view(&call, input.each_ref())?;
        let tensors = tensors.iter().map(|tensor| call.view("a tensor of the model", tensor));
        let mut tensors = tensors.collect::<PyResult<Vec<_>>>()?;
        let (sites, mut rulebooks) = Shared::open(shared.as_ref(), &call, sites)?;
        let given = rulebooks.as_ref().map_or(0, Vec::len);
        let wanted = Wanted { features: wanted.0, tensors: wanted.1, stops: wanted.2 };
        let (outputs, activations) = call.run(|device| {
            self.0.forward(device, (&sites, &features), &mut tensors, &wanted, rulebooks.as_mut())
        })?;
        Shared::extend(shared.as_ref(), &call, rulebooks, given)?;

        let all = [&features].into_iter().chain(outputs.iter().map(|output| &output.features));
        let activations = Activations {
            place,
            fewest_rows: activations.fewest_rows(),
            is_replayed: activations.is_replayed(),
            holds: all.map(|tensor| activations.holds(tensor)).collect(),
            activations: Mutex::new(activations),
        };
        Ok((returned(&call, &outputs)?, activations))
    }
}

/// What a forward pass keeps. torch runs its backward pass on the same stream, so its rulebooks need no twins.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Activations {
    place: Py<Place>,
    activations: Mutex<sparsefold_net::Activations>,
    /// The fewest rows of any set of sites.
    #[pyo3(get)]
    fewest_rows: usize,
    /// Whether the forward pass was a replay.
    #[pyo3(get)]
    is_replayed: bool,
    /// Whether the backward pass reads the features, and each output.
    #[pyo3(get)]
    holds: Vec<bool>,
}

#[pymethods]
impl Activations {
    /// Takes the backward pass down to the layer numbered `first`, and starts it afresh if given the outputs' gradients.
    ///
    /// It returns the gradient of the features once it has reached them, and those of the tensors that are `listed`.
    /// Unless it `retains` the activations, it frees them as it goes.
    fn backward<'py>(
        &self,
        py: Python<'py>,
        upstream: Option<Vec<Option<Object<'py>>>>,
        first: usize,
        listed: Vec<usize>,
        retains: bool,
    ) -> PyResult<Vec<Option<Object<'py>>>> {
        let call = Call::new(py, &self.place)?;
        let views =
            upstream.iter().flatten().map(|each| call.view_optional("the upstream gradient", each.as_ref()));
        let (views, starts) = (views.collect::<PyResult<Vec<_>>>()?, upstream.is_some());
        // Waiting for the lock would keep the interpreter from the thread that has it.
        let busy =
            || PyRuntimeError::new_err("another thread is taking a backward pass through the same call");
        let activations = &mut *self.activations.try_lock().ok_or_else(busy)?;
        let (of_tensors, of_features) = call.run(|device| {
            if starts {
                activations.start_backward(device, &Vec::from_iter(views.iter().map(Option::as_ref)))?;
            }
            Ok((activations.continue_backward(device, first, retains)?, activations.input_gradient(device)?))
        })?;
        let listed = listed.iter().map(|&number| of_tensors.get(number).and_then(Option::as_ref));
        let owner = |gradient: Option<&Tensor>| gradient.map(|tensor| call.output(tensor)).transpose();
        [of_features.as_ref()].into_iter().chain(listed).map(owner).collect()
    }
}
