//! Checks a description against the shapes of its tensors, and works out where each value's rows lie.
//!
//! Each operation's own definition checks it, on tensors that have shapes and no memory. Everything that reads a [`Model`](super::Model) relies on these checks, and repeats none of them.

use std::collections::{BTreeMap, HashMap, HashSet};

use sparsefold::{DType, Grid, Layout, PostOp, Result, Rulebook, Sites, Tensor, Window};
use sparsefold_core::{
    MAX_AXES, Op, Rule, invalid,
    ops::{
        self, Definition, Inputs, SiteRule,
        check::{check_channels, check_exactly, check_float},
        reach::Reach,
    },
    require,
};

use super::{
    Model, OutputInfo, OutputKind,
    description::{Convolution, Cover, Description, Geometry, Layer, Lowered, Operation},
};
use crate::graph::{Level, Route, RulebookId, RulebookSpec, Target, Value};

/// The extent of each axis of the grid that layers are checked on. Only its number of axes is meant to count.
const ANY_EXTENT: u32 = 1 << 10;
const MAX_NAME_BYTES: usize = 1024;

/// What is known of a value before any input arrives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub level: Level,
    pub axes: usize,
    pub channels: usize,
    pub dense: Option<Layout>,
    /// The rulebook of the layer that writes it.
    pub route: Option<Route>,
    pub has_scale: bool,
}

/// What follows from a valid description.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Structure {
    /// One for each value.
    pub shapes: Vec<Shape>,
    /// Layers with the same geometry on the same sites share one.
    pub rulebooks: Vec<RulebookSpec>,
    pub outputs: Vec<OutputInfo>,
}

/// The levels that an operation reads, and any value that decides which sites it makes of them.
type Sources = (Vec<Level>, Option<usize>);

struct Checker<'a> {
    /// Each tensor serves one layer, so that a model takes memory in proportion to its file.
    unused: BTreeMap<&'a str, &'a [usize]>,
    rulebook_ids: HashMap<RulebookSpec, RulebookId>,
    /// The operations that have made levels.
    makers: HashMap<Sources, Vec<(Op, Level)>>,
    /// The first rulebook that writes what an operation makes of a level.
    reached: HashMap<(Level, Reach), RulebookId>,
    is_lattice: bool,
    structure: Structure,
}

pub fn check<'a>(
    description: &Description,
    tensors: impl Iterator<Item = (&'a str, &'a [usize])>,
) -> Result<Structure> {
    let Description { input, layers, outputs, voxelization, classes } = description;
    let (axes, channels) = (input.axes, input.channels);
    require!((1..=MAX_AXES).contains(&axes), "the input has {axes} axes; it needs 1 to {MAX_AXES}");
    check_channels("the input", channels)?;
    check_float("the input", input.dtype)?;
    let most = Model::MAX_LAYERS;
    require!(layers.len() <= most, "there are {} layers; the limit is {most}", layers.len());
    voxelization.as_ref().map_or(Ok(()), |voxelization| voxelization.check(axes, channels))?;
    require!(
        voxelization.is_none() || !input.lattice,
        "a voxelization makes a grid, but the input is a lattice"
    );
    classes.iter().try_for_each(|name| check_name(name))?;

    let shapes =
        vec![Shape { level: Level::Input, axes, channels, dense: None, route: None, has_scale: false }];
    let structure = Structure { shapes, ..Structure::default() };
    let mut checker = Checker {
        unused: tensors.collect(),
        rulebook_ids: HashMap::new(),
        makers: HashMap::new(),
        reached: HashMap::new(),
        is_lattice: input.lattice,
        structure,
    };
    for (number, layer) in layers.iter().enumerate() {
        check_name(&layer.name)?;
        let shape = checker.layer(layer).map_err(|why| invalid!("layer {number} ({}): {why}", layer.name))?;
        checker.structure.shapes.push(shape);
    }
    if let Some(name) = checker.unused.keys().next() {
        return Err(invalid!("no layer uses the tensor {name:?}"));
    }

    let mut structure = checker.structure;
    require!(!outputs.is_empty(), "there is no output");
    let (mut names, mut values) = (HashSet::new(), HashSet::new());
    for output in outputs {
        let (name, Value(value)) = (&output.name, output.value);
        check_name(name)?;
        require!((1..=layers.len()).contains(&value), "the output {name:?} is value {value}, of no layer");
        require!(names.insert(name) && values.insert(value), "the output {name:?} repeats another");
        let shape = structure.shapes[value];
        let kind = match shape {
            Shape { dense: Some(layout), .. } => OutputKind::Dense(layout),
            Shape { level: Level::Samples, .. } => OutputKind::Pooled,
            _ => OutputKind::Sparse,
        };
        structure.outputs.push(OutputInfo { name: name.clone(), channels: shape.channels, kind });
    }
    let scores = structure.outputs[0].channels;
    require!(
        classes.is_empty() || classes.len() == scores,
        "there are {} class names, but the first output has {scores} channels",
        classes.len()
    );
    Ok(structure)
}

