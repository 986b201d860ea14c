//! One pass over a graph.

use sparsefold::{Convolution, Device, Grid, PostOp, Result, Rulebook, Sites, Sparse, Tensor};

use crate::{
    Output,
    graph::{Convolve, Graph, Joint, Key, Layer, Operation, Sampling, Stage, Value},
    host::Uploaded,
};

/// What is alive at one moment of a run.
pub struct Run<'a> {
    pub device: &'a Device,
    graph: &'a Graph,
    constants: &'a [Uploaded],
    input: (&'a Sites, &'a Tensor),
    values: Vec<Option<Output>>,
    rulebooks: Vec<Option<Rulebook>>,
}

impl<'a> Run<'a> {
    pub fn new(
        device: &'a Device,
        graph: &'a Graph,
        constants: &'a [Uploaded],
        input: (&'a Sites, &'a Tensor),
    ) -> Self {
        Self {
            device,
            graph,
            constants,
            input,
            values: (0..=graph.layers().len()).map(|_| None).collect(),
            rulebooks: vec![None; graph.joints().len()],
        }
    }

    /// Takes `step` through each layer, and returns the graph's outputs.
    pub fn walk(mut self, step: impl FnMut(&mut Self, &Layer) -> Result<Output>) -> Result<Vec<Output>> {
        self.advance(None, step)?;
        Ok(self.take(self.graph.outputs()))
    }

    /// Computes the sparse stage, and returns what it hands over.
    pub fn sparse_stage(mut self) -> Result<Vec<Sparse>> {
        self.advance(Some(Stage::Sparse), Self::compute)?;
        Ok(self
            .take(self.graph.handed_over())
            .into_iter()
            .map(|Output { sites, features }| (sites, features))
            .collect())
    }

    /// Computes the final stage from that, and returns the graph's outputs.
    pub fn final_stage(mut self, handed_over: Vec<Sparse>) -> Result<Vec<Output>> {
        for (value, (sites, features)) in self.graph.handed_over().iter().zip(handed_over) {
            self.values[value.0] = Some(Output { sites, features });
        }
        self.advance(Some(Stage::Final), Self::compute)?;
        Ok(self.take(self.graph.outputs()))
    }

    /// Takes `step` through one stage's layers or all, and releases each tensor and rulebook after its last use.
    fn advance(
        &mut self,
        stage: Option<Stage>,
        mut step: impl FnMut(&mut Self, &Layer) -> Result<Output>,
    ) -> Result<()> {
        let graph = self.graph;
        for (number, layer) in graph.layers().iter().enumerate() {
            if stage.is_some_and(|stage| stage != graph.stage(Value(number + 1))) {
                continue;
            }
            self.values[number + 1] = Some(step(self, layer)?);
            let (values, key) = graph.spent_by(number);
            values.for_each(|value| self.values[value.0] = None);
            if let Some(key) = key {
                self.rulebooks[key.0] = None;
            }
        }
        Ok(())
    }

    fn take(&mut self, values: &[Value]) -> Vec<Output> {
        values.iter().filter_map(|value| self.values[value.0].take()).collect()
    }

    pub fn compute(&mut self, layer: &Layer) -> Result<Output> {
        if let Some(key) = layer.key().filter(|key| self.rulebooks[key.0].is_none()) {
            self.rulebooks[key.0] =
                Some(self.build(&self.graph.joints()[key.0], self.get(layer.inputs[0]).0)?);
        }
        let (device, (sites, input)) = (self.device, self.get(layer.inputs[0]));
        let (sites, features) = match layer.operation {
            Operation::Convolve(convolve) => {
                self.with_convolution(layer, convolve, |rulebook, convolution| {
                    Ok((rulebook.output().clone(), device.convolve(rulebook, input, convolution)?))
                })?
            }
            Operation::Apply => (sites.clone(), device.apply(input, &self.chain(layer))?),
            Operation::Pool(pooling, key) => {
                let rulebook = self.rulebook(key);
                (rulebook.output().clone(), device.pool(pooling, rulebook, input)?)
            }
            Operation::GlobalPool(pooling) => {
                (samples(device, sites.grid())?, device.global_pool(pooling, sites, input)?)
            }
            Operation::Densify(layout) => (sites.clone(), device.densify(layout, sites, input)?),
            Operation::Concatenate => {
                let parts: Vec<_> = layer.inputs.iter().map(|&part| self.get(part).1).collect();
                (sites.clone(), device.concatenate(&parts)?)
            }
        };
        Ok(Output { sites, features })
    }

    /// Shows `work` the operands of a convolution whose rulebook has been built.
    pub fn with_convolution<T>(
        &self,
        layer: &Layer,
        Convolve { key, inverse, weight, groups, .. }: Convolve,
        work: impl FnOnce(&Rulebook, &Convolution<'_>) -> Result<T>,
    ) -> Result<T> {
        let (rulebook, chain) = (self.rulebook(key), self.chain(layer));
        let convolution = self.constants[weight.0].convolution().with_groups(groups).with_post_ops(&chain);
        if inverse { work(&rulebook.inverse(), &convolution) } else { work(rulebook, &convolution) }
    }

    pub fn get(&self, value: Value) -> (&Sites, &Tensor) {
        if value == Value::INPUT {
            return self.input;
        }
        let Output { sites, features } = self.values[value.0].as_ref().expect("a value outlives its readers");
        (sites, features)
    }

    fn rulebook(&self, key: Key) -> &Rulebook {
        self.rulebooks[key.0].as_ref().expect("a rulebook outlives its users")
    }

    fn chain(&self, layer: &Layer) -> Vec<PostOp<'_>> {
        layer.chain.iter().map(|link| link.bind(self.constants, |value| self.get(value).1)).collect()
    }

    fn build(&self, joint: &Joint, sites: &Sites) -> Result<Rulebook> {
        match joint.sampling {
            Sampling::Submanifold => Rulebook::submanifold(sites, &joint.window),
            Sampling::Strided => self.device.strided(sites, &joint.window),
            Sampling::Transposed { .. } => {
                self.device.transposed_within(sites, &joint.window, joint.output_grid(sites.grid())?.shape())
            }
        }
    }
}

/// One cell for each sample of a grid.
fn samples(device: &Device, grid: &Grid) -> Result<Sites> {
    let (batch, width) = (grid.batch() as usize, 1 + grid.axes());
    let mut coords = crate::host::reserved(batch.saturating_mul(width))?;
    coords.extend((0..batch * width).map(|at| if at % width == 0 { (at / width) as i32 } else { 0 }));
    Sites::new(device.upload(&coords, &[batch, width])?, Grid::new(grid.batch(), &vec![1; grid.axes()])?)
}
