//! Builds a graph with random weights.
//!
//! Each bias stands for a folded batch norm. Weights are scaled to keep activations near 1 on a typical
//! scan, which leaves `f16` a wide margin on denser and sparser ones.

use sparsefold::{DType, Device, Result, Window};

use crate::{
    Random,
    graph::{Convolve, Geometry, Graph, Key, Layer, Operation, Value},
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
    /// The strided layer that made its sites, if they are not the input's.
    level: Option<Key>,
}

/// What follows a convolution's bias.
#[derive(Clone, Copy)]
pub enum Ending {
    Linear,
    Relu,
    AddThenRelu(Node),
}

/// A rulebook: a geometry on the sites of a level.
#[derive(Clone, Copy, PartialEq)]
struct Joint {
    level: Option<Key>,
    geometry: Geometry,
    offsets: usize,
}

pub struct Builder<'a> {
    device: &'a Device,
    dtype: DType,
    input_channels: usize,
    random: Random,
    graph: Graph,
    joints: Vec<Joint>,
}

impl<'a> Builder<'a> {
    pub fn new(device: &'a Device, input_channels: usize, dtype: DType) -> Self {
        Self {
            device,
            dtype,
            input_channels,
            random: Random::new(0),
            graph: Graph::default(),
            joints: Vec::new(),
        }
    }

    pub fn input(&self) -> Node {
        Node { value: Value::INPUT, channels: self.input_channels, level: None }
    }

    pub fn finish(self) -> Graph {
        self.graph
    }

    pub fn submanifold(
        &mut self,
        name: String,
        input: Node,
        kernel: u32,
        channels: usize,
        ending: Ending,
    ) -> Result<Node> {
        let window = Window::new(&[kernel; 3])?;
        let key = self.key(input, Geometry::Submanifold(window), &window);
        self.convolve(name, input, (Geometry::Submanifold(window), key), channels, ending)
    }

    pub fn strided(&mut self, name: String, input: Node, window: Window, channels: usize) -> Result<Node> {
        let key = self.key(input, Geometry::Strided(window), &window);
        let node = self.convolve(name, input, (Geometry::Strided(window), key), channels, Ending::Relu)?;
        Ok(Node { level: Some(key), ..node })
    }

    /// Goes back through the strided layer that made the sites of `input`.
    pub fn inverse(&mut self, name: String, input: Node, channels: usize) -> Result<Node> {
        let key = input.level.expect("an inverse layer follows a strided layer");
        let node = self.convolve(name, input, (Geometry::Inverse, key), channels, Ending::Relu)?;
        Ok(Node { level: self.joints[key.0].level, ..node })
    }

    pub fn concatenate(&mut self, name: String, first: Node, second: Node) -> Node {
        let value =
            self.graph.push(Layer { name, operation: Operation::Concatenate([first.value, second.value]) });
        Node { value, channels: first.channels + second.channels, ..first }
    }

    fn key(&mut self, input: Node, geometry: Geometry, window: &Window) -> Key {
        let joint = Joint { level: input.level, geometry, offsets: window.offsets() };
        Key(self.joints.iter().position(|known| *known == joint).unwrap_or_else(|| {
            self.joints.push(joint);
            self.joints.len() - 1
        }))
    }

    fn convolve(
        &mut self,
        name: String,
        input: Node,
        (geometry, key): (Geometry, Key),
        channels: usize,
        ending: Ending,
    ) -> Result<Node> {
        let offsets = self.joints[key.0].offsets;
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
            self.random.tensor(self.device, self.dtype, &[channels, offsets, input.channels], deviation)?;
        let bias = self.random.tensor(self.device, self.dtype, &[channels], BIAS_DEVIATION)?;
        let layer = Convolve { input: input.value, geometry, key, weight, bias, residual, relu };
        let value = self.graph.push(Layer { name, operation: Operation::Convolve(Box::new(layer)) });
        Ok(Node { value, channels, ..input })
    }
}
