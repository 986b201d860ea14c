//! The header, the examples as a user builds them, and the functions' answers to bad arguments.

mod common;

use std::{
    env,
    ffi::{CStr, CString},
    fs,
    ptr::{null, null_mut},
    slice,
};

use common::{ROOT, assert_refused, build, run};
use sparsefold_c::*;
use sparsefold_net::{DType, HostTensor, Model};
use tempfile::TempDir;

/// A point's fourth column `v` gives the scores `2 v` and `-v`, which also leave as a dense tensor.
const GRAPH: &str = r#"{
    "input": {"axes": 3, "channels": 1, "dtype": "f32"},
    "layers": [
        {"name": "head", "inputs": [0], "operation": {"convolution": {"geometry": "linear", "groups": 1, "weight": "w"}}},
        {"name": "dense", "inputs": [1], "operation": {"dense": {"channels_first": true}}}
    ],
    "outputs": [{"name": "scores", "value": 1}, {"name": "image", "value": 2}],
    "voxelization": {
        "size": [1, 1, 1], "low": [0, 0, 0], "high": [4, 4, 4], "max_voxels": 64, "max_points": 4,
        "margin": [0, 0, 0], "features": [{"mean": 3}]
    },
    "classes": ["bright", "dark"]
}"#;

/// A folder with that model, as `model.safetensors`.
fn folder() -> TempDir {
    folder_with(GRAPH)
}

fn folder_with(graph: &str) -> TempDir {
    let weight =
        HostTensor::new(DType::F32, &[2, 1, 1], [2f32, -1.0].map(f32::to_le_bytes).concat()).unwrap();
    let (model, folder) =
        (Model::from_parts(graph, [("w".into(), weight)].into()), tempfile::tempdir().unwrap());
    model.unwrap().save(folder.path().join("model.safetensors")).unwrap();
    folder
}

#[test]
fn the_header_is_current() {
    let config = cbindgen::Config::from_file(format!("{ROOT}/cbindgen.toml")).unwrap();
    let bindings =
        cbindgen::Builder::new().with_config(config).with_src(format!("{ROOT}/src/lib.rs")).generate();
    let (mut header, path) = (Vec::new(), format!("{ROOT}/include/sparsefold.h"));
    bindings.unwrap().write(&mut header);
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    assert!(fs::read(path).unwrap() == header, "run `UPDATE_HEADER=1 cargo test -p sparsefold-c`");
}

#[test]
#[cfg_attr(not(unix), ignore = "it builds with cc's options")]
fn the_c_example_labels_a_scan() {
    let folder = folder();
    let program = build(folder.path(), "cc", "label.c", &["-std=c99"]);
    // Two points share a voxel, and one lies outside the range.
    let points = [
        [0.5f32, 0.5, 0.5, 3.0, 7.0],
        [0.6, 0.6, 0.6, -1.0, 7.0],
        [2.5, 0.5, 0.5, -1.0, 7.0],
        [9.0, 0.0, 0.0, 1.0, 7.0],
    ];
    fs::write(
        folder.path().join("scan.bin"),
        Vec::from_iter(points.as_flattened().iter().flat_map(|x| x.to_le_bytes())),
    )
    .unwrap();
    fs::write(folder.path().join("empty.pcd"), "FIELDS x y z intensity\nPOINTS 0\nDATA ascii\n").unwrap();
    let label = |arguments| run(&program, arguments);
    assert_eq!(
        label("model.safetensors scan.bin cpu 5").unwrap(),
        "4 points in 2 voxels on cpu\nbright: 2\ndark: 1\n"
    );
    fs::write(folder.path().join("three.bin"), &fs::read(folder.path().join("scan.bin")).unwrap()[..60])
        .unwrap();
    assert!(label("model.safetensors three.bin cpu").unwrap_err().contains("state its number of columns"));
    assert!(label("model.safetensors empty.pcd cpu").unwrap().starts_with("0 points in 0 voxels"));
    assert!(label("scan.bin scan.bin cpu").unwrap_err().contains("scan.bin"));
    assert!(label("model.safetensors scan.bin abacus").unwrap_err().contains("abacus"));
}

