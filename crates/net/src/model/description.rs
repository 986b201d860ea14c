//! The JSON that describes a model: plain layers, each of which reads the results of earlier ones.
//!
//! These types are the file format, which `docs/model-file.md` specifies. A released spelling never changes
//! its meaning. Anything new is a new variant or an optional field, and raises the version of the files
//! that use it.

use serde::{Deserialize, Serialize};
use sparsefold::{DType, Layout, Pooling, PostOp, WeightLayout, Window};
use sparsefold_core::{
    Op,
    ops::{
        apply::Apply,
        convolution::Convolve,
        coords::{Coords, Move, Stack},
        copy::{Concatenate, Slice},
        dense::{Arrangement, Densify},
        gather::Broadcast,
        global_pool::GlobalPool,
        group_norm::GroupNorm,
        layer_norm::LayerNorm,
        pool::Pool,
        prune::Prune,
        softmax::Softmax,
        union::Union,
    },
};

use crate::{
    Voxelization,
    graph::{Step, Value},
};

/// The name of one of the model's tensors.
pub type Parameter = String;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    pub input: Input,
    pub layers: Vec<Layer>,
    pub outputs: Vec<Output>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub voxelization: Option<Voxelization>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub axes: usize,
    pub channels: usize,
    pub dtype: DType,
    /// Whether its coords have no bounds, whatever grid comes with them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lattice: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    pub name: String,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layer {
    pub name: String,
    pub inputs: Vec<Value>,
    pub operation: Operation,
    /// What 1 stands for if its result is held in `i8`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<f32>,
}

/// What a layer computes. Its result has the type of its first input, unless it is a cast.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    Convolution(Convolution),
    Pool {
        pooling: Pooling,
        window: Window,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sites: Option<Cover>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        transposed: bool,
    },
    GlobalPool {
        pooling: Pooling,
    },
    Dense {
        channels_first: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        axes: Option<Arrangement>,
    },
    Concatenate,
    /// `first + factor * second`.
    Add {
        factor: f32,
    },
    BatchNorm {
        mean: Parameter,
        variance: Parameter,
        weight: Parameter,
        bias: Parameter,
        epsilon: f64,
    },
    Scale {
        weight: Parameter,
    },
    Bias {
        bias: Parameter,
    },
    Relu,
    LeakyRelu {
        slope: f32,
    },
    Gelu,
    GeluTanh,
    Silu,
    Sigmoid,
    Clamp {
        min: Option<f32>,
        max: Option<f32>,
    },
    Cast {
        dtype: DType,
    },
    LayerNorm {
        weight: Option<Parameter>,
        bias: Option<Parameter>,
        epsilon: f32,
    },
    RmsNorm {
        weight: Option<Parameter>,
        epsilon: f32,
    },
    GroupNorm {
        groups: usize,
        weight: Option<Parameter>,
        bias: Option<Parameter>,
        epsilon: f32,
    },
    Softmax,
    Multiply,
    Prelu {
        weight: Parameter,
    },
    Elu {
        alpha: f32,
    },
    Tanh,
    Slice {
        start: usize,
        channels: usize,
    },
    Broadcast,
    Prune {
        threshold: f32,
    },
    Union {
        #[serde(default)]
        within_first: bool,
    },
    Stack,
    Move {
        axes: Move,
    },
    Coords {
        dtype: DType,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Convolution {
    pub geometry: Geometry,
    pub groups: usize,
    /// `[output channels, offsets, input channels of a group]`.
    pub weight: Parameter,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bias: Option<Parameter>,
    /// Whether its input and its weight are rounded to `i8`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub int8: bool,
}

/// The cells that a strided layer on a lattice makes, if not the input's divided by the stride.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cover {
    /// All that read a row.
    Reached,
    /// Those of them that [`Reach::trimmed`](sparsefold_core::ops::reach::Reach::trimmed) keeps.
    Trimmed,
}

