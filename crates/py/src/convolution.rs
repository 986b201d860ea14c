//! Convolution: one call forward, and one call back.
//!
//! Under autocast the parameters keep their own type. They are cast here, where it costs a launch and neither
//! a torch operation nor a node of its graph.

use pyo3::prelude::*;
use smallvec::SmallVec;
use sparsefold::{Convolution, DType, Device, Pass, PostOp, Result, Tensor};

use crate::{call::Call, memory, place::Place, rulebook::Rulebook};

fn with_dtype(device: &Device, tensor: Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype { Ok(tensor) } else { device.cast(&tensor, dtype) }
}

/// An eval-mode batch norm's mean, variance, weight, bias and epsilon, and whether a ReLU follows it.
pub(crate) type Tail<T> = (T, T, Option<T>, Option<T>, f32, bool);

fn view(call: &Call<'_>, tail: Tail<Bound<'_, PyAny>>) -> PyResult<Tail<Tensor>> {
    let (mean, variance, weight, bias, epsilon, relu) = tail;
    let (mean, variance) =
        (call.view("the norm's mean", &mean)?, call.view("the norm's variance", &variance)?);
    let weight = call.view_optional("the norm's weight", weight.as_ref())?;
    Ok((mean, variance, weight, call.view_optional("the norm's bias", bias.as_ref())?, epsilon, relu))
}

fn chain((mean, variance, weight, bias, epsilon, relu): &Tail<Tensor>) -> SmallVec<[PostOp<'_>; 7]> {
    let negate = PostOp::Multiply(-1.0);
    let standardize = [negate, PostOp::Bias(mean), negate, PostOp::Normalize(variance, *epsilon)];
    let rest =
        [weight.as_ref().map(PostOp::Scale), bias.as_ref().map(PostOp::Bias), relu.then_some(PostOp::Relu)];
    standardize.into_iter().chain(rest.into_iter().flatten()).collect()
}

/// A layer's output, and the weight that it read. With `autocast`, the weight and bias are first cast to the
/// features' type.
#[pyfunction]
pub(crate) fn convolve<'py>(
    rulebook: &Rulebook,
    features: &Bound<'py, PyAny>,
    weight: &Bound<'py, PyAny>,
    bias: Option<&Bound<'py, PyAny>>,
    groups: usize,
    autocast: bool,
    tail: Option<Tail<Bound<'py, PyAny>>>,
) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    let (call, rulebook) = rulebook.enter(features.py())?;
    let features = call.view("the input", features)?;
    let (weight, bias) = (call.view("the weight", weight)?, call.view_optional("the bias", bias)?);
    let tail = tail.map(|tail| view(&call, tail)).transpose()?;
    let (output, weight) = call.run(|device| {
        let cast = |tensor| if autocast { with_dtype(device, tensor, features.dtype()) } else { Ok(tensor) };
        let (weight, bias) = (cast(weight)?, bias.map(cast).transpose()?);
        let chain = tail.as_ref().map(chain).unwrap_or_default();
        let layer = Convolution::new(&weight).with_groups(groups).with_post_ops(&chain);
        let layer = bias.as_ref().map_or(layer, |bias| layer.with_bias(bias));
        Ok((device.convolve(&rulebook, &features, &layer)?, weight))
    })?;
    Ok((memory::owner(call.py, &output)?, memory::owner(call.py, &weight)?))
}

/// An eval-mode batch norm and its ReLU, where no convolution takes them in.
#[pyfunction]
pub(crate) fn apply_tail<'py>(
    features: &Bound<'py, PyAny>,
    tail: Tail<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let call = Call::new(features.py(), &Place::of("the input", features)?)?;
    let (features, tail) = (call.view("the input", features)?, view(&call, tail)?);
    call.produce(|device| device.apply(&features, &chain(&tail)))
}

/// The most workspace that a layer's forward pass takes, or with `gradients` any of its three.
#[pyfunction]
pub(crate) fn workspace_size(
    rulebook: &Rulebook,
    weight: &Bound<'_, PyAny>,
    groups: usize,
    gradients: bool,
) -> PyResult<usize> {
    let (call, rulebook) = rulebook.enter(weight.py())?;
    let weight = call.view("the weight", weight)?;
    let passes = [Pass::Forward, Pass::InputGradient, Pass::WeightGradient];
    call.run(|device| {
        let layer = Convolution::new(&weight).with_groups(groups);
        let mut passes = passes.into_iter().filter(|&pass| gradients || pass == Pass::Forward);
        passes.try_fold(0, |most, pass| Ok(device.workspace_size(pass, &rulebook, &layer)?.max(most)))
    })
}

type Gradient<'py> = Option<Bound<'py, PyAny>>;

/// The gradients of the features, the weight and the bias, the last two as `dtype`.
///
/// The first is computed if `weight` is given, the second if `features` is, and the third if `bias` is set.
#[pyfunction]
pub(crate) fn convolve_backward<'py>(
    rulebook: &Rulebook,
    upstream: &Bound<'py, PyAny>,
    features: Option<&Bound<'py, PyAny>>,
    weight: Option<&Bound<'py, PyAny>>,
    bias: bool,
    groups: usize,
    dtype: &Bound<'py, PyAny>,
) -> PyResult<(Gradient<'py>, Gradient<'py>, Gradient<'py>)> {
    let (call, rulebook) = rulebook.enter(upstream.py())?;
    let dtype = call.place().get().dtype("the weight", dtype)?;
    let upstream = call.view("the upstream gradient", upstream)?;
    let (features, weight) =
        (call.view_optional("the input", features)?, call.view_optional("the weight", weight)?);
    let (of_features, of_weight, of_bias) = call.run(|device| {
        // The largest result comes last, when the workspace of the others is free again.
        let of_weight = features
            .map(|features| device.weight_gradient_as(dtype, &rulebook, &features, &upstream, groups));
        let of_bias = bias.then(|| with_dtype(device, device.bias_gradient(&upstream)?, dtype));
        let (of_weight, of_bias) = (of_weight.transpose()?, of_bias.transpose()?);
        let of_features = weight.map(|weight| {
            let weight = with_dtype(device, weight, upstream.dtype())?;
            device.input_gradient(&rulebook, &upstream, &Convolution::new(&weight).with_groups(groups))
        });
        Ok((of_features.transpose()?, of_weight, of_bias))
    })?;
    let owner = |gradient: Option<Tensor>| gradient.map(|tensor| memory::owner(call.py, &tensor)).transpose();
    Ok((owner(of_features)?, owner(of_weight)?, owner(of_bias)?))
}
