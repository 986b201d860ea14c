//! Batch norm for training: one call forward, and one call back.

use pyo3::{exceptions::PyValueError, intern, prelude::*};
use sparsefold::{BatchNorm, Buffer, DType, NormGradients, NormState, Running, Tensor};

use crate::{call::Call, error::exception, memory, place::Place};

type Object<'py> = Bound<'py, PyAny>;

/// The running mean and variance, the count of batches if there is one, and the momentum.
#[derive(FromPyObject)]
pub(crate) struct Tracked<'py>(Object<'py>, Object<'py>, Option<Object<'py>>, f32);

/// A view through which the tensor itself changes, and so no copy.
fn view_in_place(call: &Call<'_>, what: &str, tensor: &Object<'_>) -> PyResult<Tensor> {
    let view = call.view(what, tensor)?;
    match view.buffer().owner::<Py<PyAny>>().is_some_and(|owner| owner.is(tensor)) {
        true => Ok(view),
        false => Err(PyValueError::new_err(format!("{what} is not contiguous"))),
    }
}

/// A 64-bit scalar as two words.
fn view_count(call: &Call<'_>, count: &Object<'_>) -> PyResult<Tensor> {
    let (py, place) = (call.py, call.place().get());
    let is_here = crate::place::torch_device("the count of batches", count)?.eq(&place.torch_device)?;
    let (bytes, address) =
        (count.getattr(intern!(py, "nbytes"))?.extract::<usize>()?, memory::address(count)?);
    if !is_here
        || place.is_staged()
        || bytes != 8
        || address == 0
        || !address.is_multiple_of(8)
        || !memory::shape(count)?.is_empty()
    {
        return Err(PyValueError::new_err("num_batches_tracked must be one int64 on the features' device"));
    }
    let buffer = Buffer::new(address, count.clone().unbind());
    // SAFETY: it is eight aligned bytes on this device, which the buffer keeps alive.
    unsafe { Tensor::from_buffer(buffer, place.device.selector(), DType::I32, &[2]) }.map_err(exception)
}

/// The result, and the statistics that its gradient needs.
#[pyfunction]
pub(crate) fn batch_norm<'py>(
    features: &Object<'py>,
    weight: Option<&Object<'py>>,
    bias: Option<&Object<'py>>,
    residual: Option<&Object<'py>>,
    tracked: Option<Tracked<'py>>,
    epsilon: f32,
    relu: bool,
) -> PyResult<(Object<'py>, Object<'py>)> {
    let call = Call::new(features.py(), &Place::nearest("the input", features)?)?;
    let (features, residual) =
        (call.view("the input", features)?, call.view_optional("the residual", residual)?);
    let (weight, bias) = (call.view_optional("the weight", weight)?, call.view_optional("the bias", bias)?);
    let tracked = tracked.map(|Tracked(mean, variance, count, momentum)| {
        let (mean, variance) =
            (view_in_place(&call, "running_mean", &mean)?, view_in_place(&call, "running_var", &variance)?);
        PyResult::Ok((mean, variance, count.map(|count| view_count(&call, &count)).transpose()?, momentum))
    });
    let mut tracked = tracked.transpose()?;
    let (output, state) = call.run_layer(|device| {
        let mut layer = BatchNorm::new(epsilon);
        (layer.weight, layer.bias, layer.residual, layer.relu) =
            (weight.as_ref(), bias.as_ref(), residual.as_ref(), relu);
        let running = tracked.as_mut().map(|(mean, variance, count, momentum)| {
            let mut running = Running::new(mean, variance, *momentum);
            running.batches = count.as_mut();
            running
        });
        device.batch_norm(&features, &layer, running)
    })?;
    Ok((call.output(&output)?, call.output(&state.statistics)?))
}

/// The gradients of the features, the weight, the bias and the residual. The second and third are there if
/// `parameters` is their type, and the last if `output` is given.
#[pyfunction]
pub(crate) fn batch_norm_backward<'py>(
    upstream: &Object<'py>,
    features: &Object<'py>,
    statistics: &Object<'py>,
    output: Option<&Object<'py>>,
    parameters: Option<&Object<'py>>,
    relu: bool,
) -> PyResult<Vec<Option<Object<'py>>>> {
    let call = Call::new(features.py(), &Place::nearest("the input", features)?)?;
    let (upstream, features) =
        (call.view("the upstream gradient", upstream)?, call.view("the input", features)?);
    let state = NormState {
        statistics: call.view("the statistics", statistics)?,
        parameters: parameters.map(|dtype| call.place().get().dtype("the weight", dtype)).transpose()?,
        relu,
        output: call.view_optional("the output", output)?,
    };
    let NormGradients { input, residual, affine } =
        call.run_layer(|device| device.batch_norm_gradient(&features, &state, &upstream))?;
    let [weight, bias] = affine.map_or([None, None], |pair| pair.map(Some));
    let gradients = [Some(input), weight, bias, residual].into_iter();
    gradients.map(|gradient| gradient.map(|tensor| call.output(&tensor)).transpose()).collect()
}
