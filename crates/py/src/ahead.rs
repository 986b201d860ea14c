//! Compiles the kernels of a model's eager layers side by side, from descriptions of those layers.

use pyo3::{prelude::*, types::PyString};
use sparsefold::{
    BatchNorm, DType, Device, Grid, Result, Role, Rulebook, Sites, Tensor, WeightLayout, Window,
};
use sparsefold_core::invalid;

use crate::{
    convolution::{Product, layout_named},
    folded_norm::NormViews,
    place::Place,
    rulebook::{self, Geometry},
};

/// A `Step` of `sparsefold._torch.ahead`, which describes its fields.
#[derive(FromPyObject)]
pub(crate) struct Described<'py> {
    layer: Layer<'py>,
    reads: Option<usize>,
    dtypes: [Bound<'py, PyAny>; 3],
    folds: Option<bool>,
}

/// A `Layer` of that module.
#[derive(FromPyObject)]
struct Layer<'py> {
    kind: String,
    window: Geometry<'py>,
    channels: [usize; 2],
    groups: usize,
    layout: Bound<'py, PyString>,
    has_bias: bool,
}

struct Step {
    kind: String,
    window: Window,
    channels: [usize; 2],
    groups: usize,
    layout: WeightLayout,
    has_bias: bool,
    reads: Option<usize>,
    /// Those of the features, of the weight, and of the norm that follows.
    dtypes: [DType; 3],
    folds: Option<bool>,
}

/// Compiles what these steps will need, if the first reads the input of this rulebook.
///
/// With `gradients` they are in training. With `norms`, sparsefold computes the batch norms that are not folded.
#[pyfunction]
pub(crate) fn compile_ahead(
    py: Python<'_>,
    first: &rulebook::Rulebook,
    steps: Vec<Described<'_>>,
    gradients: bool,
    norms: bool,
) -> PyResult<()> {
    let (call, first) = first.enter(py)?;
    let place = call.place().get();
    // A layer with a bad window or type says so when it is called.
    let steps = Vec::from_iter(steps.into_iter().map(|step| Step::new(place, step).ok()));
    let norms = norms && !place.is_staged();
    call.run(|device| {
        device.compile_ahead(first.input(), &|device, input| {
            let mut rulebooks = Vec::new();
            for step in &steps {
                // The order is only a guess, so a step may not fit the sites that it gets. The later ones still may.
                let rulebook = step.as_ref().and_then(|step| step.rulebook(device, input, &rulebooks).ok());
                if let Some((step, rulebook)) = step.as_ref().zip(rulebook.as_ref()) {
                    _ = step.run(device, rulebook, gradients.then_some(!rulebooks.is_empty()), norms);
                }
                rulebooks.push(rulebook);
            }
            Ok(())
        });
        Ok(())
    })
}

fn blank(device: &Device, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    device.context().allocate(Role::Output, dtype, shape)
}

impl Step {
    fn new(place: &Place, described: Described<'_>) -> PyResult<Self> {
        let Described { layer, reads, dtypes, folds } = described;
        let Layer { kind, window, channels, groups, layout, has_bias } = layer;
        let [features, weight, norm] = dtypes.map(|dtype| place.dtype("a layer", &dtype));
        let (window, layout) = (rulebook::window(&window)?, layout_named(&layout)?);
        Ok(Self {
            kind,
            window,
            channels,
            groups,
            layout,
            has_bias,
            reads,
            dtypes: [features?, weight?, norm?],
            folds,
        })
    }

    fn rulebook(&self, device: &Device, input: &Sites, earlier: &[Option<Rulebook>]) -> Result<Rulebook> {
        let read = self.reads.and_then(|step| earlier.get(step)?.as_ref());
        let (mut sites, axes) = (read.map_or(input, Rulebook::output).clone(), self.window.axes().len());
        if sites.grid().axes() != axes {
            // As in a detector's head, which sees the scan from above.
            let grid = Grid::new(sites.grid().batch(), &vec![1 << (24 / axes); axes])?;
            sites = Sites::new(blank(device, DType::I32, &[sites.rows(), 1 + axes])?, grid)?;
        }
        match self.kind.as_str() {
            "submanifold" => Rulebook::submanifold(&sites, &self.window),
            "strided" => device.strided(&sites, &self.window),
            "transposed" => device.transposed(&sites, &self.window),
            _ => read.map(Rulebook::inverse).ok_or_else(|| invalid!("there is no layer to invert")),
        }
    }

    /// Makes the calls that the layer and its norm make. In `training`, the flag asks for the input's gradient.
    fn run(&self, device: &Device, rulebook: &Rulebook, training: Option<bool>, norms: bool) -> Result<()> {
        let &Self {
            channels: [inputs, outputs], groups, layout, dtypes: [dtype, of_weight, of_norm], ..
        } = self;
        let (product, offsets, group) =
            (Product { rulebook, groups, layout }, rulebook.offsets(), inputs / groups.max(1));
        let shape = match layout {
            WeightLayout::OutputsFirst => [outputs, offsets, group],
            _ => [offsets, group, outputs],
        };
        let features = blank(device, dtype, &[rulebook.input().rows(), inputs])?;
        let (weight, vector) = (blank(device, of_weight, &shape)?, blank(device, of_norm, &[outputs])?);
        let bias = self.has_bias.then(|| blank(device, of_weight, &[outputs])).transpose()?;
        let folded = self.folds.map(|relu| NormViews::like(&vector, relu));
        let (output, weight) = product.forward(device, &features, weight, bias, true, folded.as_ref())?;

        let Some(wants_input) = training else {
            let is_apart = norms && folded.is_none();
            return if is_apart {
                device.apply(&output, &NormViews::like(&vector, false).chain()).map(drop)
            } else {
                Ok(())
            };
        };
        product.backward(
            device,
            &output,
            Some(features),
            wants_input.then_some(weight),
            self.has_bias,
            of_weight,
        )?;
        if norms {
            // One program has a norm's forward and backward kernels.
            let mut norm = BatchNorm::new(1.0);
            (norm.weight, norm.bias) = (Some(&vector), Some(&vector));
            device.batch_norm(&output, &norm, None)?;
        }
        Ok(())
    }
}
