//! The share of the device's memory bandwidth that layer norm reaches, on tensors of 100 MB.
//!
//! The argument is the device's peak bandwidth in GB/s. Without it, the measure is the speed of a copy.

use std::env;

use sparsefold::{DType, Device, LayerNorm, PostOp, Result};

const BYTES: usize = 100_000_000;

/// The least time that `work` takes, in seconds.
fn seconds<T>(device: &Device, work: impl Fn() -> Result<T>) -> Result<f64> {
    const CALLS: u32 = 20;
    let batch = || device.time(|| (0..CALLS).try_for_each(|_| work().map(drop)));
    (0..5).try_fold(f64::MAX, |least, _| Ok(least.min((batch()?.1 / CALLS).as_secs_f64())))
}

fn main() -> Result<()> {
    let (device, peak) = (Device::best()?, env::args().find_map(|argument| argument.parse::<f64>().ok()));
    println!(
        "{}: percent of {}",
        device.info().name,
        peak.map_or("a copy's speed".into(), |peak| format!("{peak} GB/s"))
    );
    println!("type channels   copy  plain  affine+SiLU  gradient  with SiLU");
    for dtype in [DType::F16, DType::F32] {
        for channels in [32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024] {
            let filled = |dtype, shape: &[usize]| {
                let values = Vec::from_iter(
                    (0..shape.iter().product()).map(|at: usize| (at % 251) as f32 / 125.0 - 1.0),
                );
                device.cast(&device.upload(&values, shape)?, dtype)
            };
            let input = filled(dtype, &[BYTES / dtype.size() / channels, channels])?;
            let (upstream, parameter) = (device.cast(&input, dtype)?, filled(DType::F32, &[channels])?);
            let plain = LayerNorm::new(1e-5);
            let affine = plain.with_weight(&parameter).with_bias(&parameter);
            let whole = affine.with_post_ops(&[PostOp::Silu]);
            // A gradient moves three tensors, and the others two.
            let speeds = [
                2.0 / seconds(&device, || device.cast(&input, dtype))?,
                2.0 / seconds(&device, || device.layer_norm(&input, &plain))?,
                2.0 / seconds(&device, || device.layer_norm(&input, &whole))?,
                3.0 / seconds(&device, || device.layer_norm_gradients(&input, &affine, &upstream))?,
                3.0 / seconds(&device, || device.layer_norm_gradients(&input, &whole, &upstream))?,
            ];
            let full = peak.map_or(speeds[0], |peak| peak * 1e9 / input.bytes() as f64);
            let [copy, plain, whole, gradient, chained] = speeds.map(|speed| 100.0 * speed / full);
            println!(
                "{dtype:4} {channels:8} {copy:6.1} {plain:6.1} {whole:12.1} {gradient:9.1} {chained:10.1}"
            );
        }
    }
    Ok(())
}
