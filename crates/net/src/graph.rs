//! A network as a list of layers, each of which reads the results of earlier ones.

use sparsefold::{Convolution, Tensor, Window};

/// A sparse tensor in a graph: 0 is the input, and `n + 1` is the result of layer `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(pub usize);

impl Value {
    pub const INPUT: Self = Self(0);
}

/// The number of a rulebook. The layers that share a key share its tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub usize);

/// Which rows a convolution joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Geometry {
    Submanifold(Window),
    Strided(Window),
    /// The way back through the strided layer that has the same key.
    Inverse,
}

impl Geometry {
    pub fn name(self) -> &'static str {
        match self {
            Self::Submanifold(_) => "submanifold",
            Self::Strided(_) => "strided",
            Self::Inverse => "inverse",
        }
    }
}

/// `relu(convolution(input) + bias + residual)`.
#[derive(Debug)]
pub struct Convolve {
    pub input: Value,
    pub geometry: Geometry,
    pub key: Key,
    pub weight: Tensor,
    pub bias: Tensor,
    pub residual: Option<Value>,
    pub relu: bool,
}

impl Convolve {
    /// All of the layer but its residual.
    pub fn parameters(&self) -> Convolution<'_> {
        let convolution = Convolution::new(&self.weight).with_bias(&self.bias);
        if self.relu { convolution.with_relu() } else { convolution }
    }
}

#[derive(Debug)]
pub enum Operation {
    Convolve(Box<Convolve>),
    /// The channels of two values that have the same sites.
    Concatenate([Value; 2]),
}

#[derive(Debug)]
pub struct Layer {
    pub name: String,
    pub operation: Operation,
}

impl Layer {
    pub fn reads(&self) -> impl Iterator<Item = Value> {
        let values = match &self.operation {
            Operation::Convolve(layer) => [Some(layer.input), layer.residual],
            Operation::Concatenate(parts) => parts.map(Some),
        };
        values.into_iter().flatten()
    }

    pub fn key(&self) -> Option<Key> {
        match &self.operation {
            Operation::Convolve(layer) => Some(layer.key),
            Operation::Concatenate(_) => None,
        }
    }
}

/// Layers in the order in which they run. The last one's result is the output.
#[derive(Debug, Default)]
pub struct Graph {
    layers: Vec<Layer>,
    /// For each value and each key, the last layer that needs it.
    last_readers: Vec<usize>,
    last_users: Vec<usize>,
}

impl Graph {
    /// Appends a layer, which reads only earlier values, and returns its result.
    pub fn push(&mut self, layer: Layer) -> Value {
        let number = self.layers.len();
        self.last_readers.push(number);
        layer.reads().for_each(|value| self.last_readers[value.0] = number);
        if let Some(Key(key)) = layer.key() {
            self.last_users.resize(self.keys().max(key + 1), number);
            self.last_users[key] = number;
        }
        self.layers.push(layer);
        Value(number + 1)
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The number of rulebooks.
    pub fn keys(&self) -> usize {
        self.last_users.len()
    }

    /// The values and the rulebook that nothing needs after layer `number`.
    pub fn spent_by(&self, number: usize) -> (impl Iterator<Item = Value>, Option<Key>) {
        let layer = &self.layers[number];
        let values = layer.reads().filter(move |value| self.last_readers[value.0] == number);
        (values, layer.key().filter(|key| self.last_users[key.0] == number))
    }
}