#[test]
#[cfg_attr(not(unix), ignore = "it builds with cc's options")]
fn the_cpp_example_shares_a_network_among_threads() {
    let folder = folder();
    let lines = [0, 8, 128, 512].map(|rows| {
        ["scores", "image"]
            .map(|name| format!("{rows} voxels: {name} has {rows} sites, and sums to {rows}\n"))
    });
    // A program that was built with the first release's header runs as well.
    for header in ["include", "tests/release-0.1.0"] {
        let program =
            build(folder.path(), "c++", "threads.cpp", &["-std=c++11", &format!("-I{ROOT}/{header}")]);
        assert_eq!(run(&program, "model.safetensors cpu").unwrap(), lines.as_flattened().concat());
    }
}

#[test]
fn the_version_macros_are_the_librarys() {
    let macros = format!("{SPARSEFOLD_VERSION_MAJOR}.{SPARSEFOLD_VERSION_MINOR}.{SPARSEFOLD_VERSION_PATCH}");
    // SAFETY: the version is terminated.
    assert_eq!(unsafe { CStr::from_ptr(sparsefold_version()) }.to_str(), Ok(&*macros));
}

#[test]
fn results_outlive_the_input_and_the_network() {
    let bytes = fs::read(folder().path().join("model.safetensors")).unwrap();
    let (mut coords, features, shape) = ([0, 0, 0, 1, 1, 0, 0, 2], [1f32, 5.0], [1, 1, 3]);
    let (mut network, mut results) = (null_mut(), null_mut());
    // SAFETY: the arrays have the sizes that are given, and the CPU's memory is the host's.
    unsafe {
        let status = sparsefold_network_from_bytes(
            bytes.as_ptr().cast(),
            bytes.len(),
            c"cpu".as_ptr(),
            SPARSEFOLD_F16,
            0,
            &mut network,
        );
        assert_eq!(status, SPARSEFOLD_OK);
        let info = &*sparsefold_network_describe(network);
        assert_eq!((info.dtype, info.channels, info.point_columns), (SPARSEFOLD_F16, 1, 4));
        #[rustfmt::skip]
        let status = sparsefold_network_run(
            network, null_mut(), SPARSEFOLD_DEVICE, 2, coords.as_ptr(), features.as_ptr().cast(), SPARSEFOLD_F32, 2,
            shape.as_ptr(), &mut results,
        );
        assert_eq!(status, SPARSEFOLD_OK);
        sparsefold_network_free(network);
        let given = std::mem::take(&mut coords);

        let [scores, image] = [0, 1].map(|index| &*sparsefold_results_output(results, index));
        assert!(
            sparsefold_results_output(results, 2).is_null()
                && sparsefold_results_point_voxels(results).is_null()
        );
        assert_eq!((scores.kind, image.kind), (SPARSEFOLD_SPARSE, SPARSEFOLD_DENSE_CHANNELS_FIRST));
        assert_eq!(*(*scores.coords).data.cast::<[i32; 8]>(), given);
        assert_eq!(*scores.grid.cast::<[u32; 3]>(), shape);
        let dense = &*image.features;
        assert_eq!(
            (dense.dtype, slice::from_raw_parts(dense.shape, dense.rank)),
            (SPARSEFOLD_F16, &[2, 2, 1, 1, 3][..])
        );

        let mut values = [f32::NAN; 12];
        let host = values.as_mut_ptr().cast();
        assert_refused(sparsefold_results_download(results, dense, SPARSEFOLD_F32, host, 11), "12 elements");
        assert_refused(sparsefold_results_download(results, dense, SPARSEFOLD_I32, host, 12), "dtype is 4");
        assert_refused(sparsefold_results_download(results, scores.coords, SPARSEFOLD_F32, host, 12), "i32");
        assert_refused(sparsefold_results_download(results, null(), SPARSEFOLD_F32, host, 12), "tensor");
        assert_refused(
            sparsefold_results_download(results, dense, SPARSEFOLD_F32, null_mut(), 12),
            "host is null",
        );
        assert_eq!(sparsefold_results_download(results, dense, SPARSEFOLD_F32, host, 12), SPARSEFOLD_OK);
        assert_eq!(values, [0., 2., 0., 0., -1., 0., 0., 0., 10., 0., 0., -5.]);
        sparsefold_results_free(results);
    }
}

