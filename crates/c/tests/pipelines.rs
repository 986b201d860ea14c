//! Clouds, options and pipelines. They run on the default device, so `SPARSEFOLD_DEVICE` tries a GPU.

mod common;

use std::{
    alloc::{self, Layout},
    collections::BTreeMap,
    env,
    ffi::{CStr, c_char, c_void},
    fs,
    ptr::{self, null, null_mut},
    sync::{
        Mutex,
        atomic::{AtomicIsize, Ordering::Relaxed},
    },
};

use common::{assert_refused, build, run};
use fastrand::Rng;
use sparsefold_c::*;
use sparsefold_net::{DType, HostTensor, Model};

/// It has a sparse output on new sites, and dense ones on those and on the input's.
const GRAPH: &str = r#"{
    "input": {"axes": 3, "channels": 4, "dtype": "f32"},
    "layers": [
        {"name": "stem", "inputs": [0], "operation": {"convolution": {
            "geometry": {"submanifold": {"kernel": [3, 3, 3], "dilation": [1, 1, 1]}}, "groups": 1, "weight": "stem"}}},
        {"name": "down", "inputs": [1], "operation": {"convolution": {"geometry": {"strided": {"window": {
            "kernel": [3, 3, 3], "stride": [1, 1, 2], "padding": [1, 1, 1], "dilation": [1, 1, 1]}}}, "groups": 1, "weight": "down"}}},
        {"name": "coarse", "inputs": [2], "operation": {"dense": {"channels_first": true}}},
        {"name": "fine", "inputs": [1], "operation": {"dense": {"channels_first": false}}}
    ],
    "outputs": [{"name": "rows", "value": 2}, {"name": "coarse", "value": 3}, {"name": "fine", "value": 4}],
    "voxelization": {
        "size": [1, 1, 1], "low": [0, 0, -4], "high": [16, 16, 4], "max_voxels": 250, "max_points": 3,
        "margin": [1, 0, 0], "features": [{"mean": 3}, {"mean": 4}, {"offset": 0}, "count"]
    }
}"#;
const SHAPE: [u32; 3] = [9, 16, 16];

/// No field is aligned, and they are not in order.
const STRIDE: usize = 21;
const FIELDS: [Field; 5] = [
    Field { offset: 5, datatype: SPARSEFOLD_FIELD_FLOAT64 },
    Field { offset: 1, datatype: SPARSEFOLD_FIELD_FLOAT32 },
    Field { offset: 13, datatype: SPARSEFOLD_FIELD_INT16 },
    Field { offset: 0, datatype: SPARSEFOLD_FIELD_UINT8 },
    Field { offset: 17, datatype: SPARSEFOLD_FIELD_INT32 },
];

/// The same points as records and as floats. Some lie outside the range.
struct Scan(Vec<u8>, Vec<f32>);

impl Scan {
    fn new(count: usize) -> Self {
        let (mut random, mut scan) = (Rng::with_seed(count as u64), Self(Vec::new(), Vec::new()));
        for _ in 0..count {
            let (x, y, z) = (random.f64() * 17.0 - 0.5, random.f32() * 16.0, random.i16(-2..1));
            let (intensity, time) = (random.u8(..), random.i32(-99..99));
            scan.0.extend(
                [
                    &[intensity][..],
                    &y.to_le_bytes(),
                    &x.to_le_bytes(),
                    &z.to_le_bytes(),
                    &[0xff; 2],
                    &time.to_le_bytes(),
                ]
                .concat(),
            );
            scan.1.extend([x as f32, y, z.into(), intensity.into(), time as f32]);
        }
        scan
    }

    fn cloud(&self) -> Cloud {
        let (data, count) = (self.0.as_ptr().cast(), self.0.len() / STRIDE);
        Cloud {
            data,
            memory: SPARSEFOLD_HOST,
            count,
            stride: STRIDE,
            columns: FIELDS.len(),
            fields: const { FIELDS.as_ptr() },
        }
    }
}

fn model(graph: &str) -> Vec<u8> {
    let mut random = Rng::with_seed(0);
    let mut weight = |name: &str| {
        let values = (0..4 * 27 * 4).flat_map(|_| (random.f32() - 0.5).to_le_bytes());
        (name.to_owned(), HostTensor::new(DType::F32, &[4, 27, 4], values.collect()).unwrap())
    };
    let (model, file) = (
        Model::from_parts(graph, BTreeMap::from([weight("stem"), weight("down")])),
        tempfile::NamedTempFile::new().unwrap(),
    );
    model.unwrap().save(file.path()).unwrap();
    fs::read(file.path()).unwrap()
}

