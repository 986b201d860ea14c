//! Runs a graph on a device.

use std::time::Duration;

use sparsefold::{Choice, Convolution, DType, Device, Pass, Result, Rulebook, Sites, Tensor};

use crate::{
    Architecture,
    graph::{Convolve, Geometry, Graph, Layer, Operation, Value},
    seeded::Builder,
};

/// A network whose weights are on a device. Several threads may run it at once.
#[derive(Debug)]
pub struct Network {
    device: Device,
    graph: Graph,
}

/// A network's result.
#[derive(Debug)]
#[non_exhaustive]
pub struct Output {
    /// Where each row lies.
    pub sites: Sites,
    /// One row of features for each row of the sites.
    pub features: Tensor,
}

/// What one layer did in a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerProfile {
    /// Its name, which is unique in its network.
    pub name: String,
    /// `submanifold`, `strided`, `inverse` or `concatenate`.
    pub kind: &'static str,
    /// The rows that it wrote.
    pub rows: usize,
    /// The channels that it wrote.
    pub channels: usize,
    /// How a convolution was computed.
    pub choice: Option<Choice>,
    /// The device's time. The first layer that uses a rulebook pays for building it.
    pub time: Duration,
}

/// A convolution that has just run.
#[expect(missing_docs, reason = "the fields are its operands and its result")]
pub struct Step<'a> {
    pub rulebook: &'a Rulebook,
    pub input: &'a Tensor,
    pub layer: Convolution<'a>,
    pub output: &'a Tensor,
}

impl Network {
    /// A built-in network for input of `channels` channels, with random weights in place of trained ones.
    ///
    /// The weights are the same on every device and platform, before they are rounded to `dtype`.
    /// The network runs with the stream, allocator and policy of `device`.
    pub fn seeded(
        device: &Device,
        architecture: Architecture,
        channels: usize,
        dtype: DType,
    ) -> Result<Self> {
        let mut builder = Builder::new(device, channels, dtype);
        architecture.build(&mut builder)?;
        Ok(Self { device: device.clone(), graph: builder.finish() })
    }

    /// Runs the network on one sparse tensor. Each tensor and rulebook is released after its last use.
    pub fn run(&self, sites: &Sites, features: &Tensor) -> Result<Output> {
        self.walk(sites, features, |run, layer| run.compute(layer))
    }

    /// Runs the network and times each layer, which makes it wait for the device after each.
    pub fn profile(&self, sites: &Sites, features: &Tensor) -> Result<Vec<LayerProfile>> {
        let mut profiles = Vec::new();
        self.walk(sites, features, |run, layer| {
            let (output, time) = self.device.time(|| run.compute(layer))?;
            let (kind, choice) = match &layer.operation {
                Operation::Convolve(layer) => (layer.geometry.name(), Some(run.choice(layer)?)),
                Operation::Concatenate(_) => ("concatenate", None),
            };
            let (rows, channels) = (output.features.rows(), output.features.columns());
            profiles.push(LayerProfile { name: layer.name.clone(), kind, rows, channels, choice, time });
            Ok(output)
        })?;
        Ok(profiles)
    }

    /// Runs the network, and shows each convolution to `visitor`.
    #[doc(hidden)]
    pub fn visit(
        &self,
        sites: &Sites,
        features: &Tensor,
        mut visitor: impl FnMut(&Step<'_>) -> Result<()>,
    ) -> Result<Output> {
        self.walk(sites, features, |run, layer| {
            let result = run.compute(layer)?;
            if let Operation::Convolve(layer) = &layer.operation {
                let (rulebook, input) = (&run.rulebook(layer)?, run.get(layer.input).1);
                visitor(&Step { rulebook, input, layer: layer.parameters(), output: &result.features })?;
            }
            Ok(result)
        })
    }

    fn walk(
        &self,
        sites: &Sites,
        features: &Tensor,
        mut step: impl FnMut(&mut Run<'_>, &Layer) -> Result<Output>,
    ) -> Result<Output> {
        let (values, rulebooks) = (vec![None], vec![None; self.graph.keys()]);
        let mut run = Run { device: &self.device, input: (sites, features), values, rulebooks };
        for (number, layer) in self.graph.layers().iter().enumerate() {
            let output = step(&mut run, layer)?;
            run.values.push(Some(output));
            let (values, key) = self.graph.spent_by(number);
            values.for_each(|value| run.values[value.0] = None);
            if let Some(key) = key {
                run.rulebooks[key.0] = None;
            }
        }
        Ok(run.values.pop().flatten().expect("a graph has a layer"))
    }
}

/// What is alive at one moment of a run.
struct Run<'a> {
    device: &'a Device,
    input: (&'a Sites, &'a Tensor),
    values: Vec<Option<Output>>,
    rulebooks: Vec<Option<Rulebook>>,
}

impl Run<'_> {
    fn get(&self, value: Value) -> (&Sites, &Tensor) {
        if value == Value::INPUT {
            return self.input;
        }
        let Output { sites, features } = self.values[value.0].as_ref().expect("a value outlives its readers");
        (sites, features)
    }

    fn rulebook(&mut self, layer: &Convolve) -> Result<Rulebook> {
        let (sites, _) = self.get(layer.input);
        let built = match (&self.rulebooks[layer.key.0], &layer.geometry) {
            (Some(rulebook), Geometry::Inverse) => return Ok(rulebook.inverse()),
            (Some(rulebook), _) => return Ok(rulebook.clone()),
            (None, Geometry::Submanifold(window)) => Rulebook::submanifold(sites, window)?,
            (None, Geometry::Strided(window)) => self.device.strided(sites, window)?,
            (None, Geometry::Inverse) => unreachable!("an inverse layer follows its strided layer"),
        };
        Ok(self.rulebooks[layer.key.0].insert(built).clone())
    }

    fn compute(&mut self, layer: &Layer) -> Result<Output> {
        match &layer.operation {
            Operation::Convolve(layer) => {
                let (rulebook, mut convolution) = (self.rulebook(layer)?, layer.parameters());
                if let Some(residual) = layer.residual {
                    convolution = convolution.with_residual(self.get(residual).1);
                }
                let features = self.device.convolve(&rulebook, self.get(layer.input).1, &convolution)?;
                Ok(Output { sites: rulebook.output().clone(), features })
            }
            Operation::Concatenate(parts) => {
                let [(sites, first), (_, second)] = parts.map(|part| self.get(part));
                Ok(Output { sites: sites.clone(), features: self.device.concatenate(&[first, second])? })
            }
        }
    }

    fn choice(&mut self, layer: &Convolve) -> Result<Choice> {
        self.device.choice(Pass::Forward, &self.rulebook(layer)?, &layer.parameters())
    }
}
