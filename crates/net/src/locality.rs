//! How far a model looks, which decides whether a scan can be labelled in tiles.
//!
//! A tile whose margin is as wide as the reach gives its own rows the values that one pass over everything would.

use std::{collections::HashMap, fmt};

use sparsefold::Window;
use sparsefold_core::{Axis, Rule};

use crate::{
    Model, OutputKind,
    graph::Level,
    model::description::{Geometry, Layer, Operation},
};

/// What tiling needs to know of a model whose first output has a row for each voxel. Axes are the grid's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Locality {
    /// On each axis, a row of that output depends on no voxel that is more cells away than this.
    pub reach: Vec<u64>,
    /// Moving all voxels by a multiple of this moves the output with them.
    pub stride: Vec<u64>,
    /// The most channels that any layer has at the input's sites.
    pub width: usize,
}

/// Why a model cannot be run in tiles.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotLocal {
    /// Its file says that it needs its sensor's frame.
    SensorFrame,
    /// Its first output has other sites than its input.
    OtherSites,
    /// The layer with this name joins all of a sample's rows, or fills the whole grid.
    Unbounded(String),
    /// The layer with this name makes features of the coords, which count from the corner of the model's own range.
    ReadsCoords(String),
    /// The layer with this name lies on a lattice, lists its offsets or writes given sites.
    UnknownReach(String),
    /// Its voxels do not have the axes x, y and z.
    OtherAxes,
}

impl fmt::Display for NotLocal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SensorFrame => write!(f, "the model needs its sensor's frame"),
            Self::OtherSites => write!(f, "the network's first output does not have a row for each voxel"),
            Self::Unbounded(layer) => {
                write!(f, "the network has no finite reach: its layer {layer} sees all of it")
            }
            Self::ReadsCoords(layer) => {
                write!(f, "the network's layer {layer} reads the coords of its own grid")
            }
            Self::UnknownReach(layer) => write!(f, "the reach of the network's layer {layer} is not known"),
            Self::OtherAxes => write!(f, "the model's voxels do not have three axes"),
        }
    }
}

/// On one axis, a value's row at `position` depends on the input's cells from `position * step + low` up to
/// `position * step + high`. That goes for whether there is such a row, too.
#[derive(Clone, Copy)]
struct Span {
    step: f64,
    low: f64,
    high: f64,
    /// The product of the strides on the way to it.
    stride: u64,
}

impl Span {
    const INPUT: Self = Self { step: 1.0, low: 0.0, high: 0.0, stride: 1 };

    /// After a layer whose row at `position` reads `position * stride - padding + tap * dilation`.
    fn gathered(self, axis: &Axis) -> Self {
        let (before, span) = (f64::from(axis.padding), axis.span() as f64);
        Self {
            step: self.step * f64::from(axis.stride),
            low: self.low - before * self.step,
            high: self.high + (span - before) * self.step,
            stride: self.stride.saturating_mul(axis.stride.into()),
        }
    }

    /// After a layer that joins the same pairs the other way.
    fn scattered(self, axis: &Axis) -> Self {
        let (before, span, step) =
            (f64::from(axis.padding), axis.span() as f64, self.step / f64::from(axis.stride));
        Self { step, low: self.low - (span - before) * step, high: self.high + before * step, ..self }
    }

    /// With what another value at the same sites depends on.
    fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high), ..self }
    }
}

/// A value's span on each axis, or why it has none.
type Spans = Result<Vec<Span>, NotLocal>;

fn unite(first: Spans, second: &Spans) -> Spans {
    Ok(first?.into_iter().zip(second.clone()?).map(|(first, second)| first.union(second)).collect())
}