#[track_caller]
fn check(status: Status) {
    assert_eq!(status, SPARSEFOLD_OK, "{}", common::last_error());
}

fn load(graph: &str, device: Option<&CStr>, row_bound: usize, options: *const Options) -> *mut Network {
    let (bytes, device, mut network) = (model(graph), device.map_or(null(), CStr::as_ptr), null_mut());
    // SAFETY: the bytes have their size, and the tests pass null or valid options.
    check(unsafe {
        sparsefold_network_from_bytes_with(
            bytes.as_ptr().cast(),
            bytes.len(),
            device,
            0,
            row_bound,
            options,
            &mut network,
        )
    });
    network
}

/// # Safety
///
/// The results must be alive, and `T` must be the type with this code.
unsafe fn rows_of<T: Copy + Default>(
    results: *const Results,
    tensor: *const TensorView,
    rows: Option<usize>,
    dtype: Dtype,
) -> Vec<T> {
    // SAFETY: the caller promises it, and the buffer has room for the rows.
    unsafe {
        let (all, elements) = (*(*tensor).shape, (*tensor).elements);
        let rows = rows.unwrap_or(all);
        let mut values = vec![T::default(); rows * elements / all.max(1)];
        check(sparsefold_results_copy(
            results,
            tensor,
            rows,
            dtype,
            SPARSEFOLD_HOST,
            values.as_mut_ptr().cast(),
        ));
        values
    }
}

/// All that counts of some results.
#[derive(Debug)]
struct Found {
    counts: Option<Vec<i32>>,
    coords: Vec<Vec<i32>>,
    features: Vec<f32>,
    point_voxels: Vec<i32>,
}

impl Found {
    /// # Safety
    ///
    /// The results must be alive, and come from so many points.
    unsafe fn new(results: *const Results, points: usize) -> Self {
        // SAFETY: the caller promises it.
        unsafe {
            let integers = |tensor: *const TensorView, rows| {
                (!tensor.is_null()).then(|| rows_of::<i32>(results, tensor, rows, SPARSEFOLD_I32))
            };
            let (counts, mut coords, mut features) =
                (integers(sparsefold_results_counts(results), None), Vec::new(), Vec::new());
            for index in 0..3 {
                let output = &*sparsefold_results_output(results, index);
                let rows =
                    counts.as_ref().map(|counts| counts[SPARSEFOLD_COUNT_OUTPUT_ROWS + index] as usize);
                coords.extend(integers(output.coords, rows));
                features.extend(rows_of::<f32>(
                    results,
                    output.features,
                    rows.filter(|_| index == 0),
                    SPARSEFOLD_F32,
                ));
            }
            let point_voxels =
                integers(sparsefold_results_point_voxels(results), Some(points)).unwrap_or_default();
            Self { counts, coords, features, point_voxels }
        }
    }

    /// The results of a run, which this frees.
    fn of(points: usize, run: impl FnOnce(*mut *mut Results) -> Status) -> Self {
        let mut results = null_mut();
        check(run(&mut results));
        // SAFETY: the run has made them.
        unsafe { (Self::new(results, points), sparsefold_results_free(results)).0 }
    }

    /// Plans differ with the rows, and with them the order of sums.
    #[track_caller]
    fn assert_like(&self, expected: &Self) {
        assert_eq!(
            (&self.coords, &self.point_voxels, self.features.len()),
            (&expected.coords, &expected.point_voxels, expected.features.len())
        );
        let largest = expected.features.iter().fold(0f32, |most, value| most.max(value.abs()));
        assert!(self.features.iter().zip(&expected.features).all(|(a, b)| (a - b).abs() <= 1e-5 * largest));
    }
}

/// What the CPU makes of a scan's floats.
fn expected(scan: &Scan) -> Found {
    let (network, count) = (load(GRAPH, Some(c"cpu"), 0, null()), scan.cloud().count);
    // SAFETY: the points have these sizes, and nothing uses the network afterwards.
    unsafe {
        let found = Found::of(count, |results| {
            sparsefold_network_run_points(
                network,
                null_mut(),
                SPARSEFOLD_HOST,
                count,
                5,
                scan.1.as_ptr(),
                results,
            )
        });
        sparsefold_network_free(network);
        found
    }
}

fn memory(network: *const Network) -> [usize; 2] {
    let [mut bytes, mut peak] = [0; 2];
    // SAFETY: the tests pass a live network.
    check(unsafe { sparsefold_network_memory(network, &mut bytes, &mut peak) });
    [bytes, peak]
}