#[test]
fn the_cap_on_voxels_is_lifted_for_a_local_model_and_told_for_any_other() {
    let capped = GRAPH.replace(r#""max_voxels": 64"#, r#""max_voxels": 2"#);
    let local = capped.replace(r#"{"dense": {"channels_first": true}}"#, r#""relu""#);
    // Four voxels within the range, and a point outside it.
    let points = [0.5f32, 1.5, 2.5, 3.5, 9.0].map(|x| [x, 0.5, 0.5, 1.0]);
    for (graph, expected) in [(capped, (2, 2)), (local, (4, 0))] {
        let bytes = fs::read(folder_with(&graph).path().join("model.safetensors")).unwrap();
        let (mut network, mut results) = (null_mut(), null_mut());
        // SAFETY: the arrays have the sizes that are given.
        unsafe {
            sparsefold_network_from_bytes(
                bytes.as_ptr().cast(),
                bytes.len(),
                c"cpu".as_ptr(),
                0,
                0,
                &mut network,
            );
            let status = sparsefold_network_run_points(
                network,
                null_mut(),
                0,
                5,
                4,
                points.as_ptr().cast(),
                &mut results,
            );
            assert_eq!(status, SPARSEFOLD_OK);
            let rows = *(*(*sparsefold_results_output(results, 0)).features).shape;
            assert_eq!((rows, sparsefold_results_capped_points(results)), expected);
            sparsefold_results_free(results);
            sparsefold_network_free(network);
        }
    }
}

#[test]
fn each_bad_argument_is_named() {
    let (folder, cpu) = (folder(), c"cpu".as_ptr());
    let path = CString::new(folder.path().join("model.safetensors").to_str().unwrap()).unwrap();
    let (mut network, zeros, ones) = (std::ptr::dangling_mut(), [0; 8], [1; 3]);
    // SAFETY: each pointer is valid, or is one that the call must refuse without reading it.
    unsafe {
        assert_refused(sparsefold_network_load(null(), cpu, 0, 1, &mut network), "path is null");
        assert!(network.is_null() && sparsefold_network_describe(network).is_null());
        sparsefold_network_free(network);
        assert_refused(sparsefold_network_load(c"\xff".as_ptr(), cpu, 0, 1, &mut network), "UTF-8");
        assert_refused(sparsefold_network_load(path.as_ptr(), cpu, 9, 1, &mut network), "dtype is 9");
        assert_refused(sparsefold_network_load(path.as_ptr(), cpu, 0, 1, null_mut()), "network is null");
        assert_eq!(sparsefold_network_load(path.as_ptr(), cpu, 0, 1, &mut network), SPARSEFOLD_OK);

        let (coords, shape) = (zeros.as_ptr(), ones.as_ptr());
        let run = |network, stream, memory, rows, coords, shape| {
            let (stream, features) = (std::ptr::without_provenance_mut(stream), zeros.as_ptr().cast());
            sparsefold_network_run(
                network,
                stream,
                memory,
                rows,
                coords,
                features,
                SPARSEFOLD_F32,
                1,
                shape,
                &mut null_mut(),
            )
        };
        assert_refused(run(null(), 0, 0, 1, coords, shape), "network is null");
        assert_refused(run(network, 0, 0, 2, coords, shape), "fixed at 1");
        assert_refused(run(network, 2, 0, 1, coords, shape), "per-thread");
        assert_refused(run(network, 0, 7, 1, coords, shape), "memory is 7");
        assert_refused(run(network, 0, 0, 1, coords, null()), "shape is null");
        for memory in [SPARSEFOLD_HOST, SPARSEFOLD_DEVICE] {
            assert_refused(run(network, 0, memory, 1, null(), shape), "coords is null");
            assert_refused(run(network, 0, memory, 1, coords.byte_add(1), shape), "aligned to 4");
            assert_refused(run(network, 0, memory, usize::MAX / 2, coords, shape), "coords cannot have");
        }
        let points =
            sparsefold_network_run_points(network, null_mut(), 0, 2, 3, coords.cast(), &mut null_mut());
        assert_refused(points, "3 columns");
        sparsefold_network_free(network);
    }
}
