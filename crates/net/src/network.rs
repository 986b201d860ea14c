//! A model on a device.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use sparsefold::{
    Blueprint, Choice, Convolution, DType, Device, ExecutionContext, Form, Pass, Replayer, Result, Rulebook,
    Sites, Tensor,
};
use sparsefold_core::{Op, invalid, ops::Definition, require};

use crate::{
    Architecture, Builder, Model, OutputInfo, OutputKind, Voxelization,
    fuse::{Fused, fuse},
    graph::{Graph, Layer},
    host::Uploaded,
    model::description::Input,
    run::Run,
};

/// A fused [`Model`] whose weights are on a device. Several threads may run it at once.
///
/// On a GPU the first run goes layer by layer, and learns how many rows each layer makes. Later runs replay a
/// recording that has room for an eighth more, and wait for the device once. A larger scan goes layer by layer
/// again, and widens those bounds.
#[derive(Debug)]
pub struct Network {
    device: Device,
    graph: Graph,
    constants: Vec<Uploaded>,
    replayer: Replayer,
    /// Whether its kernels have been compiled ahead.
    is_prepared: AtomicBool,
    dtype: DType,
    input: Input,
    outputs: Vec<OutputInfo>,
    classes: Vec<String>,
    voxelization: Option<Voxelization>,
}

/// One of a network's results.
#[derive(Debug)]
#[non_exhaustive]
pub struct Output {
    /// Where each row lies.
    pub sites: Sites,
    /// One row of features for each row of the sites, unless the output is [dense](crate::OutputKind::Dense).
    pub features: Tensor,
}

/// What one layer did in a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerProfile {
    /// The name of the first of the model's layers that were fused into it.
    pub name: String,
    /// `submanifold`, `strided`, `transposed` or `inverse` for a convolution, or else `elementwise`, `pool`,
    /// `global pool`, `dense`, `concatenate` or the name of another operation, such as `layer norm`.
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
pub struct Convolved<'a> {
    /// The rows that it joined.
    pub rulebook: &'a Rulebook,
    /// The features that it read.
    pub input: &'a Tensor,
    /// Its weight and its chain.
    pub layer: Convolution<'a>,
    /// The features that it wrote.
    pub output: &'a Tensor,
}

impl Network {
    /// Starts the [`Model`] of a new network, whose input has so many spatial axes and channels.
    pub fn builder(axes: usize, channels: usize) -> Result<Builder> {
        Builder::new(axes, channels)
    }

