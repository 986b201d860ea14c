//! Running a network on the caller's stream and memory.

use std::ffi::c_void;

use sparsefold_core::warn;
use sparsefold_net::{DType, Grid, Result, Sites, Tensor};

use crate::{
    Cloud, Dtype, Memory, Network, Results, Status,
    arguments::{array, create, float_type, object},
    call::Call,
    status::guard,
};

/// Runs a network on `rows` voxels, and makes `*results`, which is null after a failure.
///
/// `coords` is `[rows][1 + axes]`: a batch index below `batch`, and a cell of a grid with `shape[axes]` cells.
/// `features` is `[rows][channels]`, of any float `dtype`. `memory` says where those two lie.
///
/// The work goes on `stream`, a `cudaStream_t`, a `hipStream_t` or null, and may not have finished on return.
///
/// # Safety
///
/// The arrays have those sizes, and `results` is writable. The stream is the device's, is not being captured,
/// and is waited for before it is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_run(
    network: *const Network,
    stream: *mut c_void,
    memory: Memory,
    rows: usize,
    coords: *const i32,
    features: *const c_void,
    dtype: Dtype,
    batch: u32,
    shape: *const u32,
    results: *mut *mut Results,
) -> Status {
    // SAFETY: the caller promises it.
    unsafe {
        create("results", results, || {
            let handle @ Network { network, .. } = object("network", network)?;
            let call = Call::new(handle, stream, memory)?;
            let grid = Grid::new(batch, array("shape", shape, network.axes())?)?;
            let sites = Sites::new(
                call.matrix("coords", coords.cast(), DType::I32, [rows, 1 + network.axes()])?,
                grid,
            )?;
            let input = call.matrix("features", features, float_type(dtype)?, [rows, network.channels()])?;
            let outputs = network.run_in(call.device.context(), &sites, &input)?;
            Results::new(call.device, network.outputs(), outputs, None, &[coords.cast(), features])
        })
    }
}

/// The same for one scan of `[count][columns]` points, which the model's own voxeliser turns into its input.
///
/// A model that labels each point by its surroundings gets a voxel for every point within its range. Any other keeps
/// its cap on voxels: `sparsefold_results_capped_points` counts the points that this leaves out, and the first such
/// scan gives a warning.
///
/// # Safety
///
/// As for `sparsefold_network_run`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_run_points(
    network: *const Network,
    stream: *mut c_void,
    memory: Memory,
    count: usize,
    columns: usize,
    points: *const f32,
    results: *mut *mut Results,
) -> Status {
    // SAFETY: the caller promises it.
    unsafe {
        create("results", results, || {
            let network = object("network", network)?;
            let call = Call::new(network, stream, memory)?;
            let points = call.matrix("points", points.cast(), DType::F32, [count, columns])?;
            run_points(network, call, &points)
        })
    }
}

/// The same for points of any stride, with fields of any type at any offsets.
///
/// # Safety
///
/// As for `sparsefold_network_run`, and the cloud is as it says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_run_cloud(
    network: *const Network,
    stream: *mut c_void,
    cloud: *const Cloud,
    results: *mut *mut Results,
) -> Status {
    // SAFETY: the caller promises it.
    unsafe {
        create("results", results, || run_cloud(object("network", network)?, stream, object("cloud", cloud)?))
    }
}

/// Runs a typical scan until the network has loaded its kernels, recorded its work for `stream` and taken its memory,
/// and waits. Later scans on that stream are then as quick as any, unless they are over an eighth larger.
///
/// # Safety
///
/// As for `sparsefold_network_run_cloud`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_warm_up(
    network: *const Network,
    stream: *mut c_void,
    typical: *const Cloud,
) -> Status {
    // SAFETY: the caller promises it.
    guard(|| unsafe {
        let (network, cloud) = (object("network", network)?, object("typical", typical)?);
        // The first run goes layer by layer, and the second is recorded.
        (0..2).try_for_each(|_| run_cloud(network, stream, cloud)?.device.synchronize())
    })
}

/// # Safety
///
/// As for `sparsefold_network_run_cloud`.
unsafe fn run_cloud(network: &Network, stream: *mut c_void, cloud: &Cloud) -> Result<Box<Results>> {
    // SAFETY: the caller promises it.
    unsafe {
        let (call, layout) = (Call::new(network, stream, cloud.memory)?, cloud.layout()?);
        let points = call.device.unpack_points(&call.records(cloud)?, &layout)?;
        run_points(network, call, &points)
    }
}

fn run_points(handle: &Network, Call { device, .. }: Call, points: &Tensor) -> Result<Box<Results>> {
    let (network, voxelization) = (&handle.network, handle.voxelization()?);
    let voxels = voxelization.voxelize(&device, points)?;
    let rows = voxels.sites.rows();
    let capped = device.capped_points(voxelization.voxelizer(), points, rows, &voxels.ids)?;
    if capped > 0 {
        handle.cap_warning.call_once(|| warn!("{capped} points within the range have no voxel, because the model keeps at most {rows} voxels"));
    }
    let outputs = network.run_in(device.context(), &voxels.sites, &voxels.features)?;
    let mut results = Results::new(device, network.outputs(), outputs, Some(voxels.ids), &[])?;
    results.capped_points = capped;
    Ok(results)
}