#[test]
fn a_cloud_of_any_layout_gives_what_its_floats_do() {
    let network = load(GRAPH, None, 0, null());
    // SAFETY: each cloud is as it says, or is one that must be refused unread.
    unsafe {
        check(sparsefold_network_warm_up(network, null_mut(), &Scan::new(150).cloud()));
        for scan in [0, 1, 140, 400].map(Scan::new) {
            let cloud = scan.cloud();
            Found::of(cloud.count, |results| {
                sparsefold_network_run_cloud(network, null_mut(), &cloud, results)
            })
            .assert_like(&expected(&scan));
        }
        let (scan, odd) = (Scan::new(2), [Field { offset: 0, datatype: 9 }]);
        let faults = [
            (Cloud { stride: 20, ..scan.cloud() }, "field 4 has 4 bytes at offset 17"),
            (Cloud { columns: 4, ..scan.cloud() }, "the model needs 5"),
            (Cloud { columns: 1, fields: odd.as_ptr(), ..scan.cloud() }, "datatype 9"),
            (Cloud { fields: null(), ..scan.cloud() }, "fields is null"),
            (Cloud { data: null(), ..scan.cloud() }, "data is null"),
            (Cloud { count: usize::MAX / 2, ..scan.cloud() }, "data cannot have"),
        ];
        for (cloud, cause) in faults {
            assert_refused(sparsefold_network_run_cloud(network, null_mut(), &cloud, &mut null_mut()), cause);
        }
        sparsefold_network_free(network);
    }
}

#[test]
fn a_pipeline_gives_what_a_run_does_and_takes_no_more_memory() {
    let (network, mut pipeline) = (load(GRAPH, None, 1000, null()), null_mut());
    // SAFETY: each cloud is as it says, and the handles are freed last.
    unsafe {
        check(sparsefold_pipeline_for_clouds(network, null_mut(), &Scan::new(0).cloud(), 500, &mut pipeline));
        let (results, [bytes, _]) = (sparsefold_pipeline_results(pipeline), memory(network));
        for count in [200, 0, 500, 1, 37] {
            let scan = Scan::new(count);
            check(sparsefold_pipeline_queue_cloud(pipeline, count, scan.cloud().data, null()));
            let (found, expected) = (Found::new(results, count), expected(&scan));
            found.assert_like(&expected);
            let voxels = expected.coords[2].len() as i32 / 4;
            assert_eq!(found.counts.unwrap()[..3], [0, (count == 500).into(), voxels]);
            assert_eq!(memory(network)[0], bytes);
        }
        assert_refused(
            sparsefold_pipeline_queue_cloud(pipeline, 501, Scan::new(501).cloud().data, null()),
            "room for 500",
        );
        assert_refused(sparsefold_pipeline_queue_cloud(pipeline, 0, null(), &0), "live is for");
        assert_refused(
            sparsefold_pipeline_queue_voxels(pipeline, 0, null(), null(), null()),
            "made for clouds",
        );
        sparsefold_pipeline_free(pipeline);
        assert!(memory(network)[0] < bytes / 4);
        sparsefold_network_free(network);
    }
}