impl Model {
    /// How far its first output looks, if it labels each voxel by its surroundings alone.
    #[doc(hidden)]
    pub fn locality(&self) -> Result<Locality, NotLocal> {
        let (description, shapes) = (&self.description, &self.structure.shapes);
        let input = Ok(vec![Span::INPUT; self.axes()]);
        // The first value at each level bounds what its sites depend on.
        let mut levels = HashMap::from([(Level::Input, input.clone())]);
        let mut values = vec![input];
        for (layer, shape) in description.layers.iter().zip(&shapes[1..]) {
            let spans = self.spans(layer, &values);
            let sites = levels.entry(shape.level).or_insert_with(|| spans.clone());
            values.push(unite(sites.clone(), &spans));
        }

        let first = description.outputs[0].value.0;
        let spans = values[first].clone()?;
        let mut outputs = description.outputs.iter().zip(self.outputs());
        if let Some((dense, _)) = outputs.find(|(_, info)| matches!(info.kind, OutputKind::Dense(_))) {
            return Err(NotLocal::Unbounded(description.layers[dense.value.0 - 1].name.clone()));
        }
        if self.voxelization().is_some_and(|voxelization| voxelization.needs_sensor_frame()) {
            return Err(NotLocal::SensorFrame);
        }
        if shapes[first].level != Level::Input {
            return Err(NotLocal::OtherSites);
        }
        if self.axes() != 3 {
            return Err(NotLocal::OtherAxes);
        }
        let stride =
            |axis: usize| values.iter().flatten().map(|spans| spans[axis].stride).fold(1, least_multiple);
        let widths = shapes.iter().filter(|shape| shape.level == Level::Input).map(|shape| shape.channels);
        Ok(Locality {
            reach: spans.iter().map(|span| span.high.max(-span.low).ceil() as u64).collect(),
            stride: (0..self.axes()).map(stride).collect(),
            width: widths.max().unwrap_or(1),
        })
    }

    /// The spans of a layer's result, given those of all earlier values.
    fn spans(&self, layer: &Layer, values: &[Spans]) -> Spans {
        let inputs = layer.inputs.iter().map(|value| &values[value.0]);
        let input = inputs.fold(values[layer.inputs[0].0].clone(), unite)?;
        let rulebook =
            self.structure.shapes[values.len()].route.map(|route| &self.structure.rulebooks[route.id.0]);
        let through = |rule: fn(Span, &Axis) -> Span| {
            let window: &Window = &rulebook.expect("a layer with a window has a rulebook").window;
            Ok(input.iter().zip(window.axes()).map(|(&span, axis)| rule(span, axis)).collect())
        };
        // A span follows only a box of offsets, from one level's step to the next.
        let is_listed = rulebook.is_some_and(|rulebook| rulebook.window.list().is_some());
        if is_listed || self.description.input.lattice || layer.lower().onto.is_some() {
            return Err(NotLocal::UnknownReach(layer.name.clone()));
        }
        match &layer.operation {
            Operation::Pool { transposed: true, .. } => through(Span::scattered),
            Operation::Convolution(convolution) => match convolution.geometry {
                Geometry::Linear => Ok(input),
                Geometry::Submanifold { .. } => through(|span, axis| {
                    span.gathered(&Axis { stride: 1, padding: axis.kernel / 2 * axis.dilation, ..*axis })
                }),
                Geometry::Strided { .. } => through(Span::gathered),
                Geometry::Transposed { .. } => through(Span::scattered),
                Geometry::Inverse => match rulebook.and_then(|rulebook| rulebook.rule()) {
                    Some(Rule::Transposed) => through(Span::gathered),
                    _ => through(Span::scattered),
                },
            },
            Operation::Pool { .. } => through(Span::gathered),
            Operation::GlobalPool { .. }
            | Operation::Broadcast
            | Operation::GroupNorm { .. }
            | Operation::Dense { .. } => Err(NotLocal::Unbounded(layer.name.clone())),
            Operation::Coords { .. } => Err(NotLocal::ReadsCoords(layer.name.clone())),
            // No layer leads from their sites back to the input's.
            Operation::Prune { .. } | Operation::Union { .. } | Operation::Stack | Operation::Move { .. } => {
                Err(NotLocal::OtherSites)
            }
            Operation::Concatenate
            | Operation::Add { .. }
            | Operation::BatchNorm { .. }
            | Operation::Scale { .. }
            | Operation::Bias { .. }
            | Operation::Relu
            | Operation::LeakyRelu { .. }
            | Operation::Gelu
            | Operation::GeluTanh
            | Operation::Silu
            | Operation::Sigmoid
            | Operation::Clamp { .. }
            | Operation::LayerNorm { .. }
            | Operation::RmsNorm { .. }
            | Operation::Softmax
            | Operation::Multiply
            | Operation::Prelu { .. }
            | Operation::Elu { .. }
            | Operation::Tanh
            | Operation::Slice { .. }
            | Operation::Cast { .. } => Ok(input),
        }
    }
}

fn least_multiple(first: u64, second: u64) -> u64 {
    let (mut divisor, mut rest) = (first, second);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (first / divisor).saturating_mul(second)
}