    /// Loads a model's file, to run in the type in which it was exported, or in that of the device's bundle.
    pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        let model = Model::load(path)?;
        Self::new(device, &model, device.bundle().map_or(model.dtype(), |bundle| bundle.dtype()))
    }

    /// Fuses a model to run in `dtype`, copies its weights to the device, and waits for them.
    ///
    /// The network runs with the stream, allocator and policy of `device`. If that has a
    /// [bundle](Device::with_bundle), it must be this model's.
    pub fn new(device: &Device, model: &Model, dtype: DType) -> Result<Self> {
        if let Some(subject) = device.bundle().map(|bundle| bundle.subject()) {
            let (name, own) = (&subject.name, subject.dtype);
            require!(
                subject.checksum == model.checksum(),
                "the kernel bundle is for another model, {name:?}; compile one for this"
            );
            require!(
                own == dtype,
                "the kernel bundle is for {name:?} in {own}, and not in {dtype}; compile it with --dtype {dtype}"
            );
        }
        let Fused { graph, constants } = fuse(model, dtype)?;
        let constants =
            constants.into_iter().map(|constant| constant.upload(device)).collect::<Result<_>>()?;
        // After this, any stream may read the weights.
        device.synchronize()?;
        Ok(Self {
            device: device.clone(),
            graph,
            constants,
            replayer: Replayer::default(),
            is_prepared: AtomicBool::new(false),
            dtype,
            input: model.description.input,
            outputs: model.outputs().into(),
            classes: model.classes().into(),
            voxelization: model.voxelization().cloned(),
        })
    }

    /// The network of [`Model::seeded`].
    pub fn seeded(
        device: &Device,
        architecture: Architecture,
        channels: usize,
        dtype: DType,
    ) -> Result<Self> {
        Self::new(device, &Model::seeded(architecture, channels)?, dtype)
    }

    /// Fixes the bounds: the input and each layer's output may have at most `rows` rows, and a scan that needs
    /// more is an error. A GPU then makes room for that many at once, and no row count makes it record again.
    pub fn with_row_bound(self, rows: usize) -> Self {
        Self { replayer: Replayer::fixed(rows), ..self }
    }

    /// The bytes of device memory that it keeps between runs, beside its weights.
    pub fn reserved_bytes(&self) -> usize {
        self.replayer.bytes()
    }

    /// The tensors that hold its weights.
    #[doc(hidden)]
    pub fn weights(&self) -> impl Iterator<Item = &Tensor> {
        self.constants.iter().flat_map(|constant| [Some(constant.tensor()), constant.compressed()]).flatten()
    }

    /// The device that holds its weights.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The type in which it computes. Input of another float type is cast first.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// See [`Model::axes`].
    pub fn axes(&self) -> usize {
        self.input.axes
    }

    /// See [`Model::channels`].
    pub fn channels(&self) -> usize {
        self.input.channels
    }

    /// See [`Model::outputs`].
    pub fn outputs(&self) -> &[OutputInfo] {
        &self.outputs
    }

    /// See [`Model::classes`].
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// See [`Model::voxelization`].
    pub fn voxelization(&self) -> Option<&Voxelization> {
        self.voxelization.as_ref()
    }

    /// Runs the network on one sparse tensor, of any grid and batch size, and returns its
    /// [`outputs`](Self::outputs).
    pub fn run(&self, sites: &Sites, features: &Tensor) -> Result<Vec<Output>> {
        self.run_in(self.device.context(), sites, features)
    }

    /// Like [`run`](Self::run), with the stream, allocator and policy of another context of its device.
    pub fn run_in(
        &self,
        context: &ExecutionContext,
        sites: &Sites,
        features: &Tensor,
    ) -> Result<Vec<Output>> {
        Ok(self.run_segment(context, sites, features, None, &mut || ())?.0)
    }

    /// Like [`run_in`](Self::run_in), for a network that is part of a larger program. It also returns the fewest rows of
    /// any level. A run that succeeds has called `meanwhile`, at a moment when the host would otherwise have waited.
    ///
    /// Given `shared` rulebooks it goes layer by layer, takes those that fit, and adds those that it builds. A strided or
    /// transposed one among them must write all the cells that its input reaches.
    #[doc(hidden)]
    pub fn run_segment(
        &self,
        context: &ExecutionContext,
        sites: &Sites,
        features: &Tensor,
        shared: Option<&mut Vec<Rulebook>>,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<(Vec<Output>, usize)> {
        let device = self.device.with_context(context.clone())?;
        let sites = &self.input.admit(&device, sites, features)?;
        self.prepare(&device, sites, features);
        let cast = self.cast(&device, features)?;
        let features = cast.as_ref().unwrap_or(features);
        let mut run = Run::new(&device, &self.graph, &self.constants, (sites, features));
        if shared.is_some() {
            run.shared = shared;
            let outputs = run.walk(Run::compute)?;
            meanwhile();
            return Ok((outputs, run.fewest_rows));
        }
        let sparse_stage = |device: &Device, sites: &Sites, features: &Tensor| {
            Run::new(device, &self.graph, &self.constants, (sites, features)).sparse_stage(Run::compute)
        };
        let replayed = self.replayer.run(&device, sites, features, &sparse_stage, meanwhile)?;
        let outputs = run.final_stage(replayed.outputs, Run::compute)?;
        Ok((outputs, replayed.rows.into_iter().fold(run.fewest_rows, usize::min)))
    }

    /// What a [`Pipeline`](sparsefold::Pipeline) needs to run it on input of this form.
    #[doc(hidden)]
    pub fn blueprint(self: &Arc<Self>, form: Form, bound: usize) -> Result<Blueprint> {
        require!(
            !self.input.lattice,
            "a pipeline needs a grid, but the model is for a lattice; run the network by itself"
        );
        let is_recordable =
            |layer: &&Layer| layer.op.signature().is_replayable || matches!(layer.op, Op::Densify(_));
        if let Some(Layer { name, op, .. }) = self.graph.layers().iter().find(|layer| !is_recordable(layer)) {
            return Err(invalid!(
                "a pipeline cannot run the layer {name}, a {}; run the network by itself",
                op.signature().name
            ));
        }
        let network = self.clone();
        let work = move |device: &Device, sites: &Sites, features: &Tensor| {
            network.input.check(device, sites, features)?;
            network.prepare(device, sites, features);
            let cast = network.cast(device, features)?;
            let mut run = Run::new(
                device,
                &network.graph,
                &network.constants,
                (sites, cast.as_ref().unwrap_or(features)),
            );
            Ok(run
                .walk(Run::compute)?
                .into_iter()
                .map(|Output { sites, features }| (sites, features))
                .collect())
        };
        let are_dense = self.outputs.iter().map(|output| output.kind != OutputKind::Sparse).collect();
        Ok(Blueprint { form, bound, work: Box::new(work), are_dense })
    }

    /// Runs the network and times each fused layer, which makes it wait for the device after each.
    pub fn profile(&self, sites: &Sites, features: &Tensor) -> Result<Vec<LayerProfile>> {
        let mut profiles = Vec::new();
        self.walk(sites, features, |run, layer| {
            let (output, time) = self.device.time(|| run.compute(layer))?;
            let choice = run.with_convolution(layer, |rulebook, convolution| {
                run.device.choice(Pass::Forward, rulebook, convolution)
            })?;
            let (name, kind, rows) = (layer.name.clone(), self.graph.kind(layer), output.sites.rows());
            profiles.push(LayerProfile { name, kind, rows, channels: layer.channels, choice, time });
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
        mut visitor: impl FnMut(&Convolved<'_>) -> Result<()>,
    ) -> Result<Vec<Output>> {
        self.walk(sites, features, |run, layer| {
            let result = run.compute(layer)?;
            let (input, output) = (run.get(layer.inputs[0]).1, &result.features);
            run.with_convolution(layer, |rulebook, &layer| {
                visitor(&Convolved { rulebook, input, layer, output })
            })?;
            Ok(result)
        })
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn walk(
        &self,
        sites: &Sites,
        features: &Tensor,
        step: impl FnMut(&mut Run<'_>, &Layer) -> Result<Output>,
    ) -> Result<Vec<Output>> {
        let sites = &self.input.admit(&self.device, sites, features)?;
        self.prepare(&self.device, sites, features);
        let cast = self.cast(&self.device, features)?;
        Run::new(&self.device, &self.graph, &self.constants, (sites, cast.as_ref().unwrap_or(features)))
            .walk(step)
    }

    /// Before the first scan that has rows, compiles side by side whichever of its kernels are not in the cache.
    fn prepare(&self, device: &Device, sites: &Sites, features: &Tensor) {
        if features.is_empty() || self.is_prepared.swap(true, Relaxed) {
            return;
        }
        device.compile_ahead(sites, &|device, sites| {
            let cast = self.cast(device, features)?;
            let input = (sites, cast.as_ref().unwrap_or(features));
            Run::new(device, &self.graph, &self.constants, input).walk(Run::compute).map(drop)
        });
    }

    fn cast(&self, device: &Device, features: &Tensor) -> Result<Option<Tensor>> {
        (features.dtype() != self.dtype).then(|| device.cast(features, self.dtype)).transpose()
    }
}
