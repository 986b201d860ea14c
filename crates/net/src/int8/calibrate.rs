//! Chooses the scales from a few scans, and measures what they cost.

use std::{collections::HashMap, fmt};

use sparsefold::{DType, Device, PostOp, Result, Sites, Tensor};
use sparsefold_core::{Op, require};

use super::histogram::Histogram;
use crate::{
    Model, Network,
    graph::Layer,
    model::description::{Convolution, Operation},
    run::Run,
};

/// What calibration found, over all its scans.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Int8Report {
    /// The convolutions, in the order in which they run.
    pub layers: Vec<Int8Layer>,
}

/// What calibration found for one convolution, with all that is fused into it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Int8Layer {
    /// Its name.
    pub name: String,
    /// Whether it multiplies integers.
    pub int8: bool,
    /// Twice its multiplications, for the pairs of rows that exist.
    pub flops: f64,
    /// The norm of what rounding takes from its input, as a share of that input's. A layer where this is large
    /// is one to keep in floats.
    pub input_error: f64,
    /// The norm of its result's difference from the float model's, as a share of that result's. It includes the
    /// errors of the layers before it.
    pub error: f64,
}

impl Int8Report {
    /// The share of the FLOPs that are in `i8`, from 0 to 1.
    pub fn share(&self) -> f64 {
        let flops = |int8| {
            self.layers.iter().filter(|layer| layer.int8 == int8).fold(0.0, |sum, layer| sum + layer.flops)
        };
        flops(true) / (flops(true) + flops(false)).max(1.0)
    }
}

impl fmt::Display for Int8Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.layers.iter().map(|layer| layer.name.chars().count()).fold(5, usize::max);
        let total = self.layers.iter().map(|layer| layer.flops).sum::<f64>().max(1.0);
        writeln!(f, "{:width$}  type    FLOPs  input error  error", "layer")?;
        for Int8Layer { name, int8, flops, input_error, error } in &self.layers {
            let [flops, input_error, error] =
                [flops / total, *input_error, *error].map(|share| 100.0 * share);
            let kind = if *int8 { "int8" } else { "float" };
            writeln!(f, "{name:width$}  {kind:5}  {flops:5.1}%  {input_error:10.1}% {error:5.1}%")?;
        }
        write!(f, "{:.1}% of the FLOPs are in int8", 100.0 * self.share())
    }
}

