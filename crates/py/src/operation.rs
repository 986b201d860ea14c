//! Any operation that makes no sites, and its gradients.

use pyo3::{exceptions::PyValueError, prelude::*};
use sparsefold::{Device, Result, Tensor};
use sparsefold_core::{
    Op,
    ops::{Backward, Definition, Inputs, Tensors},
};

use crate::{call::Call, place::Place, rulebook::Rulebook, sites::Sites};

type Objects<'py> = Vec<Option<Bound<'py, PyAny>>>;

/// What tells an operation where rows lie.
#[derive(FromPyObject)]
enum Geometry<'py> {
    Rulebook(Bound<'py, Rulebook>),
    Sites(Bound<'py, Sites>),
}

#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct Operation(Op);

#[pymethods]
impl Operation {
    /// The operation that this JSON spells.
    #[new]
    fn new(spelling: &str) -> PyResult<Self> {
        let op: Op =
            serde_json::from_str(spelling).map_err(|error| PyValueError::new_err(error.to_string()))?;
        if op.signature().sites.makes_sites() {
            return Err(PyValueError::new_err(format!("{} makes sites", op.signature().name)));
        }
        Ok(Self(op))
    }

    /// Its outputs, in the order of its definition.
    fn run<'py>(&self, tensors: Objects<'py>, geometry: Option<Geometry<'py>>) -> PyResult<Objects<'py>> {
        self.with_inputs(&tensors, geometry, &[], |device, inputs, _| {
            Ok(device.run(&self.0, inputs)?.tensors)
        })
    }

    /// The gradients of its tensors, from its outputs and the gradient of the first.
    fn gradients<'py>(
        &self,
        tensors: Objects<'py>,
        geometry: Option<Geometry<'py>>,
        mut outputs: Objects<'py>,
        upstream: Bound<'py, PyAny>,
    ) -> PyResult<Objects<'py>> {
        outputs.push(Some(upstream));
        self.with_inputs(&tensors, geometry, &outputs, |device, inputs, others| {
            let [outputs @ .., Some(upstream)] = others else { unreachable!("it was added above") };
            let wanted = &vec![true; inputs.tensors.len()];
            device.gradient(
                &self.0,
                &Backward { runner: device, inputs, outputs, new_sites: None, upstream, wanted },
            )
        })
    }
}

impl Operation {
    /// Shows `work` the operation's inputs and some other tensors, and returns its results as torch's tensors.
    fn with_inputs<'py>(
        &self,
        tensors: &[Option<Bound<'py, PyAny>>],
        geometry: Option<Geometry<'py>>,
        others: &[Option<Bound<'py, PyAny>>],
        work: impl FnOnce(&Device, Inputs<'_>, &[Option<&Tensor>]) -> Result<Tensors> + Send,
    ) -> PyResult<Objects<'py>> {
        let signature = self.0.signature();
        let Some(Some(first)) = tensors.first() else {
            return Err(PyValueError::new_err(format!(
                "{} needs {}",
                signature.name,
                signature.tensor_name(0)
            )));
        };
        let py = first.py();
        let (call, sites, rulebook) = match geometry {
            Some(Geometry::Rulebook(own)) => {
                own.get().enter(py).map(|(call, own)| (call, None, Some(own)))?
            }
            Some(Geometry::Sites(own)) => own.get().enter(py).map(|(call, own)| (call, Some(own), None))?,
            None => (Call::new(py, &Place::of(signature.tensor_name(0), first)?)?, None, None),
        };
        let named =
            tensors.iter().enumerate().map(|(number, tensor)| (signature.tensor_name(number), tensor));
        let all = named.chain(others.iter().map(|tensor| ("a result or its gradient", tensor)));
        let views = all
            .map(|(what, tensor)| call.view_optional(what, tensor.as_ref()))
            .collect::<PyResult<Vec<_>>>()?;
        let (views, sites) = (Vec::from_iter(views.iter().map(Option::as_ref)), Vec::from_iter(&sites));
        let (tensors, others) = views.split_at(tensors.len());
        let inputs = Inputs { tensors, sites: &sites, rulebook: rulebook.as_ref(), chain: &[] };
        let results = call.run(|device| work(device, inputs, others))?;
        results.iter().map(|result| result.as_ref().map(|tensor| call.output(tensor)).transpose()).collect()
    }
}
