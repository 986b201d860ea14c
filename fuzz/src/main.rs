//! Feeds libFuzzer's inputs to the parser that `FUZZ_TARGET` names. An error is a fine answer; a panic, a hang or
//! a large allocation is a finding.

#![no_main]

use std::{env, sync::LazyLock};

use sparsefold_io::{Reader, Scalar};
use sparsefold_net::{
    Constraints, DType, Device, Grid, HostTensor, Model, Network, Result, Selector, Sites, Solvers,
};
use sparsefold_tune::Entry;

static TARGET: LazyLock<String> = LazyLock::new(|| env::var("FUZZ_TARGET").expect("run this with fuzz/run"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = || String::from_utf8_lossy(bytes);
    match TARGET.as_str() {
        "raw" => points("bin", bytes),
        "text" => points("txt", bytes),
        format @ ("ply" | "pcd" | "las" | "npy" | "obj") => points(format, bytes),
        "model" => drop(Model::from_bytes(bytes)),
        "graph" => drop(graph(&text())),
        "constraints" => drop(text().parse::<Constraints>()),
        "settings" => settings(&text()),
        other => panic!("there is no target named {other}"),
    }
});

fn points(ending: &str, bytes: &[u8]) {
    if let Ok(cloud) = Reader::default().parse(format!("input.{ending}"), bytes) {
        assert!(cloud.positions().as_flattened().iter().all(|value| value.is_finite()));
        assert_eq!(cloud.values().len(), cloud.len() * cloud.fields().len());
    }
}

/// A model file's checksum stops nearly every mutation, so graphs are also checked, fused and run without it.
///
/// A tensor's name gives its shape, as in `2x3x2#stem`.
fn graph(json: &str) -> Result<()> {
    let tensor = |name: &str| {
        let extents =
            name.split_once('#')?.0.split('x').map(|extent| extent.parse::<u8>().ok().map(usize::from));
        let shape: Vec<_> = extents.take(3).collect::<Option<_>>()?;
        let len = Some(shape.iter().product()).filter(|&len| len < 4096)?;
        Some((name.to_owned(), HostTensor::new(DType::F32, &shape, 1f32.to_le_bytes().repeat(len)).ok()?))
    };
    let model = Model::from_parts(json, json.split('"').filter_map(tensor).collect())?;
    let device = Device::open(Selector::CPU)?.with_policy(|policy| policy.threads = 1.try_into().ok());
    let network = Network::new(&device, &model, model.dtype())?;
    let sites = Sites::new(device.upload(&[0, 2, 0, 3], &[2, 2])?, Grid::new(1, &[8])?)?;
    network.run(&sites, &device.upload(&[1f32; 4], &[2, 2])?).map(drop)
}

/// The short texts of options, environment variables and exported plans.
fn settings(text: &str) {
    let _ =
        (text.parse::<Selector>(), text.parse::<DType>(), text.parse::<Solvers>(), text.parse::<Scalar>());
    let _ = (
        text.parse::<sparsefold_core::Problem>(),
        text.parse::<sparsefold_core::Splits>(),
        Entry::from_json(text),
    );
}
