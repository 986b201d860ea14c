//! Whole networks.

use std::{collections::BTreeMap, path::PathBuf};

use parking_lot::Mutex;
use pyo3::{
    exceptions::{PyOSError, PyValueError},
    prelude::*,
    types::{PyBytes, PyList},
};
use sparsefold::{Device, Grid, Result, Sites, Stream, Tensor};
use sparsefold_net::{HostTensor, Output};

use crate::{
    call::Call,
    error::{exception, sizes},
    place::Place,
    rulebook::Rulebook,
};

/// A tensor's type, shape and elements.
type Stored<'py> = (String, Vec<usize>, Bound<'py, PyBytes>);

/// An input's features, indices and grid.
type Input<'py> = [Bound<'py, PyAny>; 3];

/// The fields of an `Int8Layer`.
type Finding = (String, bool, f64, f64, f64);

/// An output's features, indices and spatial shape.
pub(crate) type Returned<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>, Vec<u32>);

#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Model(sparsefold_net::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(graph: &str, tensors: BTreeMap<String, Stored<'_>>) -> PyResult<Self> {
        let tensors = tensors.into_iter().map(|(name, (dtype, shape, bytes))| {
            Ok((name, HostTensor::new(dtype.parse()?, &shape, bytes.as_bytes().into())?))
        });
        let tensors = tensors.collect::<Result<_>>().map_err(exception)?;
        sparsefold_net::Model::from_parts(graph, tensors).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        py.detach(|| sparsefold_net::Model::load(path)).map(Self).map_err(exception)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).map_err(|error| PyOSError::new_err(error.to_string()))
    }

    /// The calibrated model, each convolution's findings, the share of the FLOPs in int8, and those as text.
    fn quantize(
        &self,
        scans: Vec<Input<'_>>,
        keep: Vec<String>,
        example: &Bound<'_, PyAny>,
    ) -> PyResult<(Self, Vec<Finding>, f64, String)> {
        let call = Call::new(example.py(), &Place::of("the input", example)?)?;
        let scans = scans.iter().map(|scan| view(&call, scan.each_ref()));
        let (scans, keep) =
            (scans.collect::<PyResult<Vec<_>>>()?, Vec::from_iter(keep.iter().map(String::as_str)));
        let (model, report) = call.run(|device| self.0.quantize(device, &scans, &keep))?;
        let (share, text) = (report.share(), report.to_string());
        let layers = report
            .layers
            .into_iter()
            .map(|layer| (layer.name, layer.int8, layer.flops, layer.input_error, layer.error));
        Ok((Self(model), layers.collect(), share, text))
    }

    #[getter]
    fn outputs(&self) -> Vec<&str> {
        self.0.outputs().iter().map(|output| &*output.name).collect()
    }
}

/// A network for the tensors of one torch device. It runs there, or elsewhere on staged copies.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Network {
    network: sparsefold_net::Network,
    place: Py<Place>,
    /// Those on which torch knows the weights to be in use.
    streams: Mutex<Vec<Stream>>,
}

#[pymethods]
impl Network {
    /// Opens a device, and returns its full name.
    #[staticmethod]
    fn open(py: Python<'_>, name: &str) -> PyResult<String> {
        Ok(py.detach(|| Device::named(name)).map_err(exception)?.selector().to_string())
    }

    /// The model, for inputs that lie where `example` does.
    #[new]
    #[pyo3(signature = (model, example, device=None, row_bound=None))]
    fn new(
        model: &Model,
        example: &Bound<'_, PyAny>,
        device: Option<&str>,
        row_bound: Option<usize>,
    ) -> PyResult<Self> {
        let named = device.map(str::parse).transpose().map_err(exception)?;
        let place = Place::on(named.or_else(crate::policy::device), "the input", example)?;
        let call = Call::new(example.py(), &place)?;
        let network = call.run(|device| sparsefold_net::Network::new(device, &model.0, model.0.dtype()))?;
        let network = match row_bound {
            Some(rows) => network.with_row_bound(rows),
            None => network,
        };
        Ok(Self { network, place, streams: Mutex::new(vec![call.queue.stream]) })
    }

