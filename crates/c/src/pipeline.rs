//! Running a network with no allocation and no wait.

use std::{ffi::c_void, ptr};

use sparsefold_core::{invalid, require};
use sparsefold_net::{DType, Form, Grid, Result, Scan, Tensor};

use crate::{
    Cloud, Dtype, Memory, Network, Results, Status,
    arguments::{array, create, destroy, float_type, object, object_mut},
    call::Call,
    status::guard,
};

/// The place among a pipeline's counts of a flag: 1 if the scan did not fit the bounds, so that rows are missing, or else 0.
pub const SPARSEFOLD_COUNT_OVERFLOWED: usize = 0;
/// The same for whether the model's cap on voxels left some out, as it did in training.
pub const SPARSEFOLD_COUNT_CAPPED: usize = 1;
/// The place of the rows of the network's input.
pub const SPARSEFOLD_COUNT_INPUT_ROWS: usize = 2;
/// The place of the first output's rows, which those of the others follow.
pub const SPARSEFOLD_COUNT_OUTPUT_ROWS: usize = 3;

const _: () = {
    use sparsefold_net::Pipeline as Own;
    assert!(SPARSEFOLD_COUNT_OVERFLOWED == Own::OVERFLOWED && SPARSEFOLD_COUNT_CAPPED == Own::CAPPED);
    assert!(
        SPARSEFOLD_COUNT_INPUT_ROWS == Own::INPUT_ROWS && SPARSEFOLD_COUNT_OUTPUT_ROWS == Own::OUTPUT_ROWS
    );
};

/// A network with a row bound, prepared for one form of input on one stream. One thread may use it at a time.
pub struct Pipeline {
    pipeline: sparsefold_net::Pipeline,
    call: Call,
    /// For input in host memory, room on the device for each of its arrays.
    staging: Vec<Tensor>,
    results: Box<Results>,
}

impl Pipeline {
    /// `arrays` are those of a typical scan.
    fn new(network: &Network, call: Call, form: Form, arrays: &[Tensor]) -> Result<Box<Self>> {
        let bound = network.row_bound;
        require!(bound > 0, "a pipeline needs a row bound; load the network with one");
        let (most_rows, typical) = match (&form, arrays) {
            (Form::Points { most_points, .. }, _) => (*most_points, Scan::Points(&arrays[0])),
            (Form::Voxels { .. }, _) => (bound, Scan::Voxels([&arrays[0], &arrays[1]])),
        };
        let pipeline =
            sparsefold_net::Pipeline::new(&call.device, network.network.blueprint(form, bound)?, typical)?;
        let room = |array: &Tensor| call.device.zeros(array.dtype(), &[most_rows, array.columns()]);
        let staging = arrays.iter().filter(|_| call.is_on_host).map(room).collect::<Result<_>>()?;
        let results =
            Results::of_pipeline(call.device.clone(), network.network.outputs(), pipeline.destination())?;
        Ok(Box::new(Self { pipeline, call, staging, results }))
    }

    /// One of a scan's arrays on the device, by its number among them.
    ///
    /// # Safety
    ///
    /// `values` must be null, or a matrix of this type and shape in the pipeline's kind of memory.
    unsafe fn array(
        &self,
        number: usize,
        name: &str,
        values: *const c_void,
        dtype: DType,
        shape @ [rows, _]: [usize; 2],
    ) -> Result<Tensor> {
        // SAFETY: the caller promises it, and only this pipeline's stream uses the staging.
        unsafe {
            let Some(room) = self.staging.get(number) else {
                return self.call.borrowed(name, values, dtype, &shape);
            };
            require!(
                rows <= room.rows(),
                "{name} has {rows} rows, and the pipeline has room for {}",
                room.rows()
            );
            let room = room.first_rows(rows);
            self.call
                .device
                .upload_into(array(name, values.cast::<u8>(), room.bytes())?, &room)
                .map(|()| room)
        }
    }

    /// # Safety
    ///
    /// `live` must be null, or point to a count on the device.
    unsafe fn queue(&mut self, scan: Scan<'_>, live: *const i32) -> Result<()> {
        require!(live.is_null() || !self.call.is_on_host, "live is for input in device memory; pass null");
        // SAFETY: the caller promises the count, and that only the pipeline's stream uses its results.
        unsafe {
            let live = (!live.is_null())
                .then(|| self.call.borrowed("live", live.cast(), DType::I32, &[1]))
                .transpose()?;
            self.pipeline.queue(scan, live.as_ref())
        }
    }
}

