//! What a benchmark found.

use std::{fmt, time::Duration};

use serde::Serialize;
use sparsefold::Plan;

use super::floor::Rates;
use crate::output::{milliseconds, table};

/// How many of the fastest plans the text shows. JSON has them all.
const BEST_FEW: usize = 5;

#[derive(Serialize)]
pub struct Report {
    pub device: String,
    pub device_name: String,
    pub dtype: &'static str,
    pub voxels: usize,
    /// These two are the first layer's.
    pub kernel: u32,
    pub pairs: usize,
    #[serde(flatten)]
    pub rates: Rates,
    pub results: Vec<Measurement>,
}

/// One pass of one layer.
#[derive(Serialize)]
pub struct Measurement {
    pub layer: String,
    pub channels: usize,
    pub output_channels: usize,
    /// Those that the layer writes.
    pub rows: usize,
    pub pairs: usize,
    pub pass: &'static str,
    pub plan: String,
    pub milliseconds: f64,
    /// Only the forward pass has it.
    pub map_milliseconds: Option<f64>,
    pub floor_milliseconds: f64,
    pub tflops: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plans: Vec<Trial>,
}

/// One of all the plans. It has a time, with an error unless a search took it, or else a failure.
#[derive(Serialize)]
pub struct Trial {
    pub plan: String,
    pub default: bool,
    pub milliseconds: Option<f64>,
    pub error: Option<f64>,
    pub failure: Option<String>,
}

impl Trial {
    pub fn timed((plan, time): (Plan, Duration)) -> Self {
        Self {
            plan: plan.to_string(),
            default: false,
            milliseconds: Some(milliseconds(time)),
            error: None,
            failure: None,
        }
    }
}

fn cell(milliseconds: Option<f64>) -> String {
    milliseconds.map_or_else(|| "-".into(), |time| format!("{time:.4}"))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, device_name, dtype, voxels, rates, results, .. } = self;
        writeln!(f, "Layers on {voxels} voxels in {dtype} on {device} ({device_name})")?;
        writeln!(f, "The floor is at {rates}\n")?;
        let headings = [
            "layer",
            ">rows",
            ">pairs",
            "pass",
            ">map ms",
            ">convolution ms",
            ">floor ms",
            ">TFLOP/s",
            "plan",
        ];
        let rows = results.iter().map(|result| {
            let times = [result.map_milliseconds, Some(result.milliseconds), Some(result.floor_milliseconds)];
            let [map, convolution, floor] = times.map(cell);
            let tflops = format!("{:.3}", result.tflops);
            [
                result.layer.clone(),
                result.rows.to_string(),
                result.pairs.to_string(),
                result.pass.into(),
                map,
                convolution,
                floor,
                tflops,
                result.plan.clone(),
            ]
        });
        f.write_str(&table(headings, rows))?;

        for Measurement { layer, pass, plans, .. } in results.iter().filter(|result| !result.plans.is_empty())
        {
            let ranked = (1..).zip(plans);
            let shown =
                ranked.filter(|(rank, trial)| *rank <= BEST_FEW || trial.default || trial.failure.is_some());
            let rows = shown.map(|(rank, trial)| {
                let note = trial.failure.as_deref().unwrap_or(if trial.default { "the default" } else { "" });
                [rank.to_string(), cell(trial.milliseconds), trial.plan.clone(), note.into()]
            });
            writeln!(f, "\nThe best of {} plans for {pass} of {layer}", plans.len())?;
            f.write_str(&table([">rank", ">ms", "plan", ""], rows))?;
        }
        Ok(())
    }
}
