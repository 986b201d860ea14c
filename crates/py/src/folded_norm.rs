//! An eval-mode batch norm as a chain of element-wise operations, which a convolution can run as it stores.

use pyo3::{intern, prelude::*, types::PyDict};
use smallvec::SmallVec;
use sparsefold::{PostOp, Tensor};

use crate::{
    call::Call,
    fusion::{Torch, holds},
    place::Place,
};

/// A batch norm's own tensors, so that there is no copy to go stale.
#[pyclass(frozen, module = "sparsefold._native")]
pub(crate) struct FoldedNorm {
    pub(crate) mean: Py<PyAny>,
    pub(crate) variance: Py<PyAny>,
    pub(crate) weight: Option<Py<PyAny>>,
    pub(crate) bias: Option<Py<PyAny>>,
    epsilon: f32,
    /// Whether a ReLU follows the norm.
    relu: bool,
}

#[pymethods]
impl FoldedNorm {
    /// Folds an eval-mode norm, unless it needs gradients or the batch's own statistics.
    #[staticmethod]
    pub(crate) fn of(norm: &Bound<'_, PyAny>, relu: bool) -> PyResult<Option<Self>> {
        let py = norm.py();
        let held = |name| PyResult::Ok(norm.getattr(name)?.cast_into::<PyDict>()?);
        let (buffers, parameters) = (held(intern!(py, "_buffers"))?, held(intern!(py, "_parameters"))?);
        // A parametrisation takes its tensor out of the dictionary.
        let (Some(mean), Some(variance), Some(weight), Some(bias)) = (
            buffers.get_item(intern!(py, "running_mean"))?,
            buffers.get_item(intern!(py, "running_var"))?,
            parameters.get_item(intern!(py, "weight"))?,
            parameters.get_item(intern!(py, "bias"))?,
        ) else {
            return Ok(None);
        };
        let epsilon: f32 = norm.getattr(intern!(py, "eps"))?.extract()?;
        if mean.is_none()
            || variance.is_none()
            || epsilon <= 0.0
            || holds(py, &Torch::get(py)?.is_grad_enabled)?
        {
            return Ok(None);
        }
        let [weight, bias] = [weight, bias].map(|tensor| (!tensor.is_none()).then(|| tensor.unbind()));
        Ok(Some(Self { mean: mean.unbind(), variance: variance.unbind(), weight, bias, epsilon, relu }))
    }

    /// Runs the norm by itself, where no convolution comes before it.
    pub(crate) fn apply<'py>(&self, features: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let call = Call::new(features.py(), &Place::nearest("the input", features)?)?;
        let (features, norm) = (call.view("the input", features)?, self.view(&call)?);
        call.produce(|device| device.apply(&features, &norm.chain()))
    }
}

impl FoldedNorm {
    pub(crate) fn view(&self, call: &Call<'_>) -> PyResult<NormViews> {
        let py = call.py;
        Ok(NormViews {
            mean: call.view_weight("the norm's mean", self.mean.bind(py))?,
            variance: call.view_weight("the norm's variance", self.variance.bind(py))?,
            weight: call
                .view_optional_weight("the norm's weight", self.weight.as_ref().map(|it| it.bind(py)))?,
            bias: call.view_optional_weight("the norm's bias", self.bias.as_ref().map(|it| it.bind(py)))?,
            epsilon: self.epsilon,
            relu: self.relu,
        })
    }
}

/// A [`FoldedNorm`] as the device sees it.
pub(crate) struct NormViews {
    mean: Tensor,
    variance: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    epsilon: f32,
    relu: bool,
}

impl NormViews {
    /// A norm with a weight and a bias, all of whose tensors are this one.
    pub(crate) fn like(vector: &Tensor, relu: bool) -> Self {
        let [mean, variance, weight, bias] = [(); 4].map(|()| vector.share());
        Self { mean, variance, weight: Some(weight), bias: Some(bias), epsilon: 1.0, relu }
    }

    pub(crate) fn chain(&self) -> SmallVec<[PostOp<'_>; 7]> {
        let Self { mean, variance, weight, bias, epsilon, relu } = self;
        let negate = PostOp::Multiply(-1.0);
        let standardize = [negate, PostOp::Bias(mean), negate, PostOp::Normalize(variance, *epsilon)];
        let rest = [
            weight.as_ref().map(PostOp::Scale),
            bias.as_ref().map(PostOp::Bias),
            relu.then_some(PostOp::Relu),
        ];
        standardize.into_iter().chain(rest.into_iter().flatten()).collect()
    }
}
