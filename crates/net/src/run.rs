//! One pass over a graph.

use std::{collections::HashMap, sync::atomic::Ordering::Relaxed};

use sparsefold::{Convolution, Device, Grid, Outcome, PostOp, Result, Rulebook, Sites, Sparse, Tensor};
use sparsefold_core::{
    Rule, invalid,
    ops::{Definition, Geometry, Inputs, SiteRule, reach::Reach},
    require,
};

use crate::{
    Output,
    graph::{Constant, Graph, Layer, Level, Route, Stage, Target, Value},
    host::Uploaded,
    model::description::Input,
};

impl Input {
    /// Checks a sparse tensor that a network with this input is to read on `device`.
    pub fn check(&self, device: &Device, sites: &Sites, features: &Tensor) -> Result<()> {
        let (axes, needed) = (sites.grid().axes(), [sites.rows(), self.channels]);
        require!(axes == self.axes, "the sites have {axes} axes; the network needs {}", self.axes);
        require!(
            features.shape() == needed,
            "the features have shape {:?}; the sites and the network's channels need {needed:?}",
            features.shape()
        );
        let (there, here) = (sites.device(), device.selector());
        require!(there == here, "the sites are on {there}, but the network is on {here}; use one device");
        Ok(())
    }

    /// Checks it likewise, and returns its sites. They lose their grid's bounds if the model was made for a lattice.
    pub fn admit(&self, device: &Device, sites: &Sites, features: &Tensor) -> Result<Sites> {
        self.check(device, sites, features)?;
        let grid = sites.grid();
        require!(
            self.lattice || !grid.is_lattice(),
            "the sites lie on a lattice, but the network needs a grid"
        );
        if self.lattice == grid.is_lattice() {
            return Ok(sites.clone());
        }
        Sites::new(sites.coords().share(), Grid::lattice(grid.batch(), grid.axes())?)
    }
}

