//! The sites of a tensor of indices.

use pyo3::{intern, prelude::*};
use sparsefold::{DType, Grid, Layout, Selector};
use sparsefold_core::ops::{Inputs, union::Union};

use crate::{
    call::Call,
    error::{exception, size, sizes},
    memory,
    place::Place,
    queue::PerQueue,
};

/// A private copy of some indices, with the index that is built on it.
///
/// Programs change their indices in place, while tables may still be built as late as the backward pass.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Sites {
    pub(crate) place: Py<Place>,
    sites: PerQueue<sparsefold::Sites>,
    /// The tensor that programs see.
    #[pyo3(get)]
    indices: Py<PyAny>,
    stamp: Option<Stamp>,
}

/// What changes when a tensor is written to, is given other memory, or is to be sent to another device.
#[derive(PartialEq)]
struct Stamp {
    version: u64,
    /// Some of torch's devices show none.
    address: Option<u64>,
    rows: Option<usize>,
    named_device: Option<Selector>,
}

impl Stamp {
    /// A tensor that was made in inference mode counts no versions, and so has no stamp.
    fn of(tensor: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let py = tensor.py();
        if tensor.call_method0(intern!(py, "is_inference"))?.is_truthy()? {
            return Ok(None);
        }
        Ok(Some(Self {
            version: tensor.getattr(intern!(py, "_version"))?.extract()?,
            address: memory::address(tensor).ok(),
            rows: memory::shape(tensor)?.first().copied(),
            named_device: crate::policy::device(),
        }))
    }
}

fn layout(channels_first: bool) -> Layout {
    if channels_first { Layout::ChannelsFirst } else { Layout::ChannelsLast }
}

#[pymethods]
impl Sites {
    /// The sites of `indices`: `known` if that still describes them, or else new ones. A shape of zeros is a lattice's.
    #[staticmethod]
    fn of<'py>(
        indices: &Bound<'py, PyAny>,
        shape: &Bound<'py, PyAny>,
        batch: &Bound<'py, PyAny>,
        known: Option<Bound<'py, Self>>,
    ) -> PyResult<Bound<'py, Self>> {
        let py = indices.py();
        let grid = Grid::with_shape(size("batch size", batch)?, &sizes("spatial shape", shape)?)
            .map_err(exception)?;
        if let Some(known) = known
            && known.get().describes(indices, &grid)?
        {
            return Ok(known);
        }
        let what = "the tensor of indices";
        let call = Call::new(py, &Place::of(what, indices)?)?;
        let coords = call.view(what, indices)?;
        let sites = call.run(|device| sparsefold::Sites::new(device.cast(&coords, coords.dtype())?, grid))?;
        Self::wrap(&call, sites, indices.clone())
    }

    /// The cells that are active in any of the parts.
    #[pyo3(signature = (*others))]
    fn union<'py>(&self, py: Python<'py>, others: Vec<Bound<'py, Self>>) -> PyResult<Bound<'py, Self>> {
        let call = Call::new(py, &self.place)?;
        let parts = [self].into_iter().chain(others.iter().map(Bound::get));
        let parts = parts.map(|part| part.local(&call)).collect::<PyResult<Vec<_>>>()?;
        let outcome = call.run(|device| {
            device.run(&Union::default().into(), Inputs::default().on(&Vec::from_iter(&parts)))
        })?;
        Self::publish(&call, outcome.sites.expect("a union makes sites"))
    }

    #[getter]
    fn shape(&self) -> Vec<u32> {
        self.grid().shape().to_vec()
    }

    #[getter]
    fn batch(&self) -> u32 {
        self.grid().batch()
    }

    #[getter]
    fn rows(&self) -> usize {
        self.sites.original().rows()
    }

    /// A new copy of the indices as they were when these sites were made.
    fn coords<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (call, sites) = self.enter(py)?;
        call.produce(|device| device.cast(sites.coords(), DType::I32))
    }

    /// For each row of `queries`, the lowest of these rows with the same coords, or -1.
    fn locate<'py>(&self, py: Python<'py>, queries: &Self) -> PyResult<Bound<'py, PyAny>> {
        let (call, sites) = self.enter(py)?;
        let queries = queries.local(&call)?;
        call.produce(|device| device.locate(&sites, &queries))
    }

    fn densify<'py>(
        &self,
        channels_first: bool,
        features: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (call, sites) = self.enter(features.py())?;
        let features = call.view("the input", features)?;
        call.produce(|device| device.densify(layout(channels_first), &sites, &features))
    }

    fn densify_gradient<'py>(
        &self,
        channels_first: bool,
        upstream: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (call, sites) = self.enter(upstream.py())?;
        let upstream = call.view("the upstream gradient", upstream)?;
        call.produce(|device| device.densify_gradient(layout(channels_first), &sites, &upstream))
    }
}

impl Sites {
    fn wrap<'py>(
        call: &Call<'py>,
        sites: sparsefold::Sites,
        indices: Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        let (place, sites) = (call.place().clone_ref(call.py), PerQueue::new(call.queue, sites));
        Bound::new(call.py, Self { place, sites, stamp: Stamp::of(&indices)?, indices: indices.unbind() })
    }

    /// Wraps sites that an operation made, with a copy of their coords to hand out.
    pub(crate) fn publish<'py>(call: &Call<'py>, sites: sparsefold::Sites) -> PyResult<Bound<'py, Self>> {
        let indices = call.produce(|device| device.cast(sites.coords(), DType::I32))?;
        Self::wrap(call, sites, indices)
    }

    fn describes(&self, indices: &Bound<'_, PyAny>, grid: &Grid) -> PyResult<bool> {
        let comparable = indices.is(&self.indices) && grid == self.grid() && self.stamp.is_some();
        Ok(comparable && Stamp::of(indices)? == self.stamp)
    }

    /// The tensor that the tables are built on. Nothing may write to it.
    pub(crate) fn private_coords<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        memory::output(py, self.place.get(), self.sites.original().coords())
    }

    pub(crate) fn grid(&self) -> &Grid {
        self.sites.original().grid()
    }

    /// Starts a call on these sites.
    pub(crate) fn enter<'py>(&self, py: Python<'py>) -> PyResult<(Call<'py>, sparsefold::Sites)> {
        let call = Call::new(py, &self.place)?;
        let sites = self.local(&call)?;
        Ok((call, sites))
    }

    /// These sites, for the call's queue.
    pub(crate) fn local(&self, call: &Call<'_>) -> PyResult<sparsefold::Sites> {
        self.sites.get(call.queue, |original| {
            let coords = memory::output(call.py, self.place.get(), original.coords())?;
            self.place.get().record(&coords)?;
            sparsefold::Sites::new(call.view("another tensor of indices", &coords)?, *original.grid())
                .map_err(exception)
        })
    }
}
