//! The rulebooks of layers.

use pyo3::prelude::*;
use sparsefold::Window;

use crate::{
    call::Call,
    error::{exception, sizes},
    queue::PerQueue,
    sites::Sites,
};

#[derive(Clone, Copy)]
enum Kind {
    Submanifold,
    Strided,
    Transposed,
}

impl Kind {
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
            Self::Strided => sparsefold::Rulebook::strided_onto(&input, &output.local(call)?, window),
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
    rulebook: PerQueue<sparsefold::Rulebook>,
}

/// A kernel size, stride, padding and dilation, each a list.
type Geometry<'py> = [Bound<'py, PyAny>; 4];

fn window([kernel, stride, padding, dilation]: &Geometry<'_>) -> PyResult<Window> {
    let (kernel, stride) = (sizes("kernel size", kernel)?, sizes("stride", stride)?);
    let (padding, dilation) = (sizes("padding", padding)?, sizes("dilation", dilation)?);
    Window::new(&kernel)
        .and_then(|window| window.with_stride(&stride)?.with_padding(&padding)?.with_dilation(&dilation))
        .map_err(exception)
}

#[pymethods]
impl Rulebook {
    #[staticmethod]
    fn submanifold(sites: &Bound<'_, Sites>, geometry: Geometry<'_>) -> PyResult<Self> {
        Self::between(Kind::Submanifold, sites, sites, window(&geometry)?)
    }

    /// Finds the output sites of a strided layer, and waits for their number.
    #[staticmethod]
    fn strided(input: &Bound<'_, Sites>, geometry: Geometry<'_>) -> PyResult<Self> {
        let ((call, sites), window) = (input.get().enter(input.py())?, window(&geometry)?);
        Self::publish(
            &call,
            Kind::Strided,
            input,
            window,
            call.run(|device| device.strided(&sites, &window))?,
        )
    }

    /// Finds the output sites of a transposed layer within a grid of `shape`, and waits for their number.
    #[staticmethod]
    fn transposed(
        input: &Bound<'_, Sites>,
        geometry: Geometry<'_>,
        shape: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let ((call, sites), window) = (input.get().enter(input.py())?, window(&geometry)?);
        let shape = sizes("output's spatial shape", shape)?;
        let rulebook = call.run(|device| device.transposed_within(&sites, &window, &shape))?;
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

    /// The rulebook of the inverse layer.
    fn inverse(&self, py: Python<'_>) -> PyResult<Self> {
        let (call, rulebook) = self.enter(py)?;
        Ok(Self {
            input: self.output.clone_ref(py),
            output: self.input.clone_ref(py),
            inverted: !self.inverted,
            rulebook: PerQueue::new(call.queue, rulebook.inverse()),
            ..*self
        })
    }

    /// For each offset and output row, the input row that it reads, or -1.
    fn table<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (call, rulebook) = self.enter(py)?;
        call.produce(|device| device.table(&rulebook))
    }
}

impl Rulebook {
    fn between(
        kind: Kind,
        input: &Bound<'_, Sites>,
        output: &Bound<'_, Sites>,
        window: Window,
    ) -> PyResult<Self> {
        let call = Call::new(input.py(), &input.get().place)?;
        let rulebook = PerQueue::new(call.queue, kind.join(&call, input.get(), output.get(), &window)?);
        let (input, output) = (input.clone().unbind(), output.clone().unbind());
        Ok(Self { input, output, kind, window, inverted: false, rulebook })
    }

    /// Wraps a rulebook whose output sites are new.
    fn publish(
        call: &Call<'_>,
        kind: Kind,
        input: &Bound<'_, Sites>,
        window: Window,
        rulebook: sparsefold::Rulebook,
    ) -> PyResult<Self> {
        let (input, output) =
            (input.clone().unbind(), Sites::publish(call, rulebook.output().clone())?.unbind());
        Ok(Self {
            input,
            output,
            kind,
            window,
            inverted: false,
            rulebook: PerQueue::new(call.queue, rulebook),
        })
    }

    /// Starts a call, and returns this rulebook for its queue.
    pub(crate) fn enter<'py>(&self, py: Python<'py>) -> PyResult<(Call<'py>, sparsefold::Rulebook)> {
        let (input, output) = (self.input.get(), self.output.get());
        let call = Call::new(py, &input.place)?;
        let rulebook = self.rulebook.get(call.queue, |_| {
            if self.inverted {
                Ok(self.kind.join(&call, output, input, &self.window)?.inverse())
            } else {
                self.kind.join(&call, input, output, &self.window)
            }
        })?;
        Ok((call, rulebook))
    }
}
