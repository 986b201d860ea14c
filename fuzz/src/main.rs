//! Feeds libFuzzer's inputs to the parser that `FUZZ_TARGET` names. An error is a fine answer; a panic, a hang or
//! a large allocation is a finding.

#![no_main]

// These parsers are private to their crates.
#[path = "../../crates/gpu/src/cache.rs"]
#[expect(dead_code)]
mod cache;
#[path = "../../crates/opencl/src/report.rs"]
mod ocloc;
#[path = "../../crates/cuda/src/report.rs"]
mod ptxas;
#[path = "../../crates/cli/src/shapes.rs"]
#[expect(dead_code)]
mod shapes;
#[path = "../../crates/tune/src/table.rs"]
#[expect(dead_code)]
mod table;

use std::{env, fs, sync::LazyLock};

use sparsefold_core::{Config, Problem, Splits, invalid};
use sparsefold_io::{Reader, Scalar};
use sparsefold_net::{
    Constraints, Convolution, DType, Device, Grid, HostTensor, Model, Network, Plan, Result, Selector, Sites,
    Solvers, Tiling,
};
use sparsefold_tune::{Entry, Failure, Record};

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
        "reports" => reports(bytes),
        "replay" => drop(replay(bytes)),
        "settings" if bytes.starts_with(b"sparsefold kernel") => cached_kernel(bytes),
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
    let device = cpu()?;
    let network = Network::new(&device, &model, model.dtype())?;
    let sites = Sites::new(device.upload(&[0, 2, 0, 3], &[2, 2])?, Grid::new(1, &[8])?)?;
    network.run(&sites, &device.upload(&[1f32; 4], &[2, 2])?).map(drop)
}

/// Rebuilds a saved failure's rulebook, and runs each pass over it.
fn replay(json: &[u8]) -> Result<()> {
    let failure: Failure = serde_json::from_slice(json).map_err(|error| invalid!("{error}"))?;
    let device = cpu()?;
    let rulebook = failure.rulebook.restore(|coords, shape| device.upload(coords, shape))?;
    let ones = |shape: &[usize]| device.upload(&vec![1f32; shape.iter().product()], shape);
    let (input, weight) = (ones(&[rulebook.input().rows(), 1])?, ones(&[1, rulebook.offsets(), 1])?);
    let output = device.convolve(&rulebook, &input, &Convolution::new(&weight))?;
    device.input_gradient(&rulebook, &output, &Convolution::new(&weight))?;
    device.weight_gradient(&rulebook, &input, &output, 1).map(drop)
}

/// What compilers say about their kernels.
fn reports(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = (ptxas::usage(&text), ptxas::matrix_notes(&text), ocloc::usage(bytes));
}

fn cpu() -> Result<Device> {
    Ok(Device::open(Selector::CPU)?.with_policy(|policy| policy.threads = 1.try_into().ok()))
}

/// The short texts of options and environment variables, exported plans, and tables of plans.
fn settings(text: &str) {
    let _ = (text.parse::<Selector>(), text.parse::<DType>(), text.parse::<Scalar>());
    let _ = (text.parse::<Solvers>(), text.parse::<Splits>(), text.parse::<shapes::Shape>());
    let _ = (Entry::from_json(text), Plan::new("a", Tiling::NONE).with_name(text));
    if let Ok(problem) = text.parse::<Problem>() {
        assert_eq!(problem.to_string().parse::<Problem>().unwrap(), problem);
    }
    if let Ok(table) = table::Table::parse(text) {
        let problem = "forward/f16-2of4/g1/c64x64/k27/r1024".parse().unwrap();
        table.plans(cpu().unwrap().info(), &problem).for_each(drop);
    }
}

/// Whatever is read from a file of the kernel cache must be the end of that file.
fn cached_kernel(bytes: &[u8]) {
    let folder = Config::get().unwrap().cache_dir.as_ref().unwrap();
    let file = cache::CacheFile::new(folder, "fuzz", "", "");
    let find = || fs::read_dir(folder.join("kernels")).ok()?.next();
    if find().is_none() {
        file.write(b"");
    }
    fs::write(find().unwrap().unwrap().path(), bytes).unwrap();
    assert!(file.read().is_none_or(|code| bytes.ends_with(&code)));
}