/// Makes `*pipeline`, for clouds of up to `most_points` points that have the layout and the kind of memory of `typical`.
///
/// This is the warm-up. It loads every kernel, takes all the memory, chooses plans for the size of `typical`, runs that,
/// and waits. The network must have a row bound, and may be freed before the pipeline.
///
/// # Safety
///
/// The cloud is as it says, and `pipeline` is writable. The stream is the device's, is not being captured now, and
/// outlives the pipeline.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_pipeline_for_clouds(
    network: *const Network,
    stream: *mut c_void,
    typical: *const Cloud,
    most_points: usize,
    pipeline: *mut *mut Pipeline,
) -> Status {
    // SAFETY: the caller promises it.
    unsafe {
        create("pipeline", pipeline, || {
            let (network, cloud) = (object("network", network)?, object("typical", typical)?);
            let (call, layout) = (Call::new(network, stream, cloud.memory)?, cloud.layout()?);
            let bytes = call.records(cloud)?;
            let encoding = network.voxelization()?.encoding().clone();
            Pipeline::new(network, call, Form::Points { layout, most_points, encoding }, &[bytes])
        })
    }
}

/// The same for voxels, whose kind of memory, type and grid are those of a typical scan. The arguments are as for
/// `sparsefold_network_run`.
///
/// # Safety
///
/// As for `sparsefold_pipeline_for_clouds`, and the arrays have their sizes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_pipeline_for_voxels(
    network: *const Network,
    stream: *mut c_void,
    memory: Memory,
    rows: usize,
    coords: *const i32,
    features: *const c_void,
    dtype: Dtype,
    batch: u32,
    shape: *const u32,
    pipeline: *mut *mut Pipeline,
) -> Status {
    // SAFETY: the caller promises it.
    unsafe {
        create("pipeline", pipeline, || {
            let network = object("network", network)?;
            let (call, axes, channels) =
                (Call::new(network, stream, memory)?, network.network.axes(), network.network.channels());
            let (grid, dtype) = (Grid::new(batch, array("shape", shape, axes)?)?, float_type(dtype)?);
            let arrays = [
                call.matrix("coords", coords.cast(), DType::I32, [rows, 1 + axes])?,
                call.matrix("features", features, dtype, [rows, channels])?,
            ];
            Pipeline::new(network, call, Form::Voxels { grid, dtype, channels }, &arrays)
        })
    }
}

/// Queues a scan of `count` points on the pipeline's stream. On a GPU it allocates nothing.
///
/// With input in device memory it does not wait either, so the stream may be being captured. `live` may then point to
/// a count in device memory: only so many of the points are used, as it stands when the work runs. Otherwise it is null.
///
/// # Safety
///
/// `data` has `count` records, in the layout and the memory that the pipeline was made for. No other stream uses the
/// pipeline's results until this scan's work has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_pipeline_queue_cloud(
    pipeline: *mut Pipeline,
    count: usize,
    data: *const c_void,
    live: *const i32,
) -> Status {
    // SAFETY: the caller promises it.
    guard(|| unsafe {
        let pipeline = object_mut("pipeline", pipeline)?;
        let Form::Points { layout, .. } = pipeline.pipeline.form() else {
            return Err(invalid!("the pipeline was made for voxels"));
        };
        let bytes = pipeline.array(0, "data", data, DType::I8, [count, layout.stride()])?;
        pipeline.queue(Scan::Points(&bytes), live)
    })
}

/// The same for `rows` voxels.
///
/// # Safety
///
/// As for `sparsefold_pipeline_queue_cloud`, with arrays of `rows` rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_pipeline_queue_voxels(
    pipeline: *mut Pipeline,
    rows: usize,
    coords: *const i32,
    features: *const c_void,
    live: *const i32,
) -> Status {
    // SAFETY: the caller promises it.
    guard(|| unsafe {
        let pipeline = object_mut("pipeline", pipeline)?;
        let &Form::Voxels { grid, dtype, channels } = pipeline.pipeline.form() else {
            return Err(invalid!("the pipeline was made for clouds"));
        };
        let coords = pipeline.array(0, "coords", coords.cast(), DType::I32, [rows, 1 + grid.axes()])?;
        let features = pipeline.array(1, "features", features, dtype, [rows, channels])?;
        pipeline.queue(Scan::Voxels([&coords, &features]), live)
    })
}

/// Where each scan leaves its results, or null if the pipeline is. They belong to it, and their addresses never change.
///
/// Coords and sparse features have as many rows as the bound allows. `sparsefold_results_counts` says how many count.
///
/// # Safety
///
/// The pipeline has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_pipeline_results(pipeline: *const Pipeline) -> *const Results {
    // SAFETY: the caller promises it.
    unsafe { pipeline.as_ref() }.map_or(ptr::null(), |pipeline| &*pipeline.results)
}

/// Frees a pipeline with its results, unless it is null.
///
/// # Safety
///
/// No other call uses it now or later, its work has finished, and no graph that captured it is launched again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_pipeline_free(pipeline: *mut Pipeline) {
    // SAFETY: the caller promises it.
    unsafe { destroy(pipeline) }
}