/// Which rows a convolution joins. A strided or transposed layer that has a second input writes that one's sites.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Geometry {
    /// Each row with itself.
    Linear,
    Submanifold {
        kernel: Vec<u32>,
        dilation: Vec<u32>,
    },
    Strided {
        window: Window,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sites: Option<Cover>,
    },
    /// `growth` is added to each extent of the grid that a dense transposed convolution makes.
    Transposed {
        window: Window,
        growth: Vec<i32>,
    },
    /// The way back through the layer that made the input's sites.
    Inverse,
}

impl Description {
    /// The oldest version of the format that has all that it uses.
    pub fn version(&self) -> u32 {
        let needs_frame = self.voxelization.as_ref().is_some_and(Voxelization::needs_sensor_frame);
        let first = if needs_frame || self.input.lattice { 2 } else { 1 };
        self.layers.iter().map(|layer| layer.lower().version).fold(first, u32::max)
    }
}

/// A layer in the engine's terms. The checker and the fuser work from this, and know no layer by its name.
pub struct Lowered<'a> {
    pub op: Op,
    /// How many of the layer's inputs the operation reads, unless it takes any number. The chain reads one more, or none.
    pub values: Option<usize>,
    /// The operation's further tensors.
    pub parameters: Vec<Option<&'a str>>,
    /// Which rows it joins, if it needs a rulebook.
    pub geometry: Option<Geometry>,
    /// The value whose sites it writes, if they are given.
    pub onto: Option<Value>,
    pub chain: Vec<Step<&'a str>>,
    /// A batch norm's mean, variance and epsilon, which are to be folded into the scale and the bias of the chain.
    pub statistics: Option<([&'a str; 2], f64)>,
    /// The version of the format that first had it.
    pub version: u32,
}

impl<'a> Lowered<'a> {
    fn new(version: u32, op: impl Into<Op>) -> Self {
        let (parameters, geometry, onto, chain, statistics) = Default::default();
        Self { op: op.into(), values: Some(1), parameters, geometry, onto, chain, statistics, version }
    }

    fn through(self, geometry: Geometry, inputs: &[Value]) -> Self {
        let (onto, is_listed) = match geometry {
            Geometry::Strided { window, .. } | Geometry::Transposed { window, .. } => {
                (inputs.get(1).copied(), window.list().is_some())
            }
            Geometry::Linear | Geometry::Submanifold { .. } | Geometry::Inverse => (None, false),
        };
        let version = if onto.is_some() || is_listed { 2 } else { self.version };
        Self { geometry: Some(geometry), onto, version, ..self }
    }

    fn step(version: u32, step: Step<&'a str>) -> Self {
        Self { chain: vec![step], ..Self::new(version, Apply) }
    }

    fn with(self, parameters: &[&'a Option<Parameter>]) -> Self {
        Self { parameters: parameters.iter().map(|name| name.as_deref()).collect(), ..self }
    }

    fn reading(self, values: Option<usize>) -> Self {
        Self { values, ..self }
    }
}

impl Layer {
    pub fn lower(&self) -> Lowered<'_> {
        // The checker refuses a layer that lacks it.
        let second = self.inputs.get(1).copied().unwrap_or(Value::INPUT);
        let plain = |version, step| Lowered::step(version, Step::Plain(step));
        match self.operation {
            Operation::Convolution(Convolution { ref geometry, groups, ref weight, ref bias, .. }) => {
                let op = Convolve { groups, layout: WeightLayout::OutputsFirst };
                Lowered {
                    parameters: vec![Some(weight)],
                    chain: Vec::from_iter(bias.as_deref().map(Step::Bias)),
                    ..Lowered::new(1, op).through(geometry.clone(), &self.inputs)
                }
            }
            Operation::Pool { pooling, window, sites, transposed } => {
                let geometry = if transposed {
                    Geometry::Transposed { window, growth: vec![0; window.axes().len()] }
                } else {
                    Geometry::Strided { window, sites }
                };
                let version = if transposed || pooling == Pooling::Sum { 2 } else { 1 };
                Lowered::new(version, Pool { pooling }).through(geometry, &self.inputs)
            }
            Operation::GlobalPool { pooling } => {
                Lowered::new(if pooling == Pooling::Sum { 2 } else { 1 }, GlobalPool { pooling })
            }
            Operation::Dense { channels_first, axes } => {
                let layout = if channels_first { Layout::ChannelsFirst } else { Layout::ChannelsLast };
                Lowered::new(if axes.is_some() { 2 } else { 1 }, Densify { layout, axes })
            }
            Operation::Concatenate => Lowered::new(1, Concatenate).reading(None),
            Operation::Add { factor } => Lowered::step(1, Step::Residual(second, factor)),
            Operation::BatchNorm { ref mean, ref variance, ref weight, ref bias, epsilon } => Lowered {
                chain: vec![Step::Scale(weight), Step::Bias(bias)],
                statistics: Some(([mean, variance], epsilon)),
                ..Lowered::new(1, Apply)
            },
            Operation::Scale { ref weight } => Lowered::step(1, Step::Scale(weight)),
            Operation::Bias { ref bias } => Lowered::step(1, Step::Bias(bias)),
            Operation::Relu => plain(1, PostOp::Relu),
            Operation::LeakyRelu { slope } => plain(1, PostOp::LeakyRelu(slope)),
            Operation::Gelu => plain(1, PostOp::Gelu),
            Operation::GeluTanh => plain(1, PostOp::GeluTanh),
            Operation::Silu => plain(1, PostOp::Silu),
            Operation::Sigmoid => plain(1, PostOp::Sigmoid),
            Operation::Clamp { min, max } => {
                plain(1, PostOp::Clamp(min.unwrap_or(f32::NEG_INFINITY), max.unwrap_or(f32::INFINITY)))
            }
            Operation::Cast { dtype } => plain(1, PostOp::Cast(dtype)),

            Operation::LayerNorm { ref weight, ref bias, epsilon } => {
                Lowered::new(2, LayerNorm { epsilon, centred: true }).with(&[weight, bias])
            }
            Operation::RmsNorm { ref weight, epsilon } => {
                Lowered::new(2, LayerNorm { epsilon, centred: false }).with(&[weight])
            }
            Operation::GroupNorm { groups, ref weight, ref bias, epsilon } => {
                Lowered::new(2, GroupNorm { groups, epsilon }).with(&[weight, bias])
            }
            Operation::Softmax => Lowered::new(2, Softmax),
            Operation::Multiply => Lowered::step(2, Step::Product(second)),
            Operation::Prelu { ref weight } => Lowered::step(2, Step::Prelu(weight)),
            Operation::Elu { alpha } => plain(2, PostOp::Elu(alpha)),
            Operation::Tanh => plain(2, PostOp::Tanh),
            Operation::Slice { start, channels } => Lowered::new(2, Slice { start, channels }),
            Operation::Broadcast => Lowered::new(2, Broadcast).reading(Some(2)),
            Operation::Prune { threshold } => Lowered::new(2, Prune { threshold }).reading(Some(2)),
            Operation::Union { within_first } => Lowered::new(2, Union { within_first }).reading(None),
            Operation::Stack => Lowered::new(2, Stack).reading(None),
            Operation::Move { axes } => Lowered::new(2, axes),
            Operation::Coords { dtype } => Lowered::new(2, Coords { dtype }),
        }
    }
}

impl Operation {
    /// Its numbers, which JSON can spell larger than `f32` holds.
    pub fn numbers(&self) -> [Option<f32>; 2] {
        match *self {
            Self::Add { factor: number }
            | Self::LeakyRelu { slope: number }
            | Self::Elu { alpha: number }
            | Self::Prune { threshold: number } => [Some(number), None],
            Self::Clamp { min, max } => [min, max],
            _ => [None; 2],
        }
    }
}
