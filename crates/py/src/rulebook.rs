//! The rulebooks of layers.

use std::{iter, sync::Arc};

use pyo3::{exceptions::PyValueError, intern, prelude::*, sync::PyOnceLock, types::PyList};
use sparsefold::{Selector, Window};
use sparsefold_core::{Axis, Rule, ops::reach::Reach};

use crate::{
    call::Call,
    error::{exception, sizes},
    queue::PerQueue,
    scratch::Scratch,
    sites::Sites,
};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Submanifold,
    Strided,
    Trimmed,
    Transposed,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Submanifold => "submanifold",
            Self::Strided => "strided",
            Self::Trimmed => "trimmed",
            Self::Transposed => "transposed",
        }
    }

    fn join(
        self,
        call: &Call<'_>,
        input: &Sites,
        output: &Sites,
        window: &Window,
    ) -> PyResult<sparsefold::Rulebook> {
        let input = input.local(call)?;
        match self {
            Self::Submanifold => sparsefold::Rulebook::submanifold(&input, window),
            Self::Strided | Self::Trimmed => {
                sparsefold::Rulebook::strided_onto(&input, &output.local(call)?, window)
            }
            Self::Transposed => sparsefold::Rulebook::transposed_onto(&input, &output.local(call)?, window),
        }
        .map_err(exception)
    }
}

/// The pairs of rows that a layer joins, and the way back.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Rulebook {
    #[pyo3(get)]
    input: Py<Sites>,
    #[pyo3(get)]
    output: Py<Sites>,
    kind: Kind,
    window: Window,
    inverted: bool,
    /// Whether its output is all that its window reaches, and was not given.
    is_reached: bool,
    rulebook: PerQueue<sparsefold::Rulebook>,
    /// It keeps this alive for the other layers of its pass.
    _scratch: Option<Arc<Scratch>>,
}

/// A kernel size, stride, padding and dilation, each a list. A fifth may have the taps of listed offsets.
pub(crate) type Geometry<'py> = Vec<Bound<'py, PyAny>>;

pub(crate) fn window(geometry: &Geometry<'_>) -> PyResult<Window> {
    let [kernel, stride, padding, dilation, rest @ ..] = &geometry[..] else {
        return Err(PyValueError::new_err(
            "a window needs a kernel size, a stride, a padding and a dilation",
        ));
    };
    let (kernel, stride) = (sizes("kernel size", kernel)?, sizes("stride", stride)?);
    let (padding, dilation) = (sizes("padding", padding)?, sizes("dilation", dilation)?);
    let taps: Vec<i32> = rest.first().map(|taps| taps.extract()).transpose()?.unwrap_or_default();
    let offsets = Vec::from_iter(taps.chunks(kernel.len().max(1)));
    if offsets.is_empty() { Window::new(&kernel) } else { Window::listed(&offsets) }
        .and_then(|window| window.with_stride(&stride)?.with_padding(&padding)?.with_dilation(&dilation))
        .map_err(exception)
}

#[pymethods]
impl Rulebook {
    #[staticmethod]
    fn submanifold(sites: &Bound<'_, Sites>, geometry: Geometry<'_>) -> PyResult<Self> {
        Self::between(Kind::Submanifold, sites, sites, window(&geometry)?)
    }

    /// Finds the cells that a strided layer reaches, perhaps trimmed, and waits for their number.
    #[staticmethod]
    #[pyo3(signature = (input, geometry, is_trimmed=false))]
    fn strided(input: &Bound<'_, Sites>, geometry: Geometry<'_>, is_trimmed: bool) -> PyResult<Self> {
        let ((call, sites), window) = (input.get().enter(input.py())?, window(&geometry)?);
        let rulebook =
            call.run_layer(|device| device.reach(&sites, Reach { is_trimmed, ..Reach::strided(window) }))?;
        Self::publish(&call, if is_trimmed { Kind::Trimmed } else { Kind::Strided }, input, window, rulebook)
    }

    /// Finds the output sites of a transposed layer, in a grid of `shape` unless they are on a lattice, and waits for
    /// their number.
    #[staticmethod]
    fn transposed(
        input: &Bound<'_, Sites>,
        geometry: Geometry<'_>,
        shape: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let ((call, sites), window) = (input.get().enter(input.py())?, window(&geometry)?);
        let shape = sizes("output's spatial shape", shape)?;
        let rulebook = call.run_layer(|device| {
            if sites.grid().is_lattice() {
                device.transposed(&sites, &window)
            } else {
                device.transposed_within(&sites, &window, &shape)
            }
        })?;
        Self::publish(&call, Kind::Transposed, input, window, rulebook)
    }

    /// The rulebook of a strided or transposed layer whose output sites are known.
    #[staticmethod]
    fn onto(
        input: &Bound<'_, Sites>,
        output: &Bound<'_, Sites>,
        geometry: Geometry<'_>,
        transposed: bool,
    ) -> PyResult<Self> {
        let kind = if transposed { Kind::Transposed } else { Kind::Strided };
        Self::between(kind, input, output, window(&geometry)?)
    }

    /// The dimensions that its offsets have in a weight.
    #[getter]
    fn kernel(&self) -> Vec<usize> {
        self.window.kernel().collect()
    }

    /// Whether its device compiles kernels.
    #[getter]
    fn has_kernels(&self) -> bool {
        self.rulebook.original().input().device() != Selector::CPU
    }

    /// The rulebook of the inverse layer.
    fn inverse(&self, py: Python<'_>) -> PyResult<Self> {
        let (call, rulebook) = self.enter(py)?;
        Ok(Self {
            input: self.output.clone_ref(py),
            output: self.input.clone_ref(py),
            inverted: !self.inverted,
            rulebook: PerQueue::new(call.queue, rulebook.inverse()),
            _scratch: call.scratch(),
            ..*self
        })
    }

