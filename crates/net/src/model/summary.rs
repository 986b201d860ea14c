//! A model's layers, as a person would list them.

use serde::Serialize;
use sparsefold_core::Axis;

use super::{
    Model,
    description::{Convolution, Geometry, Layer, Operation},
};
use crate::graph::Step;

/// One layer as it was exported, before any fusing.
#[derive(Clone, Debug, Serialize)]
pub struct LayerInfo {
    /// Its name.
    pub name: String,
    /// The file's word for its operation or, for a convolution, for its geometry.
    pub kind: String,
    /// The values that it reads: 0 is the input, and `n + 1` the result of layer `n`.
    pub inputs: Vec<usize>,
    /// The size of its window on each axis, if it has one.
    pub kernel: Option<Vec<u32>>,
    /// That window's stride.
    pub stride: Option<Vec<u32>>,
    /// The channels that it writes.
    pub channels: usize,
    /// The elements of its tensors.
    pub parameters: usize,
    /// Whether it multiplies in `i8`.
    pub int8: bool,
}

impl Model {
    /// The format version of its file.
    #[doc(hidden)]
    pub fn version(&self) -> u32 {
        self.description.version()
    }

    /// Its layers, in order.
    #[doc(hidden)]
    pub fn layers(&self) -> Vec<LayerInfo> {
        let layers = self.description.layers.iter().zip(&self.structure.shapes[1..]);
        let describe = |(layer, shape): (&Layer, &super::check::Shape)| {
            let lowered = layer.lower();
            let route = shape.route.filter(|_| lowered.geometry != Some(Geometry::Linear));
            let window = route.map(|route| self.structure.rulebooks[route.id.0].window);
            let each =
                |field: fn(&Axis) -> u32| window.map(|window| window.axes().iter().map(field).collect());
            let (kind, int8) = match &layer.operation {
                Operation::Convolution(Convolution { geometry, int8, .. }) => (variant(geometry), *int8),
                operation => (variant(operation), false),
            };
            let steps = lowered.chain.iter().filter_map(Step::constant).copied();
            let statistics = lowered.statistics.iter().flat_map(|&(names, _)| names);
            let tensors = lowered.parameters.iter().flatten().copied().chain(steps).chain(statistics);
            LayerInfo {
                name: layer.name.clone(),
                kind,
                inputs: layer.inputs.iter().map(|value| value.0).collect(),
                kernel: each(|axis| axis.kernel),
                stride: each(|axis| axis.stride),
                channels: shape.channels,
                parameters: tensors.map(|name| self.tensors[name].shape().iter().product::<usize>()).sum(),
                int8,
            }
        };
        layers.map(describe).collect()
    }
}

/// The word by which the file names an enum's variant.
fn variant(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        Ok(serde_json::Value::Object(fields)) => fields.into_iter().map(|(name, _)| name).collect(),
        _ => unreachable!("an enum is a word, or an object with one key"),
    }
}
