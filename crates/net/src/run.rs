//! One pass over a graph.

use sparsefold::{Convolution, Device, Grid, PostOp, Result, Rulebook, Sites, Sparse, Tensor};
use sparsefold_core::ops::{Definition, Geometry, Inputs, SiteRule};

use crate::{
    Output,
    graph::{Constant, Graph, Layer, RulebookSpec, Stage, Value},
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
    /// Rulebooks that other runs have built, which this one uses and adds to.
    pub shared: Option<&'a mut Vec<Rulebook>>,
    /// The fewest rows that any layer has written.
    pub fewest_rows: usize,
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
            rulebooks: vec![None; graph.rulebooks().len()],
            shared: None,
            fewest_rows: input.0.rows(),
        }
    }

    /// Takes `step` through each layer, and returns the graph's outputs.
    pub fn walk(&mut self, step: impl FnMut(&mut Self, &Layer) -> Result<Output>) -> Result<Vec<Output>> {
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
    pub fn final_stage(&mut self, handed_over: Vec<Sparse>) -> Result<Vec<Output>> {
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
            let output = step(self, layer)?;
            self.fewest_rows = self.fewest_rows.min(output.sites.rows());
            self.values[number + 1] = Some(output);
            let (values, rulebook) = graph.spent_by(number);
            values.for_each(|value| self.values[value.0] = None);
            if let Some(id) = rulebook {
                self.rulebooks[id.0] = None;
            }
        }
        Ok(())
    }

    fn take(&mut self, values: &[Value]) -> Vec<Output> {
        values.iter().filter_map(|value| self.values[value.0].take()).collect()
    }

    pub fn compute(&mut self, layer: &Layer) -> Result<Output> {
        if let Some(id) = layer.route.map(|route| route.id).filter(|id| self.rulebooks[id.0].is_none()) {
            let sites = self.get(layer.inputs[0]).0.clone();
            self.rulebooks[id.0] = Some(self.find_or_build(&self.graph.rulebooks()[id.0], &sites)?);
        }
        let (signature, rulebook, chain) = (layer.op.signature(), self.rulebook(layer), self.chain(layer));
        let (all_sites, mut tensors): (Vec<_>, Vec<_>) = layer
            .inputs
            .iter()
            .map(|&value| self.get(value))
            .map(|(sites, features)| (sites, Some(features)))
            .unzip();
        tensors.extend(
            layer.constants.iter().map(|constant| constant.map(|constant| self.constant(constant).tensor())),
        );
        tensors.extend(layer.convolution().map(|(weight, _)| self.constant(weight).compressed()));
        let own = all_sites[usize::from(signature.reads_samples)];
        let sites = match signature.geometry {
            Geometry::Rulebook => &[][..],
            Geometry::SeveralSites => &all_sites,
            Geometry::None | Geometry::Sites => &[own],
        };
        let outcome = self.device.run(
            &layer.op,
            Inputs { tensors: &tensors, sites, rulebook: rulebook.as_ref(), chain: &chain },
        )?;
        let sites = match outcome.sites {
            Some(made) => made,
            None if signature.sites == SiteRule::Samples => samples(self.device, own.grid())?,
            None => rulebook.as_ref().map_or(own, Rulebook::output).clone(),
        };
        Ok(Output { sites, features: outcome.tensors.into_result() })
    }

    /// If the layer is a convolution whose rulebook has been built, shows `work` its operands.
    pub fn with_convolution<T>(
        &self,
        layer: &Layer,
        work: impl FnOnce(&Rulebook, &Convolution<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(((weight, groups), rulebook)) = layer.convolution().zip(self.rulebook(layer)) else {
            return Ok(None);
        };
        work(
            &rulebook,
            &self.constant(weight).convolution().with_groups(groups).with_post_ops(&self.chain(layer)),
        )
        .map(Some)
    }

    pub fn get(&self, value: Value) -> (&Sites, &Tensor) {
        if value == Value::INPUT {
            return self.input;
        }
        let Output { sites, features } = self.values[value.0].as_ref().expect("a value outlives its readers");
        (sites, features)
    }

    /// The layer's rulebook, if it has one and that has been built.
    pub fn rulebook(&self, layer: &Layer) -> Option<Rulebook> {
        let route = layer.route?;
        self.rulebooks[route.id.0]
            .as_ref()
            .map(|rulebook| if route.is_inverse { rulebook.inverse() } else { rulebook.clone() })
    }

    fn constant(&self, constant: Constant) -> &Uploaded {
        &self.constants[constant.0]
    }

    fn chain<'s>(&'s self, layer: &'s Layer) -> Vec<PostOp<'s>> {
        layer
            .chain
            .iter()
            .map(|step| step.bind(|&constant| self.constant(constant).tensor(), |value| self.get(value).1))
            .collect()
    }

    fn find_or_build(&mut self, spec: &RulebookSpec, sites: &Sites) -> Result<Rulebook> {
        let submanifold =
            spec.reach.is_none().then(|| Rulebook::submanifold(sites, &spec.window)).transpose()?;
        let is_same = |known: &&Rulebook| {
            let (map, grid) = (known.forward(), known.output().grid());
            known.input().is(sites)
                && match (spec.reach, &submanifold) {
                    (Some(reach), _) => {
                        (map.window, map.rule, map.centre) == (reach.window, reach.rule, None)
                            && reach.grid(&[*sites.grid()]).is_ok_and(|own| own == *grid)
                    }
                    (None, own) => {
                        map.centre.is_some() && own.iter().all(|own| own.forward().window == map.window)
                    }
                }
        };
        if let Some(known) = self.shared.iter().flat_map(|shared| shared.iter()).find(is_same) {
            return Ok(known.clone());
        }
        let built = spec.reach.map(|reach| self.device.reach(sites, reach)).transpose()?.or(submanifold);
        let built = built.expect("a rulebook is of one kind or the other");
        self.shared.iter_mut().for_each(|shared| shared.push(built.clone()));
        Ok(built)
    }
}

/// One cell for each sample of a grid.
fn samples(device: &Device, grid: &Grid) -> Result<Sites> {
    let (batch, width) = (grid.batch() as usize, 1 + grid.axes());
    let mut coords = crate::host::reserved(batch.saturating_mul(width))?;
    coords.extend((0..batch * width).map(|at| if at % width == 0 { (at / width) as i32 } else { 0 }));
    Sites::new(device.upload(&coords, &[batch, width])?, Grid::new(grid.batch(), &vec![1; grid.axes()])?)
}