/// Moved coords are made on a side branch, for which no layer of this graph waits.
#[test]
fn a_pipeline_counts_the_rows_of_sites_that_only_an_output_has() {
    let axes =
        [0, 1, 2].map(|from| format!(r#"{{"from": {from}, "scale": 1, "shift": 0, "extent": [1, 0]}}"#));
    let last = r#""channels_first": false}}}"#;
    let moved = format!(
        r#"{{"name": "moved", "inputs": [2], "operation": {{"move": {{"axes": [{}]}}}}}}"#,
        axes.join(",")
    );
    let graph = GRAPH.replace(last, &format!("{last}, {moved}")).replace(r#""value": 2"#, r#""value": 5"#);
    let (network, mut pipeline) = (load(&graph, None, 1000, null()), null_mut());
    // SAFETY: each cloud is as it says, and the handles are freed last.
    unsafe {
        check(sparsefold_pipeline_for_clouds(network, null_mut(), &Scan::new(0).cloud(), 500, &mut pipeline));
        for count in [200, 37, 90] {
            let scan = Scan::new(count);
            check(sparsefold_pipeline_queue_cloud(pipeline, count, scan.cloud().data, null()));
            Found::new(sparsefold_pipeline_results(pipeline), count).assert_like(&expected(&scan));
        }
        sparsefold_pipeline_free(pipeline);
        sparsefold_network_free(network);
    }
}

#[test]
fn a_scan_past_the_bound_sets_the_flag_and_spoils_no_later_one() {
    let (network, mut pipeline) = (load(GRAPH, None, 200, null()), null_mut());
    // SAFETY: each cloud is as it says, and a pipeline may outlive its network.
    unsafe {
        check(sparsefold_pipeline_for_clouds(network, null_mut(), &Scan::new(5).cloud(), 500, &mut pipeline));
        sparsefold_network_free(network);
        // The first has too many voxels, and the second too many rows after the strided layer.
        for (count, overflows) in [(500, true), (60, true), (6, false)] {
            let scan = Scan::new(count);
            check(sparsefold_pipeline_queue_cloud(pipeline, count, scan.cloud().data, null()));
            let found = Found::new(sparsefold_pipeline_results(pipeline), count);
            let counts = found.counts.as_ref().unwrap();
            assert!(
                counts[SPARSEFOLD_COUNT_OVERFLOWED] == i32::from(overflows)
                    && counts.iter().all(|&count| count <= 200),
                "{counts:?}"
            );
            assert!(found.point_voxels.iter().all(|&voxel| voxel < 200));
            if !overflows {
                found.assert_like(&expected(&scan));
            }
        }
        sparsefold_pipeline_free(pipeline);
    }
}

#[test]
fn a_pipeline_takes_voxels_with_duplicates_in_a_batch() {
    let (network, reference, mut pipeline) =
        (load(GRAPH, None, 900, null()), load(GRAPH, Some(c"cpu"), 0, null()), null_mut());
    let mut random = Rng::with_seed(1);
    let coords = Vec::from_iter(
        (0..90).flat_map(|_| [random.i32(0..2), random.i32(0..2), random.i32(0..5), random.i32(0..9)]),
    );
    let values = Vec::from_iter((0..90 * 4).map(|_| random.f32()));
    let (coords, features, shape) = (coords.as_ptr(), values.as_ptr().cast(), SHAPE.as_ptr());
    // SAFETY: the arrays have at least the rows that are given, and the handles are freed last.
    unsafe {
        check(sparsefold_pipeline_for_voxels(
            network,
            null_mut(),
            SPARSEFOLD_HOST,
            40,
            coords,
            features,
            SPARSEFOLD_F32,
            2,
            shape,
            &mut pipeline,
        ));
        for rows in [90, 3, 0] {
            check(sparsefold_pipeline_queue_voxels(pipeline, rows, coords, features, null()));
            let run = |results| {
                sparsefold_network_run(
                    reference,
                    null_mut(),
                    SPARSEFOLD_HOST,
                    rows,
                    coords,
                    features,
                    SPARSEFOLD_F32,
                    2,
                    shape,
                    results,
                )
            };
            Found::new(sparsefold_pipeline_results(pipeline), 0).assert_like(&Found::of(0, run));
        }
        sparsefold_pipeline_free(pipeline);
        [network, reference].into_iter().for_each(|network| sparsefold_network_free(network));
    }
}

#[test]
fn a_pipeline_needs_a_bound_and_layers_that_can_be_recorded() {
    let pooled =
        GRAPH.replace(r#"{"dense": {"channels_first": false}}"#, r#"{"global_pool": {"pooling": "max"}}"#);
    for (graph, bound, cause) in
        [(GRAPH, 0, "needs a row bound"), (&*pooled, 99, "the layer fine, a global pool")]
    {
        let network = load(graph, None, bound, null());
        // SAFETY: the cloud is as it says.
        unsafe {
            assert_refused(
                sparsefold_pipeline_for_clouds(
                    network,
                    null_mut(),
                    &Scan::new(1).cloud(),
                    9,
                    &mut null_mut(),
                ),
                cause,
            );
            sparsefold_network_free(network);
        }
    }
}

#[test]
fn options_give_a_network_its_own_allocator_and_policy() {
    unsafe extern "C" fn allocate(held: *mut c_void, bytes: usize) -> *mut c_void {
        // SAFETY: the test passes its counter, and no size is zero.
        unsafe {
            (*held.cast::<AtomicIsize>()).fetch_add(bytes as isize, Relaxed);
            alloc::alloc(Layout::from_size_align_unchecked(bytes, 16)).cast()
        }
    }
    unsafe extern "C" fn release(held: *mut c_void, memory: *mut c_void, bytes: usize) {
        // SAFETY: the memory came from `allocate`.
        unsafe {
            (*held.cast::<AtomicIsize>()).fetch_sub(bytes as isize, Relaxed);
            alloc::dealloc(memory.cast(), Layout::from_size_align_unchecked(bytes, 16));
        }
    }
    let (held, scan, mut options) = (AtomicIsize::new(0), Scan::new(99), null_mut());
    // SAFETY: the counter outlives the network, and the cloud is as it says.
    unsafe {
        check(sparsefold_options_create(&mut options));
        let set =
            |name: &CStr, value: &CStr| sparsefold_options_set_policy(options, name.as_ptr(), value.as_ptr());
        check(set(c"threads", c"1"));
        assert_refused(set(c"threads", c"0"), "threads cannot be \"0\"");
        assert_refused(set(c"speed", c"on"), "use threads, search, tf32");
        assert_refused(
            sparsefold_options_set_kernels(options, c"Cargo.toml".as_ptr()),
            "not a kernel bundle",
        );
        assert_refused(
            sparsefold_options_set_allocator(options, Some(allocate), None, null_mut()),
            "is null",
        );
        check(sparsefold_options_set_allocator(
            options,
            Some(allocate),
            Some(release),
            ptr::from_ref(&held).cast_mut().cast(),
        ));
        let network = load(GRAPH, Some(c"cpu"), 0, options);
        Found::of(99, |results| sparsefold_network_run_cloud(network, null_mut(), &scan.cloud(), results))
            .assert_like(&expected(&scan));
        let [bytes, peak] = memory(network);
        assert!(0 < bytes && bytes < peak && peak as isize <= held.load(Relaxed));
        sparsefold_network_free(network);
        assert_eq!(held.load(Relaxed), 0);

        // The CPU has no BLAS, so a network under this policy has no solver.
        check(set(c"solvers", c"blas"));
        let network = load(GRAPH, Some(c"cpu"), 0, options);
        sparsefold_options_free(options);
        assert_refused(
            sparsefold_network_run_cloud(network, null_mut(), &scan.cloud(), &mut null_mut()),
            "no solver",
        );
        sparsefold_network_free(network);
    }
}

#[test]
fn warnings_go_to_the_callback() {
    static MESSAGES: Mutex<String> = Mutex::new(String::new());
    unsafe extern "C" fn log(_: *mut c_void, message: *const c_char) {
        // SAFETY: the message is terminated.
        MESSAGES.lock().unwrap().push_str(unsafe { CStr::from_ptr(message) }.to_str().unwrap());
    }
    // SAFETY: any thread may call it.
    unsafe { sparsefold_set_log(Some(log), null_mut()) };
    expected(&Scan::new(900));
    // SAFETY: null is allowed.
    unsafe { sparsefold_set_log(None, null_mut()) };
    assert!(MESSAGES.lock().unwrap().contains("at most 250 voxels"));
}

#[test]
#[ignore = "it needs HIP's stand-in, as ci/hip has it"]
fn the_example_captures_a_pipeline_in_its_own_graph() {
    let (folder, scan) = (tempfile::tempdir().unwrap(), Scan::new(200));
    fs::write(folder.path().join("model.safetensors"), model(GRAPH)).unwrap();
    let rows = scan.1.chunks(5).map(|row| Vec::from_iter(row.iter().map(f32::to_string)).join(",") + "\n");
    fs::write(folder.path().join("scan.csv"), format!("x,y,z,intensity,ring\n{}", String::from_iter(rows)))
        .unwrap();
    let [headers, rocm] = ["ROCM_HEADERS", "SPARSEFOLD_ROCM"].map(|name| env::var(name).unwrap());
    let options =
        ["-std=c++11", "-D__HIP_PLATFORM_AMD__", "-isystem", &headers, &format!("{rocm}/libamdhip64.so")];
    let printed =
        run(&build(folder.path(), "c++", "graph.cpp", &options), "model.safetensors scan.csv hip:1 1000")
            .unwrap();
    assert_eq!(printed.lines().count(), 4);
    for (line, count) in printed.lines().zip([200, 0, 50, 150]) {
        let Found { coords, features, .. } =
            expected(&Scan(scan.0[..count * STRIDE].into(), scan.1[..count * 5].into()));
        let (start, squares) = line.split_once(", squares ").unwrap();
        assert_eq!(
            start,
            format!("{count} points: {} voxels, {} rows", coords[2].len() / 4, coords[0].len() / 4)
        );
        let expected: f32 = features[..coords[0].len()].iter().map(|value| value * value).sum();
        assert!((squares.parse::<f32>().unwrap() - expected).abs() <= 0.01 * expected, "{line}: {expected}");
    }
}
