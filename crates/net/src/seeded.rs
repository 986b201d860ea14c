//! Builds a model with random weights.
//!
//! Each bias stands for a folded batch norm. Weights are scaled to keep activations near 1 on a typical
//! scan, which leaves `f16` a wide margin on denser and sparser ones.

use std::collections::BTreeMap;

use sparsefold::{DType, Result, Window};
use sparsefold_core::ops::check::check_channels;

use crate::{
    Model, Random,
    graph::Value,
    host::HostTensor,
    model::description::{Convolution, Description, Geometry, Input, Layer, Operation, Output},
};

/// The size of the input's features, which are positions in metres.
const INPUT_SCALE: f32 = 16.0;
/// The share of a window's offsets that find a row on a scanned surface.
const OCCUPANCY: f32 = 0.4;
const BIAS_DEVIATION: f32 = 0.05;

/// A value, with what later layers need to know of it.
#[derive(Clone, Copy)]
pub struct Node {
    value: Value,
    pub channels: usize,
}

/// What follows a convolution's bias.
#[derive(Clone, Copy)]
pub enum Ending {
    Linear,
    Relu,
    AddThenRelu(Node),
}

pub struct Builder {
    input_channels: usize,
    random: Random,
    layers: Vec<Layer>,
    tensors: BTreeMap<String, HostTensor>,
}

impl Builder {
    pub fn new(input_channels: usize) -> Result<Self> {
        check_channels("the input", input_channels)?;
        Ok(Self { input_channels, random: Random::new(0), layers: Vec::new(), tensors: BTreeMap::new() })
    }

    pub fn input(&self) -> Node {
        Node { value: Value::INPUT, channels: self.input_channels }
    }

    pub fn finish(self, output: Node) -> Result<Model> {
        let description = Description {
            input: Input { axes: 3, channels: self.input_channels, dtype: DType::F32, lattice: false },
            layers: self.layers,
            outputs: vec![Output { name: "output".into(), value: output.value }],
            voxelization: None,
            classes: Vec::new(),
        };
        Model::new(description, self.tensors)
    }

    pub fn submanifold(
        &mut self,
        name: String,
        input: Node,
        kernel: u32,
        channels: usize,
        ending: Ending,
    ) -> Result<Node> {
        let geometry = Geometry::Submanifold { kernel: vec![kernel; 3], dilation: vec![1; 3] };
        self.convolve(name, input, (kernel.pow(3) as usize, geometry), channels, ending)
    }

    pub fn strided(&mut self, name: String, input: Node, window: Window, channels: usize) -> Result<Node> {
        let geometry = (window.offsets(), Geometry::Strided { window, sites: None });
        self.convolve(name, input, geometry, channels, Ending::Relu)
    }

    /// Goes back through the strided layer that made the sites of `input`, and had this window.
    pub fn inverse(&mut self, name: String, input: Node, window: &Window, channels: usize) -> Result<Node> {
        self.convolve(name, input, (window.offsets(), Geometry::Inverse), channels, Ending::Relu)
    }

    pub fn concatenate(&mut self, name: String, first: Node, second: Node) -> Node {
        let value = self.push(name, &[first.value, second.value], Operation::Concatenate);
        Node { value, channels: first.channels + second.channels }
    }

    fn push(&mut self, name: String, inputs: &[Value], operation: Operation) -> Value {
        self.layers.push(Layer { name, inputs: inputs.into(), operation, scale: None });
        Value(self.layers.len())
    }

    fn parameter(&mut self, name: String, shape: &[usize], deviation: f32) -> Result<String> {
        let tensor = HostTensor::from_values(shape, &self.random.values(shape, deviation)?)?;
        self.tensors.insert(name.clone(), tensor);
        Ok(name)
    }

    fn convolve(
        &mut self,
        name: String,
        input: Node,
        (offsets, geometry): (usize, Geometry),
        channels: usize,
        ending: Ending,
    ) -> Result<Node> {
        let rows_read =
            if geometry == Geometry::Inverse { 1.0 } else { (offsets as f32 * OCCUPANCY).max(1.0) };
        // A ReLU halves the variance, and a residual branch should add only a little to its trunk.
        let (gain, residual, relu) = match ending {
            Ending::Linear => (1.0, None, false),
            Ending::Relu => (2.0, None, true),
            Ending::AddThenRelu(residual) => (0.25, Some(residual.value), true),
        };
        let scale = if input.value == Value::INPUT { INPUT_SCALE } else { 1.0 };
        let deviation = (gain / (rows_read * input.channels as f32)).sqrt() / scale;
        let weight =
            self.parameter(format!("{name}.weight"), &[channels, offsets, input.channels], deviation)?;
        let bias = Some(self.parameter(format!("{name}.bias"), &[channels], BIAS_DEVIATION)?);
        let convolution =
            Operation::Convolution(Convolution { geometry, groups: 1, weight, bias, int8: false });
        let mut value = self.push(name.clone(), &[input.value], convolution);
        if let Some(residual) = residual {
            value = self.push(format!("{name}.add"), &[value, residual], Operation::Add { factor: 1.0 });
        }
        if relu {
            value = self.push(format!("{name}.relu"), &[value], Operation::Relu);
        }
        Ok(Node { value, channels })
    }
}
