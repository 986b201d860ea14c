//! Runs the plain batch norms that a sparse block calls itself as native operations.
//!
//! torch calls a module's `_compiled_call_impl` in place of its `forward` and hooks, and leaves it out of copies and
//! pickles. A block puts a stand-in there for each of its norms when its own call starts, and takes it away at the
//! end. So between calls a model is exactly as its author made it, and no class of torch's is ever changed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyString, PyTuple},
};
use smallvec::SmallVec;

use crate::{
    folded_norm::FoldedNorm,
    fusion::{Torch, attributes, is_native, is_plain, may_fuse},
};

type Object<'py> = Bound<'py, PyAny>;

fn slot(py: Python<'_>) -> &Bound<'_, PyString> {
    intern!(py, "_compiled_call_impl")
}

/// Calls a module as torch does when that slot is empty.
fn call_plainly<'py>(
    module: &Object<'py>,
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
) -> PyResult<Object<'py>> {
    module.call_method(intern!(module.py(), "_call_impl"), args, kwargs)
}

fn is_plain_norm(module: &Object<'_>) -> PyResult<bool> {
    Ok(module.is_exact_instance(Torch::get(module.py())?.norm.bind(module.py())) && is_plain(module)?)
}

/// The call of one norm.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct StandIn {
    norm: Py<PyAny>,
    on_cpu: bool,
    /// The running blocks that want it. Threads may share a model, and its bits must not depend on which finishes
    /// first. No Python runs between a change of this count and that of the slot, so the interpreter orders them.
    users: AtomicUsize,
}

#[pymethods]
impl StandIn {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let norm = self.norm.bind(args.py());
        if args.len() == 1
            && kwargs.is_none_or(|kwargs| kwargs.is_empty())
            && is_plain_norm(norm)?
            && let Some(output) = normalize(norm, &args.get_item(0)?, self.on_cpu)?
        {
            return Ok(output);
        }
        call_plainly(norm, args, kwargs)
    }
}

/// What torch's `BatchNorm1d.forward` gives for a norm, unless that could differ, or something could tell who gave it.
#[pyfunction]
pub(crate) fn normalize<'py>(
    norm: &Object<'py>,
    features: &Object<'py>,
    on_cpu: bool,
) -> PyResult<Option<Object<'py>>> {
    let py = norm.py();
    let is_fit = is_native(features)?
        && (on_cpu || features.getattr(intern!(py, "is_cuda"))?.is_truthy()?)
        && features.call_method0(intern!(py, "is_contiguous"))?.is_truthy()?;
    if !(is_fit && may_fuse(py)?) {
        return Ok(None);
    }
    match run_natively(norm, features) {
        // Nothing has changed yet, and programs expect torch's own error.
        Err(error) if error.is_instance_of::<PyTypeError>(py) || error.is_instance_of::<PyValueError>(py) => {
            Ok(None)
        }
        result => result,
    }
}

fn run_natively<'py>(norm: &Object<'py>, features: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    static TRAIN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = norm.py();
    if norm.getattr(intern!(py, "training"))?.is_truthy()? {
        return Ok(TRAIN
            .import(py, "sparsefold._torch.adoption", "train")?
            .call1((norm, features))?
            .extract()?);
    }
    let Some(folded) = FoldedNorm::of(norm, false)? else { return Ok(None) };
    let FoldedNorm { mean, variance, weight, bias, .. } = &folded;
    if Torch::get(py)?.has_torch_function.bind(py).call1(((mean, variance, weight, bias),))?.is_truthy()? {
        return Ok(None);
    }
    folded.apply(features).map(Some)
}

/// A running block's claim on a stand-in, and the attributes of its norm.
struct Claim<'py>(Bound<'py, StandIn>, Bound<'py, PyDict>);

impl<'py> Claim<'py> {
    /// There is none on a norm that has a compiled call of its own.
    fn new(norm: Object<'py>, on_cpu: bool) -> PyResult<Option<Self>> {
        let (py, attributes) = (norm.py(), attributes(&norm)?);
        let fresh = Bound::new(py, StandIn { norm: norm.unbind(), on_cpu, users: AtomicUsize::new(0) })?;
        let stand_in = match attributes.get_item(slot(py))? {
            Some(present) => present.cast_into().ok(),
            None => attributes.set_item(slot(py), &fresh).map(|()| Some(fresh))?,
        };
        Ok(stand_in.map(|stand_in| {
            stand_in.get().users.fetch_add(1, Relaxed);
            Self(stand_in, attributes)
        }))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let (Self(stand_in, attributes), slot) = (&*self, slot(self.0.py()));
        let is_there = || matches!(attributes.get_item(slot), Ok(Some(present)) if present.is(stand_in));
        if stand_in.get().users.fetch_sub(1, Relaxed) == 1 && is_there() {
            // The key was just found, so this cannot fail.
            let _ = attributes.del_item(slot);
        }
    }
}

/// Calls a block, with stand-ins for those of its children that are plain norms.
#[pyfunction]
pub(crate) fn call_adopting<'py>(
    block: &Object<'py>,
    args: &Bound<'py, PyTuple>,
    kwargs: &Bound<'py, PyDict>,
    on_cpu: bool,
) -> PyResult<Object<'py>> {
    let (py, mut claims) = (block.py(), SmallVec::<[_; 4]>::new());
    if let Ok(children) = block.getattr(intern!(py, "_modules"))?.cast::<PyDict>()
        && may_fuse(py)?
    {
        for child in children.values() {
            if is_plain_norm(&child)? {
                claims.extend(Claim::new(child, on_cpu)?);
            }
        }
    }
    call_plainly(block, args, Some(kwargs))
}
