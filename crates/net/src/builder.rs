//! Makes a model layer by layer, with weights that are ready to be trained.

use std::collections::BTreeMap;

use sparsefold::{DType, Layout, Pooling, PostOp, Result, Window};
use sparsefold_core::{MAX_AXES, invalid, ops::check::check_channels, require};

use crate::{
    Model, Random,
    graph::Value,
    host::HostTensor,
    model::description::{Convolution, Description, Geometry, Input, Layer, Operation, Output},
};

/// What the norms add to each variance, as in PyTorch.
const EPSILON: f64 = 1e-5;

/// A [`Builder`]'s input, or the result of one of its layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub(crate) value: Value,
    pub(crate) channels: usize,
}

impl Node {
    /// Its channels.
    pub fn channels(self) -> usize {
        self.channels
    }
}

/// A [`Model`] under construction. [`Network::builder`](crate::Network::builder) starts one.
///
/// A layer's tensors are named after it, as in `stem.weight`. A convolution has no [bias](Self::bias) of its own. Its
/// weight is drawn evenly from `±1 / √(offsets * input channels)`, and is the same on every platform.
/// [`finish`](Self::finish) checks that the layers fit together.
///
/// ```
/// use sparsefold_net::{Network, PostOp, Window};
///
/// let mut net = Network::builder(3, 4)?;
/// let x = net.submanifold("stem", net.input(), &[3, 3, 3], 16)?;
/// let x = net.batch_norm("stem.norm", x)?;
/// let x = net.activation(x, PostOp::Relu)?;
/// let x = net.strided("down", x, &Window::new(&[2, 2, 2])?.with_stride(&[2])?, 32)?;
/// let model = net.finish(&[("coarse", x)])?;
/// assert_eq!(model.outputs()[0].channels, 32);
/// # Ok::<(), sparsefold_net::Error>(())
/// ```
pub struct Builder {
    input: Input,
    random: Random,
    layers: Vec<Layer>,
    tensors: BTreeMap<String, HostTensor>,
}

impl Builder {
    pub(crate) fn new(axes: usize, channels: usize) -> Result<Self> {
        require!((1..=MAX_AXES).contains(&axes), "the input has {axes} axes; it needs 1 to {MAX_AXES}");
        check_channels("the input", channels)?;
        let input = Input { axes, channels, dtype: DType::F32, lattice: false };
        Ok(Self { input, random: Random::new(0), layers: Vec::new(), tensors: BTreeMap::new() })
    }

