//! Convolution: one call forward, and one call back.
//!
//! Under autocast the parameters keep their own type. The weight is cast here, where it costs a launch and neither
//! a torch operation nor a node of its graph. A bias in `f32` is added to the sums as it is.

use pyo3::{exceptions::PyValueError, prelude::*, types::PyString};
use sparsefold::{Convolution, DType, Device, Pass, Result, Tensor, WeightLayout};
use sparsefold_core::ops::{
    Inputs, Runner, Tensors,
    convolution::{Convolve, ConvolveWeightGradient},
    global_pool::SumRows,
};

use crate::{
    folded_norm::{FoldedNorm, NormViews},
    rulebook::Rulebook,
};

fn with_dtype(device: &Device, tensor: Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype { Ok(tensor) } else { device.cast(&tensor, dtype) }
}

/// A layer's product, on the device's side.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub(crate) rulebook: &'a sparsefold::Rulebook,
    pub(crate) groups: usize,
    pub(crate) layout: WeightLayout,
}

impl Product<'_> {
    /// The work of [`convolve`].
    pub(crate) fn forward(
        self,
        device: &Device,
        features: &Tensor,
        weight: Tensor,
        bias: Option<Tensor>,
        autocast: bool,
        norm: Option<&NormViews>,
    ) -> Result<(Tensor, Tensor)> {
        let Self { rulebook, groups, layout } = self;
        let cast = |tensor| if autocast { with_dtype(device, tensor, features.dtype()) } else { Ok(tensor) };
        let weight = cast(weight)?;
        let bias =
            bias.map(|bias| if bias.dtype() == DType::F32 { Ok(bias) } else { cast(bias) }).transpose()?;
        let chain = norm.map(NormViews::chain).unwrap_or_default();
        let layer = Convolution::new(&weight).with_groups(groups).with_layout(layout).with_post_ops(&chain);
        let layer = bias.as_ref().map_or(layer, |bias| layer.with_bias(bias));
        Ok((device.convolve(rulebook, features, &layer)?, weight))
    }

    /// The work of [`convolve_backward`].
    pub(crate) fn backward(
        self,
        device: &Device,
        upstream: &Tensor,
        features: Option<Tensor>,
        weight: Option<Tensor>,
        bias: bool,
        dtype: DType,
    ) -> Result<[Option<Tensor>; 3]> {
        let Self { rulebook, groups, layout } = self;
        // The largest result comes last, when the workspace of the others is free again.
        let of_weight = features.map(|features| {
            let op = ConvolveWeightGradient { layer: Convolve { groups, layout }, dtype }.into();
            device
                .outputs(op, Inputs::new(&[Some(&features), Some(upstream)]).through(rulebook))
                .map(Tensors::into_result)
        });
        let of_bias = bias.then(|| {
            device.outputs(SumRows { dtype }.into(), Inputs::new(&[Some(upstream)])).map(Tensors::into_result)
        });
        let (of_weight, of_bias) = (of_weight.transpose()?, of_bias.transpose()?);
        let of_features = weight.map(|weight| {
            let weight = with_dtype(device, weight, upstream.dtype())?;
            device.input_gradient(
                rulebook,
                upstream,
                &Convolution::new(&weight).with_groups(groups).with_layout(layout),
            )
        });
        Ok([of_features.transpose()?, of_weight, of_bias])
    }
}

/// A rulebook, the groups, and the name of the weight's layout.
type Layer<'py> = (Bound<'py, Rulebook>, usize, Bound<'py, PyString>);

pub(crate) fn layout_named(name: &Bound<'_, PyString>) -> PyResult<WeightLayout> {
    match &*name.to_cow()? {
        "outputs_first" => Ok(WeightLayout::OutputsFirst),
        "offsets_first" => Ok(WeightLayout::OffsetsFirst),
        "column_major_offsets_first" => Ok(WeightLayout::ColumnMajorOffsetsFirst),
        other => Err(PyValueError::new_err(format!("there is no weight layout named {other:?}"))),
    }
}

/// A layer's output, and the weight that it read. With `autocast`, the parameters may have another type than the
/// features.
#[pyfunction]
pub(crate) fn convolve<'py>(
    layer: Layer<'py>,
    features: &Bound<'py, PyAny>,
    weight: &Bound<'py, PyAny>,
    bias: Option<&Bound<'py, PyAny>>,
    autocast: bool,
    norm: Option<&FoldedNorm>,
) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    let ((call, rulebook), groups, layout) =
        (layer.0.get().enter(features.py())?, layer.1, layout_named(&layer.2)?);
    let features = call.view("the input", features)?;
    let (given, weight) = (weight, call.view_weight("the weight", weight)?);
    let bias = call.view_optional_weight("the bias", bias)?;
    let norm = norm.map(|norm| norm.view(&call)).transpose()?;
    let product = Product { rulebook: &rulebook, groups, layout };
    let (output, weight) =
        call.run_layer(|device| product.forward(device, &features, weight, bias, autocast, norm.as_ref()))?;
    // A staged weight is on the device already, and casting it again costs less than two crossings.
    let weight = if call.place().get().is_staged() { given.clone() } else { call.output(&weight)? };
    Ok((call.output(&output)?, weight))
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
    layer: Layer<'py>,
    upstream: &Bound<'py, PyAny>,
    features: Option<&Bound<'py, PyAny>>,
    weight: Option<&Bound<'py, PyAny>>,
    bias: bool,
    dtype: &Bound<'py, PyAny>,
) -> PyResult<(Gradient<'py>, Gradient<'py>, Gradient<'py>)> {
    let ((call, rulebook), groups, layout) =
        (layer.0.get().enter(upstream.py())?, layer.1, layout_named(&layer.2)?);
    let dtype = call.place().get().dtype("the weight", dtype)?;
    let upstream = call.view("the upstream gradient", upstream)?;
    let (features, weight) =
        (call.view_optional("the input", features)?, call.view_optional_weight("the weight", weight)?);
    let product = Product { rulebook: &rulebook, groups, layout };
    let [of_features, of_weight, of_bias] =
        call.run_layer(|device| product.backward(device, &upstream, features, weight, bias, dtype))?;
    let owner = |gradient: Option<Tensor>| gradient.map(|tensor| call.output(&tensor)).transpose();
    Ok((owner(of_features)?, owner(of_weight)?, owner(of_bias)?))
}
