//! The JSON that describes a model: plain layers, each of which reads the results of earlier ones.
//!
//! These types are the file format, which `docs/model-file.md` specifies. A released spelling never changes
//! its meaning. Anything new is a new variant or an optional field, and raises the version of the files
//! that use it.

use serde::{Deserialize, Serialize};
use sparsefold::{DType, Result};

use crate::{Voxelization, graph::Value};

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
    pub dtype: Float,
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
    },
    GlobalPool {
        pooling: Pooling,
    },
    Dense {
        channels_first: bool,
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
        dtype: Float,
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

/// Which rows a convolution joins.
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
    },
    /// `growth` is added to each extent of the grid that a dense transposed convolution makes.
    Transposed {
        window: Window,
        growth: Vec<i32>,
    },
    /// The way back through the layer that made the input's sites.
    Inverse,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    pub kernel: Vec<u32>,
    pub stride: Vec<u32>,
    pub padding: Vec<u32>,
    pub dilation: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    Max,
    MaxFromZero,
    Average,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Float {
    F32,
    F16,
    BF16,
}

impl Window {
    pub fn parse(&self) -> Result<sparsefold::Window> {
        let window = sparsefold::Window::new(&self.kernel)?.with_stride(&self.stride)?;
        window.with_padding(&self.padding)?.with_dilation(&self.dilation)
    }
}

impl From<Pooling> for sparsefold::Pooling {
    fn from(pooling: Pooling) -> Self {
        match pooling {
            Pooling::Max => Self::Max,
            Pooling::MaxFromZero => Self::MaxFromZero,
            Pooling::Average => Self::Average,
        }
    }
}

impl From<Float> for DType {
    fn from(float: Float) -> Self {
        match float {
            Float::F32 => Self::F32,
            Float::F16 => Self::F16,
            Float::BF16 => Self::BF16,
        }
    }
}
