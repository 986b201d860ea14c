//! What a model's file holds.

use std::{fmt, fs, path::Path};

use anyhow::Result;
use serde::Serialize;
use sparsefold_net::{LayerInfo, Layout, Model, OutputInfo, OutputKind, Voxelization};

use crate::output::table;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    bytes: u64,
    parameters: usize,
    input: Input,
    voxelization: Option<Voxelization>,
    /// The shape of the grid that the voxeliser feeds.
    grid: Option<Vec<u32>>,
    /// The cells that a row looks across on each axis, if the model can be run in tiles; or else why it cannot.
    reach: Option<Vec<u64>>,
    untiled: Option<String>,
    layers: Vec<LayerInfo>,
    outputs: Vec<Output>,
    classes: Vec<String>,
}

#[derive(Serialize)]
struct Input {
    axes: usize,
    channels: usize,
    dtype: &'static str,
}

#[derive(Serialize)]
struct Output {
    name: String,
    kind: &'static str,
    channels: usize,
}

pub fn report(path: &Path) -> Result<Report> {
    let model = Model::load(path)?;
    let (layers, locality) = (model.layers(), model.locality());
    let output = |OutputInfo { name, channels, kind, .. }: &OutputInfo| Output {
        name: name.clone(),
        kind: match kind {
            OutputKind::Pooled => "pooled",
            OutputKind::Dense(Layout::ChannelsFirst) => "dense, channels first",
            OutputKind::Dense(_) => "dense, channels last",
            _ => "sparse",
        },
        channels: *channels,
    };
    Ok(Report {
        version: model.version(),
        bytes: fs::metadata(path)?.len(),
        parameters: layers.iter().map(|layer| layer.parameters).sum(),
        input: Input { axes: model.axes(), channels: model.channels(), dtype: model.dtype().name() },
        voxelization: model.voxelization().cloned(),
        grid: model.voxelization().map(|voxelization| voxelization.grid().shape().into()),
        untiled: locality.as_ref().err().map(ToString::to_string),
        reach: locality.ok().map(|locality| locality.reach),
        layers,
        outputs: model.outputs().iter().map(output).collect(),
        classes: model.classes().into(),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { version, bytes, parameters, input: Input { axes, channels, dtype }, layers, .. } = self;
        let count = layers.len();
        writeln!(
            f,
            "{count} layers with {parameters} parameters, in {bytes} bytes of format version {version}"
        )?;
        writeln!(f, "Input: {channels} channels of {dtype} on {axes} axes")?;
        match &self.voxelization {
            Some(voxelization) => writeln!(f, "{voxelization}"),
            None => writeln!(f, "Voxeliser: none"),
        }?;
        if let Some(reach) = &self.reach {
            writeln!(f, "Reach: {reach:?} cells, so a large scan can be run in tiles")?;
        }
        if let Some(why) = &self.untiled {
            writeln!(f, "It is not run in tiles, because {why}")?;
        }

        let rows = (1..).zip(layers).map(|(value, layer): (usize, _)| {
            let inputs = Vec::from_iter(layer.inputs.iter().map(usize::to_string)).join(", ");
            let window =
                |axes: &Option<Vec<u32>>| Vec::from_iter(axes.iter().flatten().map(u32::to_string)).join("x");
            let kind = if layer.int8 { format!("{}, int8", layer.kind) } else { layer.kind.clone() };
            let [value, channels, parameters] =
                [value, layer.channels, layer.parameters].map(|count| count.to_string());
            [
                value,
                layer.name.clone(),
                kind,
                inputs,
                window(&layer.kernel),
                window(&layer.stride),
                channels,
                parameters,
            ]
        });
        writeln!(
            f,
            "\n{}",
            table([">value", "layer", "kind", "reads", "kernel", "stride", ">channels", ">parameters"], rows)
        )?;
        let rows = self
            .outputs
            .iter()
            .map(|Output { name, kind, channels }| [name.clone(), (*kind).into(), channels.to_string()]);
        write!(f, "{}", table(["output", "kind", ">channels"], rows))?;
        if self.classes.is_empty() { Ok(()) } else { writeln!(f, "\nClasses: {}", self.classes.join(", ")) }
    }
}
