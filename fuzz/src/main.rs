//! Feeds libFuzzer's inputs to the parser that `FUZZ_TARGET` names. An error is a fine answer; a panic, a hang or
//! a large allocation is a finding.

#![no_main]

// These parsers are private to their crates.
#[path = "../../crates/gpu/src/program/cache.rs"]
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
use sparsefold_io::{Axes, Export, OpenOptions, OutputFormat, Point, Reader, Scalar, Summary, Unit};
use sparsefold_net::{
    Constraints, Convolution, DType, Device, Grid, HostTensor, KernelBundle, Model, Network, Plan, Result,
    Selector, Sites, Solvers, Tiling,
};
use sparsefold_tune::{Entry, Failure, Record};

static TARGET: LazyLock<String> = LazyLock::new(|| env::var("FUZZ_TARGET").expect("run this with fuzz/run"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = || String::from_utf8_lossy(bytes);
    match TARGET.as_str() {
        "raw" => points("bin", bytes),
        "text" => points("txt", bytes),
        format @ ("ply" | "pcd" | "las" | "ptx" | "npy" | "obj") => points(format, bytes),
        "e57" => points("e57", &with_checksums(bytes)),
        "crs" => reference_system(bytes),
        "rewrite" => rewrite(bytes),
        "model" => drop(Model::from_bytes(bytes)),
        "bundle" => bundle(bytes),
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

/// Each page of an E57 file ends in a checksum, which would stop nearly every mutation.
fn with_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for page in bytes.chunks_exact_mut(1024) {
        let (body, checksum) = page.split_at_mut(1020);
        checksum.copy_from_slice(&crc32c::crc32c(body).to_be_bytes());
    }
    bytes
}

/// Puts the bytes in each of a LAS file's records that may state its reference system.
fn reference_system(bytes: &[u8]) {
    const WKT: u16 = 2112;
    const GEOTIFF: [u16; 3] = [34735, 34736, 34737];
    for numbers in [&[WKT][..], &GEOTIFF] {
        let mut file = include_bytes!("../seeds/las/1.las").to_vec();
        file.truncate(u16::from_le_bytes([file[94], file[95]]).into());
        for number in numbers {
            let sizes = [*number, bytes.len() as u16].map(u16::to_le_bytes);
            file.extend([&b"\0\0LASF_Projection\0"[..], sizes.as_flattened(), &[0; 32], bytes].concat());
        }
        let places = [file.len(), numbers.len()].map(|number| (number as u32).to_le_bytes());
        file[96..104].copy_from_slice(places.as_flattened());
        file.extend([0; 4096]);
        let file = OpenOptions::default().parse("input.las", &file).expect("no text spoils a file");
        let _ = (file.header().metres(), file.header().crs.as_ref().map(ToString::to_string));
    }
}

/// Whatever is written of a file that can be read must itself be read, with the same points.
fn rewrite(bytes: &[u8]) {
    let Ok(file) = OpenOptions::default().parse("input.txt", bytes) else { return };
    let Ok(cloud) = file.read() else { return };
    let mut summary = Summary::default();
    let add = |point: &Point<'_>| {
        summary.add(point.is_finite().then_some(point.position));
        std::io::Result::Ok(())
    };
    file.for_each(add).unwrap();
    let export = Export {
        file: &file,
        summary: &summary,
        added: &[("label".into(), Scalar::I32)],
        color: &|_| [0; 3],
        legend: &[],
        classification: &[],
        keeps_all: true,
    };
    let folder = Config::get().unwrap().cache_dir.as_ref().unwrap();
    fs::create_dir_all(folder).unwrap();
    for ending in ["las", "laz", "pcd", "ply", "npy", "csv"] {
        let path = folder.join("output").with_extension(ending);
        if export.write(OutputFormat::of(&path).unwrap(), &path, |_, point, _| Ok(point.is_finite())).is_ok()
        {
            let found = Reader::default().read(&path).unwrap();
            assert_eq!(found.len() + found.withheld(), cloud.len() + cloud.withheld(), "{ending}");
        }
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

/// The bytes are those after a bundle's checksum, which would stop nearly every mutation.
fn bundle(body: &[u8]) {
    let checksum = xxhash_rust::xxh3::xxh3_128(body).to_le_bytes();
    let file =
        [b"sparsefold kernel bundle\n", &KernelBundle::FORMAT_VERSION.to_le_bytes()[..], &checksum, body]
            .concat();
    if let Ok(bundle) = KernelBundle::from_bytes(&file) {
        assert!(Device::with_bundle(Some(Selector::CPU), &bundle).is_err());
    }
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
    let _ = (text.parse::<Axes>(), text.parse::<Unit>());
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