    /// Whether this is the rulebook of such a layer on these sites, whose output has the spatial shape `shape`.
    /// That output is the given one, or else all that the layer reaches.
    fn matches(
        &self,
        input: &Bound<'_, Sites>,
        output: Option<&Bound<'_, Sites>>,
        geometry: Geometry<'_>,
        kind: &str,
        shape: Vec<u32>,
    ) -> PyResult<bool> {
        let joins_them =
            input.is(&self.input) && output.map_or(self.is_reached, |output| output.is(&self.output));
        if !(joins_them && kind == self.kind.name() && self.output.get().grid().shape() == shape) {
            return Ok(false);
        }
        let (ours, theirs) = (self.window, window(&geometry)?);
        // A submanifold layer ignores the stride and the padding.
        let taps = |axis: &Axis| (axis.kernel, axis.dilation);
        Ok(match self.kind {
            Kind::Submanifold => ours.axes().iter().map(taps).eq(theirs.axes().iter().map(taps)),
            Kind::Strided | Kind::Trimmed | Kind::Transposed => ours == theirs,
        })
    }

    /// The coords by which a traced graph names the input's sites, with this rulebook in their cache.
    ///
    /// Dynamo reads a native object's attributes as inputs of its graph, but cannot call its methods.
    #[getter]
    fn source<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::coords(this, &this.get().input)
    }

    /// Likewise for the output's sites.
    #[getter]
    fn target<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::coords(this, &this.get().output)
    }

    /// For each offset and output row, the input row that it reads, or -1.
    fn table<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (call, rulebook) = self.enter(py)?;
        call.produce(|device| device.table(&rulebook))
    }
}

impl Rulebook {
    fn coords<'py>(this: &Bound<'py, Self>, sites: &Py<Sites>) -> PyResult<Bound<'py, PyAny>> {
        static ATTACH: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = this.py();
        let coords = sites.get().private_coords(py)?.call_method0(intern!(py, "detach"))?;
        ATTACH.import(py, "sparsefold._torch.operators", "attach")?.call1((coords, sites, [this]))
    }

    fn between(
        kind: Kind,
        input: &Bound<'_, Sites>,
        output: &Bound<'_, Sites>,
        window: Window,
    ) -> PyResult<Self> {
        let call = Call::new(input.py(), &input.get().place)?;
        let rulebook = kind.join(&call, input.get(), output.get(), &window)?;
        Ok(Self::wrap(&call, kind, input, output, window, rulebook))
    }

    fn wrap(
        call: &Call<'_>,
        kind: Kind,
        input: &Bound<'_, Sites>,
        output: &Bound<'_, Sites>,
        window: Window,
        rulebook: sparsefold::Rulebook,
    ) -> Self {
        let (input, output) = (input.clone().unbind(), output.clone().unbind());
        Self {
            input,
            output,
            kind,
            window,
            inverted: false,
            is_reached: false,
            rulebook: PerQueue::new(call.queue, rulebook),
            _scratch: call.scratch(),
        }
    }

    /// Wraps a rulebook whose output sites are new.
    fn publish(
        call: &Call<'_>,
        kind: Kind,
        input: &Bound<'_, Sites>,
        window: Window,
        rulebook: sparsefold::Rulebook,
    ) -> PyResult<Self> {
        let output = Sites::publish(call, rulebook.output().clone())?;
        Ok(Self { is_reached: true, ..Self::wrap(call, kind, input, &output, window, rulebook) })
    }

    /// Whether a network may take it for that of any layer with its input and its window.
    pub(crate) fn may_serve_a_network(&self) -> bool {
        !self.inverted && (self.kind == Kind::Submanifold || (self.is_reached && self.kind != Kind::Trimmed))
    }

    /// Adds a rulebook that a network has built to a list, if it reads the `first` sites or others that the list has.
    pub(crate) fn file(
        call: &Call<'_>,
        built: sparsefold::Rulebook,
        first: &Bound<'_, Sites>,
        list: &Bound<'_, PyList>,
    ) -> PyResult<()> {
        let (py, map) = (call.py, built.forward());
        let outputs = list.iter().map(|known| Ok(known.cast::<Self>()?.get().output.bind(py).clone()));
        for input in iter::once(PyResult::Ok(first.clone())).chain(outputs) {
            let input = input?;
            if input.get().local(call)?.is(built.input()) {
                return list.append(match (map.centre, map.rule) {
                    (Some(_), _) => Self::wrap(call, Kind::Submanifold, &input, &input, map.window, built),
                    (None, Rule::Strided) => Self::publish(call, Kind::Strided, &input, map.window, built)?,
                    (None, Rule::Transposed) => {
                        Self::publish(call, Kind::Transposed, &input, map.window, built)?
                    }
                });
            }
        }
        Ok(())
    }

    /// Starts a call, and returns this rulebook for its queue.
    pub(crate) fn enter<'py>(&self, py: Python<'py>) -> PyResult<(Call<'py>, sparsefold::Rulebook)> {
        let call = Call::new(py, &self.input.get().place)?;
        let rulebook = self.local(&call)?;
        Ok((call, rulebook))
    }

    /// This rulebook, for the call's queue.
    pub(crate) fn local(&self, call: &Call<'_>) -> PyResult<sparsefold::Rulebook> {
        let (input, output) = (self.input.get(), self.output.get());
        self.rulebook.get(call.queue, |_| {
            if self.inverted {
                Ok(self.kind.join(call, output, input, &self.window)?.inverse())
            } else {
                self.kind.join(call, input, output, &self.window)
            }
        })
    }
}
