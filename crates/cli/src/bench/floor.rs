//! The least time in which a device could do a pass.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;
use sparsefold::{DType, Device, DeviceKind, Grid, Pass, Sites};
use sparsefold_net::Random;

use super::layer::{Layer, measure};
use crate::shapes::Shape;

const H100_TFLOPS: f64 = 798.0;
const H100_TERABYTES_PER_SECOND: f64 = 3.0;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Given,
    /// The known rate of an H100.
    H100,
    Measured,
}

#[derive(Clone, Copy, Serialize)]
struct Rate {
    value: f64,
    source: Source,
}

/// A device's arithmetic in TFLOP/s and its memory bandwidth in TB/s.
#[derive(Serialize)]
pub struct Rates {
    peak_tflops: Rate,
    bandwidth: Rate,
}

pub fn parse_rate(text: &str) -> Result<f64> {
    let rate: f64 = text.parse()?;
    ensure!(rate.is_normal() && rate > 0.0, "a rate must be a positive number");
    Ok(rate)
}

impl Rates {
    pub fn find(
        device: &Device,
        dtype: DType,
        peak_tflops: Option<f64>,
        bandwidth: Option<f64>,
    ) -> Result<Self> {
        let is_known = dtype.size() == 2 && device.info().name.contains("H100");
        let rate = |given, known, measure: fn(&Device, DType) -> Result<f64>| {
            anyhow::Ok(match given {
                Some(value) => Rate { value, source: Source::Given },
                None if is_known => Rate { value: known, source: Source::H100 },
                None => Rate { value: measure(device, dtype)? / 1e12, source: Source::Measured },
            })
        };
        Ok(Self {
            peak_tflops: rate(peak_tflops, H100_TFLOPS, flops_per_second)?,
            bandwidth: rate(bandwidth, H100_TERABYTES_PER_SECOND, bytes_per_second)?,
        })
    }

    pub fn floor_milliseconds(&self, flops: f64, bytes: f64) -> f64 {
        (flops / self.peak_tflops.value).max(bytes / self.bandwidth.value) / 1e9
    }
}

/// The rate of a wide layer on a full line of cells, where every multiplication is useful.
fn flops_per_second(device: &Device, dtype: DType) -> Result<f64> {
    const TAPS: u32 = 9;
    let rows_per_unit = if device.info().kind == DeviceKind::Gpu { 1024 } else { 2048 };
    let rows = rows_per_unit * device.info().compute_units as usize;
    let coords: Vec<_> = (0..rows as i32).flat_map(|cell| [0, cell]).collect();
    let sites = Sites::new(device.upload(&coords, &[rows, 2])?, Grid::new(1, &[rows as u32])?)?;
    let layer = Layer::new(device, &sites, Shape::square(256, TAPS), dtype, false)?;
    let time = layer.time(Pass::Forward, layer.plans(Pass::Forward)?[0])?;
    Ok(layer.flops(rows * TAPS as usize) / time.as_secs_f64())
}

/// The rate of adding two tensors that are larger than a cache.
fn bytes_per_second(device: &Device, _: DType) -> Result<f64> {
    const SHAPE: [usize; 2] = [1 << 14, 1 << 10];
    let row = Random::new(0).tensor(device, DType::F32, &[1, SHAPE[1]], 1.0)?;
    let first_row = device.upload(&vec![0; SHAPE[0]], &SHAPE[..1])?;
    let (a, b) = (device.gather(&row, &first_row)?, device.gather(&row, &first_row)?);
    Ok(3.0 * a.bytes() as f64 / measure(device, || Ok(()), |()| device.add(&a, &b))?.as_secs_f64())
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = |rate: Rate, measured| match rate.source {
            Source::Given => "as given",
            Source::H100 => "an H100's",
            Source::Measured => measured,
        };
        let Self { peak_tflops: peak, bandwidth } = *self;
        write!(f, "{:.3} TFLOP/s ({})", peak.value, source(peak, "measured on a dense layer"))?;
        write!(f, " and {:.3} TB/s ({})", bandwidth.value, source(bandwidth, "measured on a sum"))
    }
}
