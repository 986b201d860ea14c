//! Whole networks.

use std::{collections::BTreeMap, path::PathBuf};

use pyo3::{
    exceptions::{PyOSError, PyValueError},
    prelude::*,
    types::PyBytes,
};
use sparsefold::{Device, Element, Grid, Result, Selector, Sites, Tensor, bf16, f16};
use sparsefold_core::Format;
use sparsefold_net::{HostTensor, Output};

use crate::{
    call::Call,
    error::{exception, size, sizes},
    memory,
    place::Place,
};

/// A tensor's type, shape and elements.
type Stored<'py> = (String, Vec<usize>, Bound<'py, PyBytes>);

/// An input's features, indices, spatial shape and batch size.
type Input<'py> = [Bound<'py, PyAny>; 4];

/// The fields of an `Int8Layer`.
type Finding = (String, bool, f64, f64, f64);

/// An output's features, indices and spatial shape.
type Returned<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>, Vec<u32>);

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

/// A network for the tensors of one torch device. It runs there, or elsewhere on copies of CPU tensors.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Network {
    network: sparsefold_net::Network,
    place: Py<Place>,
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
    fn new(
        model: &Model,
        example: &Bound<'_, PyAny>,
        device: Option<&str>,
        row_bound: Option<usize>,
    ) -> PyResult<Self> {
        let place = Place::of("the input", example)?;
        let call = Call::new(example.py(), &place)?;
        let here = place.get().device.selector();
        let there = device.map_or(Ok(here), str::parse).map_err(exception)?;
        if there != here && here != Selector::CPU {
            let message = format!("the tensors are on {here}; to run on {there}, move them to the CPU");
            return Err(PyValueError::new_err(message));
        }
        let network = call.run(|device| {
            let device = if there == here { device.clone() } else { Device::open(there)? };
            sparsefold_net::Network::new(&device, &model.0, model.0.dtype())
        })?;
        let network = match row_bound {
            Some(rows) => network.with_row_bound(rows),
            None => network,
        };
        Ok(Self { network, place })
    }

    /// The outputs, or `None` unless `is_current()` is true. That is called while the device works.
    fn run<'py>(
        &self,
        features: &Bound<'py, PyAny>,
        indices: &Bound<'py, PyAny>,
        shape: &Bound<'py, PyAny>,
        batch: &Bound<'py, PyAny>,
        is_current: Py<PyAny>,
    ) -> PyResult<Option<Vec<Returned<'py>>>> {
        let py = features.py();
        let call = Call::new(py, &self.place)?;
        let (sites, features) = view(&call, [features, indices, shape, batch])?;
        let mut verdict = Ok(false);
        let outputs = call.run(|device| {
            let mut check = || verdict = Python::attach(|py| is_current.bind(py).call0()?.is_truthy());
            let there = self.device_for(device);
            if there.selector() == device.selector() {
                return self.network.run_beside(device.context(), &sites, &features, &mut check);
            }
            let (sites, features) = transfer(device, &there, &sites, &features)?;
            let outputs = self.network.run_beside(there.context(), &sites, &features, &mut check)?;
            let back = outputs.into_iter().map(|mut output| {
                (output.sites, output.features) = transfer(&there, device, &output.sites, &output.features)?;
                Ok(output)
            });
            back.collect()
        })?;
        let returned = |Output { sites, features, .. }: &Output| {
            let shape = sites.grid().shape().to_vec();
            Ok((memory::owner(py, features)?, memory::owner(py, sites.coords())?, shape))
        };
        verdict?.then(|| outputs.iter().map(returned).collect()).transpose()
    }
}

impl Network {
    /// The device that runs the network, with the policy of the call that `device` serves.
    fn device_for(&self, device: &Device) -> Device {
        if self.network.device().selector() == device.selector() {
            return device.clone();
        }
        self.network.device().with_policy(|policy| policy.clone_from(device.context().policy()))
    }
}

fn view(
    call: &Call<'_>,
    [features, indices, shape, batch]: [&Bound<'_, PyAny>; 4],
) -> PyResult<(Sites, Tensor)> {
    let grid = Grid::new(size("batch size", batch)?, &sizes("spatial shape", shape)?).map_err(exception)?;
    let sites = Sites::new(call.view("the tensor of indices", indices)?, grid).map_err(exception)?;
    Ok((sites, call.view("the input", features)?))
}

/// Copies a sparse tensor to another device.
fn transfer(from: &Device, to: &Device, sites: &Sites, features: &Tensor) -> Result<(Sites, Tensor)> {
    fn copy<T: Element>(from: &Device, to: &Device, tensor: &Tensor) -> Result<Tensor> {
        to.upload(&from.download::<T>(tensor)?, tensor.shape())
    }
    let features = match features.dtype().format() {
        Format::F32 => copy::<f32>(from, to, features),
        Format::F16 => copy::<f16>(from, to, features),
        Format::BF16 => copy::<bf16>(from, to, features),
        Format::I32 => copy::<i32>(from, to, features),
        Format::I8 => copy::<i8>(from, to, features),
    };
    Ok((Sites::new(copy::<i32>(from, to, sites.coords())?, *sites.grid())?, features?))
}
