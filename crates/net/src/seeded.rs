//! Builds a model with random weights.
//!
//! Each bias stands for a folded batch norm. Weights are scaled to keep activations near 1 on a typical
//! scan, which leaves `f16` a wide margin on denser and sparser ones.

use sparsefold::{Result, Window};

use crate::{
    Builder, Model, Node,
    graph::Value,
    model::description::{Geometry, Operation},
};

/// The size of the input's features, which are positions in metres.
const INPUT_SCALE: f32 = 16.0;
/// The share of a window's offsets that find a row on a scanned surface.
const OCCUPANCY: f32 = 0.4;
const BIAS_DEVIATION: f32 = 0.05;

/// What follows a convolution's bias.
#[derive(Clone, Copy)]
pub enum Ending {
    Linear,
    Relu,
    AddThenRelu(Node),
}

pub struct Seeded(Builder);

impl Seeded {
    pub fn new(input_channels: usize) -> Result<Self> {
        Builder::new(3, input_channels).map(Self)
    }

    pub fn input(&self) -> Node {
        self.0.input()
    }

    pub fn finish(self, output: Node) -> Result<Model> {
        self.0.finish(&[("output", output)])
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
        self.0.push(&name, &[first, second], Operation::Concatenate, first.channels + second.channels)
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
            Ending::AddThenRelu(residual) => (0.25, Some(residual), true),
        };
        let scale = if input.value == Value::INPUT { INPUT_SCALE } else { 1.0 };
        let deviation = (gain / (rows_read * input.channels as f32)).sqrt() / scale;
        let deviations = (deviation, Some(BIAS_DEVIATION));
        let mut node = self.0.convolve(&name, input, (offsets, geometry), channels, deviations)?;
        if let Some(residual) = residual {
            node = self.0.push(
                &format!("{name}.add"),
                &[node, residual],
                Operation::Add { factor: 1.0 },
                channels,
            );
        }
        if relu {
            node = self.0.push(&format!("{name}.relu"), &[node], Operation::Relu, channels);
        }
        Ok(node)
    }
}