/// Names are shown on terminals and passed to C.
fn check_name(name: &str) -> Result<()> {
    require!(name.len() <= MAX_NAME_BYTES, "a name has {} bytes; the limit is {MAX_NAME_BYTES}", name.len());
    require!(!name.contains(char::is_control), "the name {name:?} has a control character");
    Ok(())
}

impl Shape {
    fn sites(&self, is_lattice: bool) -> Result<Sites> {
        Sites::meta(Grid::with_shape(1, &vec![if is_lattice { 0 } else { ANY_EXTENT }; self.axes])?)
    }

    fn features(&self, rows: usize) -> Result<Tensor> {
        Tensor::meta(DType::F32, &[rows, self.channels])
    }
}

impl Checker<'_> {
    fn layer(&mut self, layer: &Layer) -> Result<Shape> {
        let lowered = layer.lower();
        let inputs = self.inputs(layer, &lowered)?;
        let (op, signature) = (lowered.op, lowered.op.signature());
        let first = inputs[usize::from(signature.reads_samples)];
        require!(
            layer.operation.numbers().iter().flatten().all(|number| number.is_finite()),
            "it has a number too large for f32"
        );
        require!(
            layer.scale.is_none_or(|scale| scale.is_normal() && scale > 0.0),
            "its scale must be positive and finite"
        );
        let is_int8 = matches!(layer.operation, Operation::Convolution(Convolution { int8: true, .. }));
        require!(first.has_scale || !is_int8, "it is int8, but its input has no scale");

        let onto = lowered.onto.map(|value| self.input(value)).transpose()?;
        let route =
            lowered.geometry.as_ref().map(|geometry| self.route(geometry, first, onto)).transpose()?;
        let outputs = self.ask_definition(&lowered, &inputs, route)?;
        let [result, coords] =
            [outputs.first(), outputs.last()].map(|output| output.and_then(Option::as_ref));
        let (result, coords) = result.zip(coords).ok_or_else(|| invalid!("it has no result"))?;
        let mut shape =
            Shape { channels: result.columns(), route, has_scale: layer.scale.is_some(), ..first };
        if let Op::Densify(densify) = op {
            (shape.dense, shape.channels) = (Some(densify.layout), first.channels);
        }
        check_channels("its result", shape.channels)?;
        shape.level = match (signature.sites, route) {
            (SiteRule::Same, None) => first.level,
            (SiteRule::Same, Some(route)) => route.output(&self.structure.rulebooks),
            (SiteRule::Samples, _) => Level::Samples,
            (SiteRule::FromCoords | SiteRule::FromValues, _) => {
                shape.axes = coords.columns() - 1;
                self.level_made_by(op, layer, &inputs)
            }
        };
        Ok(shape)
    }

    /// The shapes of a layer's inputs, if there are the right number of them on the right sites.
    fn inputs(&self, layer: &Layer, lowered: &Lowered<'_>) -> Result<Vec<Shape>> {
        let mut inputs = layer.inputs.iter().map(|&value| self.input(value)).collect::<Result<Vec<_>>>()?;
        if lowered.onto.is_some() {
            inputs.remove(1);
        }
        let signature = lowered.op.signature();
        let has_parts = signature.geometry == ops::Geometry::SeveralSites;
        let values = lowered.values.unwrap_or(inputs.len().max(if has_parts { 1 } else { 2 }));
        let needed = values + lowered.chain.iter().filter(|step| step.value().is_some()).count();
        require!(inputs.len() == needed, "it has {} inputs, and needs {needed}", inputs.len());
        let (pooled, others) = inputs.split_at(signature.reads_samples.into());
        require!(pooled.iter().all(|input| input.level == Level::Samples), "its first input is not pooled");
        require!(
            has_parts || others.iter().all(|input| input.level == others[0].level),
            "its inputs have different sites"
        );
        Ok(inputs)
    }

    fn input(&self, Value(value): Value) -> Result<Shape> {
        let shape = self.structure.shapes.get(value);
        let shape = shape.ok_or_else(|| invalid!("it reads value {value}, which no earlier layer writes"))?;
        require!(shape.dense.is_none(), "it reads value {value}, which is dense and can only be an output");
        Ok(*shape)
    }

    /// Has the operation's definition check the layer on a scan of no rows, and describe its outputs.
    fn ask_definition(
        &mut self,
        lowered: &Lowered<'_>,
        inputs: &[Shape],
        route: Option<Route>,
    ) -> Result<ops::Tensors> {
        let signature = lowered.op.signature();
        let (values, others) = inputs.split_at(lowered.values.unwrap_or(inputs.len()));
        let rows = |number| usize::from(number == 0 && signature.reads_samples);
        let features =
            values.iter().enumerate().map(|(number, input)| input.features(rows(number)).map(Some));
        let parameters = lowered.parameters.iter().map(|name| name.map(|name| self.take(name)).transpose());
        let tensors = features.chain(parameters).collect::<Result<Vec<_>>>()?;
        if let (Op::Convolve(_), [_, Some(weight)]) = (lowered.op, &*tensors) {
            require!(
                weight.shape().len() == 3,
                "its weight has shape {:?}; it must be [out, offsets, in]",
                weight.shape()
            );
        }

        let parts = if signature.geometry == ops::Geometry::SeveralSites {
            values
        } else {
            &values[signature.reads_samples.into()..][..1]
        };
        let sites = parts.iter().map(|part| part.sites(self.is_lattice)).collect::<Result<Vec<_>>>()?;
        let window = route.map(|route| self.structure.rulebooks[route.id.0].window);
        let rulebook = window.map(|window| Rulebook::submanifold(&sites[0], &window)).transpose()?;

        let operand = others.first().map(|input| input.features(0)).transpose()?;
        let steps =
            lowered.chain.iter().map(|step| step.map(|name| self.take(name))).collect::<Result<Vec<_>>>()?;
        let chain = Vec::from_iter(
            steps
                .iter()
                .map(|step| step.bind(|tensor| tensor, |_| operand.as_ref().expect("it was counted"))),
        );
        if let [PostOp::Cast(dtype)] = *chain {
            check_float("its result", dtype)?;
        }
        if let Some((names, epsilon)) = lowered.statistics {
            require!(epsilon >= 0.0, "its epsilon, {epsilon}, is negative");
            for name in names {
                check_exactly(
                    &format!("the tensor {name:?}"),
                    &self.take(name)?,
                    DType::F32,
                    &[inputs[0].channels],
                )?;
            }
        }
        let (tensors, sites) = (
            Vec::from_iter(tensors.iter().map(Option::as_ref)),
            Vec::from_iter(sites.iter().filter(|_| rulebook.is_none())),
        );
        lowered.op.check(&Inputs {
            tensors: &tensors,
            sites: &sites,
            rulebook: rulebook.as_ref(),
            chain: &chain,
        })
    }

    /// The rulebook through which a layer reads `input`, and writes any sites that it is given.
    fn route(&mut self, geometry: &Geometry, input: Shape, onto: Option<Shape>) -> Result<Route> {
        let (window, reach) = match *geometry {
            Geometry::Linear => (Window::point(input.axes)?, None),
            Geometry::Submanifold { ref kernel, ref dilation } => {
                (Window::new(kernel)?.with_dilation(dilation)?, None)
            }
            Geometry::Strided { window, sites } => {
                require!(
                    sites.is_none() || self.is_lattice,
                    "only a layer on a lattice can choose its sites"
                );
                let reach = match sites {
                    None if self.is_lattice => Reach::strided(window.tiling()?),
                    None | Some(Cover::Reached) => Reach::strided(window),
                    Some(Cover::Trimmed) => Reach::trimmed(window),
                };
                (window, Some(reach))
            }
            Geometry::Transposed { window, ref growth } => {
                require!(growth.len() == input.axes, "its growth needs {} values", input.axes);
                (window, Some(Reach::transposed(window, growth.iter().map(|&cells| cells.into()))))
            }
            Geometry::Inverse => {
                let Level::Resampled(id) = input.level else {
                    return Err(invalid!("it is inverse, but no strided or transposed layer made its sites"));
                };
                return Ok(Route { id, is_inverse: true });
            }
        };
        let axes = window.axes().len();
        require!(axes == input.axes, "its kernel has {axes} axes, and the input {}", input.axes);
        let rulebooks = &mut self.structure.rulebooks;
        let next = RulebookId(rulebooks.len());
        let target = match (reach, onto) {
            (None, _) => Target::Same,
            (Some(reach), None) => {
                Target::Reached(reach, *self.reached.entry((input.level, reach)).or_insert(next))
            }
            (Some(reach), Some(onto)) => {
                let are_sparse = input.level != Level::Samples && onto.level != Level::Samples;
                require!(
                    are_sparse && onto.axes == axes,
                    "its two inputs must both have sites of {axes} axes"
                );
                // A layer that joins the same pairs the other way has the tables already.
                let is_reverse = |spec: &RulebookSpec| {
                    (spec.level, spec.output(), spec.window, spec.rule().map(Rule::reversed))
                        == (onto.level, input.level, window, Some(reach.rule))
                };
                if let Some(id) = rulebooks.iter().position(is_reverse) {
                    return Ok(Route { id: RulebookId(id), is_inverse: true });
                }
                Target::Given(onto.level, reach.rule)
            }
        };
        let spec = RulebookSpec { level: input.level, window, target };
        let id = *self.rulebook_ids.entry(spec).or_insert_with(|| {
            rulebooks.push(spec);
            next
        });
        Ok(Route { id, is_inverse: false })
    }

    /// The level of a layer that makes sites. An equal operation on equal levels and the same deciding value shares it.
    fn level_made_by(&mut self, op: Op, layer: &Layer, inputs: &[Shape]) -> Level {
        let decider = layer.inputs.last().filter(|_| op.signature().sites == SiteRule::FromValues);
        let makers = self
            .makers
            .entry((inputs.iter().map(|input| input.level).collect(), decider.map(|value| value.0)))
            .or_default();
        if let Some(&(_, level)) = makers.iter().find(|(known, _)| *known == op) {
            return level;
        }
        let level = Level::Made(self.structure.shapes.len());
        makers.push((op, level));
        level
    }

    fn take(&mut self, name: &str) -> Result<Tensor> {
        let shape = self.unused.remove(name);
        Tensor::meta(
            DType::F32,
            shape.ok_or_else(|| invalid!("the tensor {name:?} is missing, or serves another layer"))?,
        )
    }
}
