//! When a module's work may be done without calling it.
//!
//! These checks run at every layer, where in Python they would take as long as its launch.

use pyo3::{intern, prelude::*, sync::PyOnceLock, types::PyDict};

/// The parts of torch that the checks read. `sparsefold._torch.fusion` picks and describes them.
#[derive(FromPyObject)]
pub(crate) struct Torch {
    pub(crate) tensor: Py<PyAny>,
    pub(crate) norm: Py<PyAny>,
    floats: Vec<Py<PyAny>>,
    transforms: Vec<Py<PyAny>>,
    global_hooks: Vec<Py<PyAny>>,
    forward_ad: Py<PyAny>,
    functional: Py<PyAny>,
    namespaces: [Py<PyAny>; 2],
    constants: Py<PyAny>,
    pub(crate) is_grad_enabled: Py<PyAny>,
    tracing_state: Py<PyAny>,
    dispatch_modes: Py<PyAny>,
    pub(crate) has_torch_function: Py<PyAny>,
}

impl Torch {
    pub(crate) fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || py.import("sparsefold._torch.fusion")?.getattr("TORCH")?.extract())
    }
}

/// Whether a function of no arguments says yes.
pub(crate) fn holds(py: Python<'_>, question: &Py<PyAny>) -> PyResult<bool> {
    question.bind(py).call0()?.is_truthy()
}

fn any<T>(items: impl IntoIterator<Item = T>, test: impl Fn(T) -> PyResult<bool>) -> PyResult<bool> {
    items.into_iter().map(test).find(|found| !matches!(found, Ok(false))).unwrap_or(Ok(false))
}

pub(crate) fn attributes<'py>(module: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
    Ok(module.getattr(intern!(module.py(), "__dict__"))?.cast_into()?)
}

/// Whether a transform, a mode or a tracer needs to see torch's own operations.
#[pyfunction]
pub(crate) fn is_transformed(py: Python<'_>) -> PyResult<bool> {
    let torch = Torch::get(py)?;
    let level: i64 = torch.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?.extract()?;
    Ok(level >= 0 || any(&torch.transforms, |question| holds(py, question))?)
}

/// Whether nothing needs to see every module on its own, and torch's batch norm has not been patched.
#[pyfunction]
pub(crate) fn may_fuse(py: Python<'_>) -> PyResult<bool> {
    let torch = Torch::get(py)?;
    let functions = [(&torch.norm, intern!(py, "forward")), (&torch.functional, intern!(py, "batch_norm"))];
    // By its globals, a patch is known even if it is older than this module.
    let is_patched = any(functions.into_iter().zip(&torch.namespaces), |((owner, name), namespace)| {
        let globals = owner.bind(py).getattr(name)?.getattr_opt(intern!(py, "__globals__"))?;
        Ok(!globals.is_some_and(|globals| globals.is(namespace)))
    })?;
    Ok(torch.constants.bind(py).getattr(intern!(py, "FUSE_BATCH_NORM"))?.is_truthy()?
        && !(is_patched
            || is_transformed(py)?
            || holds(py, &torch.dispatch_modes)?
            || any(&torch.global_hooks, |hooks| hooks.is_truthy(py))?))
}

/// Whether calling the module runs its class's `forward` and nothing else.
#[pyfunction]
pub(crate) fn is_plain(module: &Bound<'_, PyAny>) -> PyResult<bool> {
    let (py, attributes) = (module.py(), attributes(module)?);
    let hooks = [
        intern!(py, "_forward_hooks"),
        intern!(py, "_forward_pre_hooks"),
        intern!(py, "_backward_hooks"),
        intern!(py, "_backward_pre_hooks"),
    ];
    let is_hooked = any(hooks, |name| attributes.as_any().get_item(name)?.is_truthy())?;
    Ok(!is_hooked && !attributes.contains(intern!(py, "forward"))?)
}

/// Whether features that no convolution has just made are fit for a native call.
#[pyfunction]
pub(crate) fn is_native(features: &Bound<'_, PyAny>) -> PyResult<bool> {
    let (py, torch) = (features.py(), Torch::get(features.py())?);
    if !features.is_exact_instance(torch.tensor.bind(py)) {
        return Ok(false);
    }
    let dtype = features.getattr(intern!(py, "dtype"))?;
    Ok(torch.floats.iter().any(|float| dtype.is(float))
        && features.getattr(intern!(py, "ndim"))?.extract::<usize>()? == 2
        && any([intern!(py, "is_cuda"), intern!(py, "is_cpu")], |name| features.getattr(name)?.is_truthy())?
        && !holds(py, &torch.tracing_state)?)
}