/// Whether `name` is `part`, or lies within it as `block.first` does within `block`.
fn is_within(name: &str, part: &str) -> bool {
    name.strip_prefix(part).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Model {
    /// A copy of the model whose convolutions multiply 8-bit integers, and a report of what that costs.
    ///
    /// `scans` are a few typical inputs on `device`. The layers that `keep` names stay in the network's float
    /// type, as do those that read the input. A name such as `block` also stands for `block.first`.
    pub fn quantize(
        &self,
        device: &Device,
        scans: &[(Sites, Tensor)],
        keep: &[&str],
    ) -> Result<(Self, Int8Report)> {
        require!(scans.iter().any(|(sites, _)| sites.rows() > 0), "calibration needs a scan that has rows");
        let mut model = self.clone();
        for layer in &mut model.description.layers {
            layer.scale = None;
            if let Operation::Convolution(Convolution { int8, .. }) = &mut layer.operation {
                *int8 = false;
            }
        }
        let floats = Network::new(device, &model, model.dtype())?;
        let layers = floats.graph().layers();
        for part in keep {
            let is_known = convolutions(layers).any(|layer| is_within(&layer.name, part));
            require!(is_known, "there is no convolution named {part:?} to keep in floats");
        }

        let scales = choose_scales(&floats, scans)?;
        let mut report = Int8Report { layers: Vec::new() };
        for layer in convolutions(layers) {
            let scale = layer.inputs[0].0.checked_sub(1).map(|before| scales[before]);
            let scale = scale.filter(|_| !keep.iter().any(|part| is_within(&layer.name, part)));
            let (name, input_error) = (layer.name.clone(), scale.map_or(0.0, |(_, error)| error));
            report.layers.push(Int8Layer {
                name,
                int8: scale.is_some(),
                flops: 0.0,
                input_error,
                error: 0.0,
            });
            if let Operation::Convolution(Convolution { int8, .. }) =
                &mut model.description.layers[layer.first.0 - 1].operation
            {
                *int8 = scale.is_some();
            }
        }
        for (layer, &(scale, _)) in layers.iter().zip(&scales) {
            model.description.layers[layer.last.0 - 1].scale = Some(scale);
        }
        let model = Self::new(model.description, model.tensors)?;
        measure(&floats, &model, scans, &mut report)?;
        Ok((model, report))
    }
}

fn convolutions(layers: &[Layer]) -> impl Iterator<Item = &Layer> {
    layers.iter().filter(|layer| layer.convolution().is_some())
}

/// Runs a network, and shows `observer` each layer with its result, bar the dense ones.
fn observe(
    network: &Network,
    (sites, features): &(Sites, Tensor),
    mut observer: impl FnMut(&Run<'_>, &Layer, Vec<f32>) -> Result<()>,
) -> Result<()> {
    let walked = network.walk(sites, features, |run, layer| {
        let output = run.compute(layer)?;
        if !matches!(layer.op, Op::Densify(_)) {
            let floats = run.device.apply(&output.features, &[PostOp::Cast(DType::F32)])?;
            observer(run, layer, run.device.download(&floats)?)?;
        }
        Ok(output)
    });
    walked.map(drop)
}

/// The scale for each fused layer's result, and its error.
fn choose_scales(network: &Network, scans: &[(Sites, Tensor)]) -> Result<Vec<(f32, f64)>> {
    let layers = network.graph().layers();
    let mut histograms: HashMap<_, _> = layers.iter().map(|layer| (layer.last.0, Histogram::new())).collect();
    for scan in scans {
        observe(network, scan, |_, layer, values| {
            let is_finite = values.iter().all(|value| value.is_finite());
            require!(is_finite, "{} gives values that are not finite on a calibration scan", layer.name);
            histograms.entry(layer.last.0).and_modify(|histogram| histogram.add(&values));
            Ok(())
        })?;
    }
    Ok(layers.iter().map(|layer| histograms[&layer.last.0].scale()).collect())
}

/// Fills in the report's FLOPs and errors.
fn measure(
    floats: &Network,
    model: &Model,
    scans: &[(Sites, Tensor)],
    report: &mut Int8Report,
) -> Result<()> {
    let integers = Network::new(floats.device(), model, model.dtype())?;
    // For each convolution, the squared norms of its error and of its float result.
    let mut squares = vec![[0.0; 2]; report.layers.len()];
    for scan in scans {
        let mut exact = Vec::new();
        observe(floats, scan, |run, layer, values| {
            if let Some((_, groups)) = layer.convolution()
                && let Some(rulebook) = run.rulebook(layer)
            {
                let table = run.device.table(&rulebook)?;
                let pairs = run.device.download::<i32>(&table)?.into_iter().filter(|&row| row >= 0).count();
                let reads = run.get(layer.inputs[0]).1.columns() / groups;
                report.layers[exact.len()].flops += 2.0 * pairs as f64 * (reads * layer.channels) as f64;
                exact.push(values);
            }
            Ok(())
        })?;
        let mut pending = exact.iter().zip(&mut squares);
        observe(&integers, scan, |_, layer, values| {
            if layer.convolution().is_some()
                && let Some((exact, [error, norm])) = pending.next()
            {
                let scale =
                    model.description.layers[layer.last.0 - 1].scale.filter(|_| layer.dtype == DType::I8);
                for (value, &exact) in values.iter().zip(exact) {
                    *error += f64::from(value * scale.unwrap_or(1.0) - exact).powi(2);
                    *norm += f64::from(exact).powi(2);
                }
            }
            Ok(())
        })?;
    }
    for (layer, [error, norm]) in report.layers.iter_mut().zip(squares) {
        layer.error = (error / norm.max(f64::MIN_POSITIVE)).sqrt();
    }
    Ok(())
}