/// What is alive at one moment of a run.
pub struct Run<'a> {
    pub device: &'a Device,
    graph: &'a Graph,
    constants: &'a [Uploaded],
    input: (&'a Sites, &'a Tensor),
    values: Vec<Option<Output>>,
    rulebooks: Vec<Option<Rulebook>>,
    /// The sites of each level so far, if the graph [revisits](Graph::revisits_levels) any.
    levels: Option<HashMap<Level, Sites>>,
    /// Rulebooks that other runs have built, which this one uses and adds to.
    pub shared: Option<&'a mut Vec<Rulebook>>,
    /// The fewest rows that any layer has written.
    pub fewest_rows: usize,
    /// The products that each convolution takes through its map. In training its input's gradient is a second.
    pub passes: usize,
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
            levels: graph.revisits_levels().then(|| HashMap::from([(Level::Input, input.0.clone())])),
            shared: None,
            fewest_rows: input.0.rows(),
            passes: 1,
        }
    }

    /// The same run, for one that has only made sites so far and had no need of these.
    pub fn with_tensors(self, constants: &'a [Uploaded], features: &'a Tensor) -> Self {
        Self { constants, input: (self.input.0, features), ..self }
    }

    /// Takes `step` through each layer, and returns the graph's outputs.
    pub fn walk(&mut self, step: impl FnMut(&mut Self, &Layer) -> Result<Output>) -> Result<Vec<Output>> {
        self.advance(None, step)?;
        Ok(self.take(self.graph.outputs()))
    }

    /// Takes `step` through the sparse stage, and returns what it hands over.
    pub fn sparse_stage(
        &mut self,
        step: impl FnMut(&mut Self, &Layer) -> Result<Output>,
    ) -> Result<Vec<Sparse>> {
        self.advance(Some(Stage::Sparse), step)?;
        Ok(self
            .take(self.graph.handed_over())
            .into_iter()
            .map(|Output { sites, features }| (sites, features))
            .collect())
    }

    /// Takes `step` through the final stage from there, and returns the graph's outputs.
    pub fn final_stage(
        &mut self,
        handed_over: Vec<Sparse>,
        step: impl FnMut(&mut Self, &Layer) -> Result<Output>,
    ) -> Result<Vec<Output>> {
        for (value, (sites, features)) in self.graph.handed_over().iter().zip(handed_over) {
            self.values[value.0] = Some(Output { sites, features });
        }
        self.advance(Some(Stage::Final), step)?;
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
            if let Some(levels) = &mut self.levels {
                levels.entry(layer.level).or_insert_with(|| output.sites.clone());
            }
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

    /// Finds the sites of every strided and transposed layer that depend on the input's coords alone.
    ///
    /// The host waits for the number of each level's rows. Here it waits for no features, and can then queue all the
    /// layers without a pause. With `all`, it also finds the sites that operations make together with their features, and
    /// later make again. It returns whether it has found those of every layer of the sparse stage.
    pub fn reach_ahead(&mut self, all: bool) -> Result<bool> {
        let (graph, first) = (self.graph, self.input.0);
        self.levels.get_or_insert_with(|| HashMap::from([(Level::Input, first.clone())]));
        for layer in graph.layers() {
            if all && layer.op.signature().sites == SiteRule::FromCoords {
                let level = |&value| graph.writer(value).map_or(Level::Input, |writer| writer.level);
                let parts = layer.inputs.iter().map(|value| self.sites_of(level(value)));
                let Some(parts) = parts.collect::<Option<Vec<_>>>() else { continue };
                let made = self.device.run(&layer.op, Inputs::default().on(&Vec::from_iter(&parts)))?.sites;
                self.levels.get_or_insert_default().extend(made.map(|sites| (layer.level, sites)));
            }
            let is_due = |route: &Route| {
                matches!(graph.rulebooks()[route.id.0].target, Target::Reached(..))
                    && !route.is_inverse
                    && self.rulebooks[route.id.0].is_none()
            };
            let Some(route) = layer.route.filter(is_due) else { continue };
            let Some(sites) = self.sites_of(graph.rulebooks()[route.id.0].level) else { continue };
            let rulebook = self.find_or_build(route, &sites, layer.level)?;
            self.levels
                .get_or_insert_default()
                .entry(layer.level)
                .or_insert_with(|| rulebook.output().clone());
            self.rulebooks[route.id.0] = Some(rulebook);
        }
        let mut layers = graph.layers().iter().zip(1..);
        Ok(layers.all(|(layer, value)| {
            graph.stage(Value(value)) == Stage::Final || self.sites_of(layer.level).is_some()
        }))
    }

    fn sites_of(&self, level: Level) -> Option<Sites> {
        self.levels.as_ref()?.get(&level).cloned()
    }

    pub fn compute(&mut self, layer: &Layer) -> Result<Output> {
        let device = self.device;
        self.compute_by(layer, |inputs| device.run(&layer.op, inputs))
    }

    /// Gathers what a layer reads, and has `operation` compute it.
    pub fn compute_by(
        &mut self,
        layer: &Layer,
        operation: impl FnOnce(Inputs<'_>) -> Result<Outcome>,
    ) -> Result<Output> {
        if let Some(route) = layer.route.filter(|route| self.rulebooks[route.id.0].is_none()) {
            let sites = self.get(layer.inputs[0]).0.clone();
            self.rulebooks[route.id.0] = Some(self.find_or_build(route, &sites, layer.level)?);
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
        let outcome =
            operation(Inputs { tensors: &tensors, sites, rulebook: rulebook.as_ref(), chain: &chain })?;
        let sites = match outcome.sites {
            Some(made) => self.sites_of(layer.level).unwrap_or(made),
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

    /// The rulebook of a layer that reads `sites` and writes `level`.
    fn find_or_build(&mut self, route: Route, sites: &Sites, level: Level) -> Result<Rulebook> {
        let spec = self.graph.rulebooks()[route.id.0];
        let output = match (spec.target, self.sites_of(level)) {
            (Target::Same, _) => {
                let own = Rulebook::submanifold(sites, &spec.window)?;
                let window = own.forward().window;
                let users = self
                    .graph
                    .layers()
                    .iter()
                    .filter(|layer| layer.route.is_some_and(|its| its.id == route.id));
                own.forward().expected_uses.store(self.passes * users.count(), Relaxed);
                return self.share(
                    sites,
                    |known| known.forward().centre.is_some() && known.forward().window == window,
                    |_| Ok(own),
                );
            }
            (_, Some(known)) => known,
            (Target::Reached(reach, _), None) if !route.is_inverse => {
                let rulebook = self.reach(sites, reach)?;
                if reach.window == spec.window {
                    return Ok(rulebook);
                }
                rulebook.output().clone()
            }
            // Only a layer that leads to no output, and so has not run, can have been the way here.
            (_, None) => {
                return Err(invalid!("the model returns to sites that none of its layers has written"));
            }
        };
        let (input, output) = if route.is_inverse { (&output, sites) } else { (sites, &output) };
        match spec.rule() {
            Some(Rule::Transposed) => Rulebook::transposed_onto(input, output, &spec.window),
            _ => Rulebook::strided_onto(input, output, &spec.window),
        }
    }

    fn reach(&mut self, sites: &Sites, reach: Reach) -> Result<Rulebook> {
        // A rulebook does not say that it was trimmed, so no other run could tell.
        if reach.is_trimmed {
            return self.device.reach(sites, reach);
        }
        let fits = |known: &Rulebook| {
            let map = known.forward();
            (map.window, map.rule, map.centre) == (reach.window, reach.rule, None)
                && reach.grid(&[*sites.grid()]).is_ok_and(|own| own == *known.output().grid())
        };
        self.share(sites, fits, |device| device.reach(sites, reach))
    }

    /// A shared rulebook that reads these sites and fits, or else a new one, which is shared in turn.
    fn share(
        &mut self,
        sites: &Sites,
        fits: impl Fn(&Rulebook) -> bool,
        build: impl FnOnce(&Device) -> Result<Rulebook>,
    ) -> Result<Rulebook> {
        let mut shared = self.shared.iter().flat_map(|shared| shared.iter());
        if let Some(known) = shared.find(|known| known.input().is(sites) && fits(known)) {
            return Ok(known.clone());
        }
        let built = build(self.device)?;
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