    /// Draws the weights of later layers from the sequence of another seed than 0.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { random: Random::new(seed), ..self }
    }

    /// The network's input.
    pub fn input(&self) -> Node {
        Node { value: Value::INPUT, channels: self.input.channels }
    }

    /// A convolution that keeps its input's sites.
    pub fn submanifold(&mut self, name: &str, input: Node, kernel: &[u32], channels: usize) -> Result<Node> {
        let geometry = Geometry::Submanifold { kernel: kernel.into(), dilation: vec![1; kernel.len()] };
        self.untrained(name, input, (Window::new(kernel)?.offsets(), geometry), channels)
    }

    /// A convolution that writes every cell whose window holds a row.
    pub fn strided(&mut self, name: &str, input: Node, window: &Window, channels: usize) -> Result<Node> {
        let geometry = Geometry::Strided { window: *window, sites: None };
        self.untrained(name, input, (window.offsets(), geometry), channels)
    }

    /// A convolution that writes every cell which a row's window covers.
    pub fn transposed(&mut self, name: &str, input: Node, window: &Window, channels: usize) -> Result<Node> {
        let geometry = Geometry::Transposed { window: *window, growth: vec![0; window.axes().len()] };
        self.untrained(name, input, (window.offsets(), geometry), channels)
    }

    /// A convolution that goes back through the layer which made the sites of `input`, and which had this window.
    pub fn inverse(&mut self, name: &str, input: Node, window: &Window, channels: usize) -> Result<Node> {
        self.untrained(name, input, (window.offsets(), Geometry::Inverse), channels)
    }

    /// Multiplies each row by a matrix.
    pub fn linear(&mut self, name: &str, input: Node, channels: usize) -> Result<Node> {
        self.untrained(name, input, (1, Geometry::Linear), channels)
    }

    /// Adds a value to each channel. The values start at zero.
    pub fn bias(&mut self, name: &str, input: Node) -> Result<Node> {
        let bias = self.filled(name, "bias", input, 0.0)?;
        Ok(self.push(name, &[input], Operation::Bias { bias }, input.channels))
    }

    /// Batch norm, with a weight and a bias. A [`Trainer`](crate::Trainer) moves its running `mean` and `variance`.
    pub fn batch_norm(&mut self, name: &str, input: Node) -> Result<Node> {
        let operation = Operation::BatchNorm {
            mean: self.filled(name, "mean", input, 0.0)?,
            variance: self.filled(name, "variance", input, 1.0)?,
            weight: self.filled(name, "weight", input, 1.0)?,
            bias: self.filled(name, "bias", input, 0.0)?,
            epsilon: EPSILON,
        };
        Ok(self.push(name, &[input], operation, input.channels))
    }

    /// A norm over the channels of each row, with a weight and a bias.
    pub fn layer_norm(&mut self, name: &str, input: Node) -> Result<Node> {
        let operation = Operation::LayerNorm {
            weight: Some(self.filled(name, "weight", input, 1.0)?),
            bias: Some(self.filled(name, "bias", input, 0.0)?),
            epsilon: EPSILON as f32,
        };
        Ok(self.push(name, &[input], operation, input.channels))
    }

    /// A function of each value: a ReLU, a leaky ReLU, GELU in either form, SiLU, a sigmoid, ELU, tanh or a clamp.
    pub fn activation(&mut self, input: Node, function: PostOp<'_>) -> Result<Node> {
        let bound = |bound: f32| (!bound.is_infinite()).then_some(bound);
        let operation = match function {
            PostOp::Relu => Operation::Relu,
            PostOp::LeakyRelu(slope) => Operation::LeakyRelu { slope },
            PostOp::Gelu => Operation::Gelu,
            PostOp::GeluTanh => Operation::GeluTanh,
            PostOp::Silu => Operation::Silu,
            PostOp::Sigmoid => Operation::Sigmoid,
            PostOp::Elu(alpha) => Operation::Elu { alpha },
            PostOp::Tanh => Operation::Tanh,
            PostOp::Clamp(min, max) => Operation::Clamp { min: bound(min), max: bound(max) },
            other => return Err(invalid!("{other:?} is no activation; use one such as PostOp::Relu")),
        };
        Ok(self.push("activation", &[input], operation, input.channels))
    }

    /// The sum of two results on the same sites.
    pub fn add(&mut self, first: Node, second: Node) -> Node {
        self.push("add", &[first, second], Operation::Add { factor: 1.0 }, first.channels)
    }

    /// Their product, element by element.
    pub fn multiply(&mut self, first: Node, second: Node) -> Node {
        self.push("multiply", &[first, second], Operation::Multiply, first.channels)
    }

    /// The channels of several results on the same sites, side by side.
    pub fn concatenate(&mut self, parts: &[Node]) -> Node {
        let channels = parts.iter().fold(0usize, |sum, part| sum.saturating_add(part.channels));
        self.push("concatenate", parts, Operation::Concatenate, channels)
    }

    /// Pooling over a window, onto the sites that a strided layer would write.
    pub fn pool(&mut self, input: Node, pooling: Pooling, window: &Window) -> Node {
        let operation = Operation::Pool { pooling, window: *window, sites: None, transposed: false };
        self.push("pool", &[input], operation, input.channels)
    }

    /// Pooling over all the rows of each sample.
    pub fn global_pool(&mut self, input: Node, pooling: Pooling) -> Node {
        self.push("global_pool", &[input], Operation::GlobalPool { pooling }, input.channels)
    }

    /// The whole grid, with zeros at the inactive cells. It can only be an output.
    pub fn dense(&mut self, input: Node, layout: Layout) -> Node {
        let operation = Operation::Dense { channels_first: layout == Layout::ChannelsFirst, axes: None };
        self.push("dense", &[input], operation, input.channels)
    }

    /// Checks the layers, and returns the model that has these named outputs.
    pub fn finish(self, outputs: &[(&str, Node)]) -> Result<Model> {
        let outputs = outputs.iter().map(|&(name, node)| Output { name: name.into(), value: node.value });
        let description = Description {
            input: self.input,
            layers: self.layers,
            outputs: outputs.collect(),
            voxelization: None,
            classes: Vec::new(),
        };
        Model::new(description, self.tensors)
    }

    pub(crate) fn push(
        &mut self,
        name: &str,
        inputs: &[Node],
        operation: Operation,
        channels: usize,
    ) -> Node {
        let inputs = inputs.iter().map(|input| input.value).collect();
        self.layers.push(Layer { name: name.into(), inputs, operation, scale: None });
        Node { value: Value(self.layers.len()), channels }
    }

    fn untrained(
        &mut self,
        name: &str,
        input: Node,
        geometry: (usize, Geometry),
        channels: usize,
    ) -> Result<Node> {
        let deviation = (3.0 * geometry.0 as f32 * input.channels as f32).sqrt().recip();
        self.convolve(name, input, geometry, channels, (deviation, None))
    }

    /// A convolution whose weight, and any bias, are drawn with these standard deviations.
    pub(crate) fn convolve(
        &mut self,
        name: &str,
        input: Node,
        (offsets, geometry): (usize, Geometry),
        channels: usize,
        (of_weight, of_bias): (f32, Option<f32>),
    ) -> Result<Node> {
        check_channels(name, channels)?;
        check_channels(name, input.channels)?;
        let mut draw = |role, shape: &[usize], deviation| {
            let values = self.random.values(shape, deviation)?;
            self.store(name, role, shape, &values)
        };
        let weight = draw("weight", &[channels, offsets, input.channels], of_weight)?;
        let bias = of_bias.map(|deviation| draw("bias", &[channels], deviation)).transpose()?;
        let operation =
            Operation::Convolution(Convolution { geometry, groups: 1, weight, bias, int8: false });
        Ok(self.push(name, &[input], operation, channels))
    }

    /// A tensor that has `value` for each channel of `input`.
    fn filled(&mut self, layer: &str, role: &str, input: Node, value: f32) -> Result<String> {
        check_channels(layer, input.channels)?;
        self.store(layer, role, &[input.channels], &vec![value; input.channels])
    }

    fn store(&mut self, layer: &str, role: &str, shape: &[usize], values: &[f32]) -> Result<String> {
        let name = format!("{layer}.{role}");
        require!(!self.tensors.contains_key(&name), "there is already a tensor {name:?}; rename the layer");
        self.tensors.insert(name.clone(), HostTensor::from_values(shape, values)?);
        Ok(name)
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder")
            .field("input", &self.input)
            .field("layers", &self.layers.len())
            .finish_non_exhaustive()
    }
}
