//! Running a network on the caller's stream and memory.

use std::ffi::c_void;

use sparsefold_core::{Format, invalid, require, warn};
use sparsefold_net::{
    BackendKind, Buffer, Device, Element, Grid, Result, Sites, Stream, Tensor, Voxelized, Voxelizer, bf16,
    f16,
};

use crate::{
    Dtype, Network, Results, Status,
    arguments::{array, check_pointer, create, float_type, object},
};

/// Where a run's input lies.
pub type Memory = i32;
/// In host memory, which is free again when the call returns.
pub const SPARSEFOLD_HOST: Memory = 0;
/// On the network's device. It must not change until the stream has done the run's work.
pub const SPARSEFOLD_DEVICE: Memory = 1;

/// `cudaStreamPerThread` and `hipStreamPerThread`. Memory is recycled by stream, and this names many.
const PER_THREAD: u64 = 2;

/// A network's device on the caller's stream, and the place of the caller's input.
struct Call {
    device: Device,
    is_on_host: bool,
}

impl Call {
    /// # Safety
    ///
    /// The stream must be null or the device's.
    unsafe fn new(device: &Device, stream: *mut c_void, memory: Memory) -> Result<Self> {
        let stream = stream.expose_provenance() as u64;
        require!(
            [SPARSEFOLD_HOST, SPARSEFOLD_DEVICE].contains(&memory),
            "memory is {memory}; use SPARSEFOLD_HOST or SPARSEFOLD_DEVICE"
        );
        require!(stream != PER_THREAD, "stream is the per-thread default stream; create one, or pass null");
        require!(
            device.selector().backend != BackendKind::OpenCl || (stream, memory) == (0, SPARSEFOLD_HOST),
            "an OpenCL device has a context of its own; pass a null stream and SPARSEFOLD_HOST"
        );
        let mut context = device.context().clone();
        // SAFETY: the caller promises the stream. A run makes its own sites, and the weights are complete.
        unsafe { context.set_stream(Stream(stream)) };
        Ok(Self { device: device.with_context(context)?, is_on_host: memory == SPARSEFOLD_HOST })
    }

    /// # Safety
    ///
    /// `values` must be null, or a matrix of this shape in the call's kind of memory.
    unsafe fn matrix<T: Element>(
        &self,
        name: &str,
        values: *const T,
        shape @ [rows, columns]: [usize; 2],
    ) -> Result<Tensor> {
        let count =
            rows.checked_mul(columns).ok_or_else(|| invalid!("{name} cannot have the shape {shape:?}"))?;
        if self.is_on_host || count == 0 {
            // SAFETY: the caller promises it.
            return self.device.upload(unsafe { array(name, values, count) }?, &shape);
        }
        check_pointer(name, values, count)?;
        let buffer = Buffer::new(values.expose_provenance() as u64, ());
        // SAFETY: it is aligned, and the caller promises the rest.
        unsafe { Tensor::from_buffer(buffer, self.device.selector(), T::DTYPE, &shape) }
    }
}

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
            let network = &object("network", network)?.network;
            let call = Call::new(network.device(), stream, memory)?;
            let grid = Grid::new(batch, array("shape", shape, network.axes())?)?;
            let sites = Sites::new(call.matrix("coords", coords, [rows, 1 + network.axes()])?, grid)?;
            let extents = [rows, network.channels()];
            let input = match float_type(dtype)?.format() {
                Format::F16 => call.matrix("features", features.cast::<f16>(), extents),
                Format::BF16 => call.matrix("features", features.cast::<bf16>(), extents),
                Format::F32 => call.matrix("features", features.cast::<f32>(), extents),
                Format::I32 | Format::I8 => unreachable!("the type is a float"),
            }?;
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
            let Network { network, voxelization, cap_warning, .. } = object("network", network)?;
            let call = Call::new(network.device(), stream, memory)?;
            let voxelization = voxelization
                .as_ref()
                .ok_or_else(|| invalid!("the model has no voxeliser; export it with one"))?;
            let points = call.matrix("points", points, [count, columns])?;
            let voxels = voxelization.voxelize(&call.device, &points)?;
            let capped = capped_points(&call.device, voxelization.voxelizer(), &points, &voxels)?;
            if capped > 0 {
                let cap = voxels.sites.rows();
                cap_warning.call_once(|| {
                    warn!("{capped} points within the range have no voxel, because the model keeps at most {cap} voxels")
                });
            }
            let outputs = network.run_in(call.device.context(), &voxels.sites, &voxels.features)?;
            let mut made = Results::new(call.device, network.outputs(), outputs, Some(voxels.ids), &[])?;
            made.capped_points = capped;
            Ok(made)
        })
    }
}

/// The points within the range that have no voxel. Only a scan that reaches the cap has to be looked at.
fn capped_points(
    device: &Device,
    voxelizer: &Voxelizer,
    points: &Tensor,
    voxels: &Voxelized,
) -> Result<usize> {
    if voxels.sites.rows() < voxelizer.max_voxels() {
        return Ok(0);
    }
    let (values, ids) = (device.download::<f32>(points)?, device.download::<i32>(&voxels.ids)?);
    Ok(values
        .chunks(points.columns())
        .zip(ids)
        .filter(|&(point, id)| id < 0 && voxelizer.contains(point))
        .count())
}