    /// The outputs, and the fewest rows of any level. `grid` is the batch size and then the spatial shape.
    ///
    /// There is no result unless `is_current()` is true, which is called while the device works. `shared` has the
    /// sites of the indices, and a list of rulebooks that this run uses and adds to.
    #[pyo3(signature = (features, indices, grid, shared=None, is_current=None))]
    fn run<'py>(
        &self,
        features: &Bound<'py, PyAny>,
        indices: &Bound<'py, PyAny>,
        grid: &Bound<'py, PyAny>,
        shared: Option<Shared<'py>>,
        is_current: Option<Py<PyAny>>,
    ) -> PyResult<Option<(Vec<Returned<'py>>, usize)>> {
        let py = features.py();
        let call = Call::new(py, &self.place)?;
        self.lend_weights(&call)?;
        let (sites, features) = view(&call, [features, indices, grid])?;
        let (sites, mut rulebooks) = Shared::open(shared.as_ref(), &call, sites)?;
        let given = rulebooks.as_ref().map_or(0, Vec::len);

        let mut verdict = Ok(true);
        let (outputs, fewest_rows) = call.run(|device| {
            let mut check = || {
                if let Some(is_current) = &is_current {
                    verdict = Python::attach(|py| is_current.bind(py).call0()?.is_truthy());
                }
            };
            self.network.run_segment(device.context(), &sites, &features, rulebooks.as_mut(), &mut check)
        })?;
        if !verdict? {
            return Ok(None);
        }

        Shared::extend(shared.as_ref(), &call, rulebooks, given)?;
        Ok(Some((returned(&call, &outputs)?, fewest_rows)))
    }

    /// Whether products of `f32` may be rounded to TF32 at present.
    fn allows_tf32(&self, py: Python<'_>) -> PyResult<bool> {
        Call::new(py, &self.place)?.run(|device| Ok(device.context().policy().tf32))
    }
}

impl Network {
    /// Keeps torch from reusing the weights' memory, once they are freed, before the call's stream has done with them.
    fn lend_weights(&self, call: &Call<'_>) -> PyResult<()> {
        if self.streams.lock().contains(&call.queue.stream) {
            return Ok(());
        }
        for weight in self.network.weights().filter_map(|weight| weight.buffer().owner::<Py<PyAny>>()) {
            self.place.get().record(weight.bind(call.py))?;
        }
        self.streams.lock().push(call.queue.stream);
        Ok(())
    }
}

pub(crate) fn view(
    call: &Call<'_>,
    [features, indices, grid]: [&Bound<'_, PyAny>; 3],
) -> PyResult<(Sites, Tensor)> {
    let extents = sizes("grid", grid)?;
    let (&batch, shape) = extents.split_first().ok_or_else(|| PyValueError::new_err("the grid is empty"))?;
    let grid = Grid::with_shape(batch, shape).map_err(exception)?;
    let sites = Sites::new(call.view("the tensor of indices", indices)?, grid).map_err(exception)?;
    Ok((sites, call.view("the input", features)?))
}

pub(crate) fn returned<'py>(call: &Call<'py>, outputs: &[Output]) -> PyResult<Vec<Returned<'py>>> {
    let returned = |Output { sites, features, .. }: &Output| {
        Ok((call.output(features)?, call.output(sites.coords())?, sites.grid().shape().to_vec()))
    };
    outputs.iter().map(returned).collect()
}

/// The sites of a segment's indices, and the rulebooks that it shares with the rest of its model.
#[derive(FromPyObject)]
pub(crate) struct Shared<'py>(Bound<'py, crate::sites::Sites>, Bound<'py, PyList>);

type Rulebooks = Option<Vec<sparsefold::Rulebook>>;

impl Shared<'_> {
    /// The sites that a run is to read, which are its `own` if it shares nothing, and the rulebooks that may serve it.
    pub(crate) fn open(shared: Option<&Self>, call: &Call<'_>, own: Sites) -> PyResult<(Sites, Rulebooks)> {
        let Some(Self(known, list)) = shared else { return Ok((own, None)) };
        let all = list.extract::<Vec<Bound<'_, Rulebook>>>()?;
        let fit = all.iter().map(Bound::get).filter(|rulebook| rulebook.may_serve_a_network());
        let rulebooks = fit.map(|rulebook| rulebook.local(call)).collect::<PyResult<_>>()?;
        Ok((known.get().local(call)?, Some(rulebooks)))
    }

    /// Shares the rulebooks that a run has added to the `given` ones.
    pub(crate) fn extend(
        shared: Option<&Self>,
        call: &Call<'_>,
        rulebooks: Rulebooks,
        given: usize,
    ) -> PyResult<()> {
        let Some((Self(known, list), rulebooks)) = shared.zip(rulebooks) else { return Ok(()) };
        rulebooks.into_iter().skip(given).try_for_each(|built| Rulebook::file(call, built, known, list))
    }
}
