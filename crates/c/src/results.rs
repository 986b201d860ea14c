//! What a run made, as C sees it.

use std::{ffi::c_void, ptr, slice};

use sparsefold_core::{ALIGNMENT, invalid, require};
use sparsefold_net::{Destination, Device, Layout, OutputInfo, Result, Sites, Tensor};

use crate::{
    Dtype, Memory, SPARSEFOLD_HOST, Status,
    arguments::{destroy, float_type, object, type_code},
    call::Call,
    status::guard,
};

/// How an output's features are laid out.
pub type OutputKind = i32;
/// `[rows][channels]`, with a row for each row of the coords.
pub const SPARSEFOLD_SPARSE: OutputKind = 0;
/// `[batch][channels]`.
pub const SPARSEFOLD_POOLED: OutputKind = 1;
/// `[batch][channels][..grid]`.
pub const SPARSEFOLD_DENSE_CHANNELS_FIRST: OutputKind = 2;
/// `[batch][..grid][channels]`.
pub const SPARSEFOLD_DENSE_CHANNELS_LAST: OutputKind = 3;

/// A row-major array on the network's device.
#[repr(C)]
pub struct TensorView {
    /// A device pointer, for work on the run's stream or after it. Under OpenCL it is a `cl_mem`.
    pub data: *const c_void,
    /// The type of the elements.
    pub dtype: Dtype,
    /// The number of dimensions.
    pub rank: usize,
    /// The extent of each.
    pub shape: *const usize,
    /// The number of elements.
    pub elements: usize,
}

/// One of a network's outputs.
#[repr(C)]
pub struct Output {
    /// The layout of its features.
    pub kind: OutputKind,
    /// Its values.
    pub features: *const TensorView,
    /// Its active sites: `[rows][1 + axes]` of `int32_t`.
    pub coords: *const TensorView,
    /// The cells of their grid on each axis.
    pub grid: *const u32,
}

/// The outputs of one run. Everything that they point to lasts until they are freed.
pub struct Results {
    pub(crate) device: Device,
    /// Each output's features and coords, then the points' voxels if there are points, and then a pipeline's counts.
    tensors: Vec<Tensor>,
    views: Vec<TensorView>,
    outputs: Vec<Output>,
    /// The places of those last two.
    point_voxels: Option<usize>,
    counts: Option<usize>,
    pub(crate) capped_points: usize,
    /// What `outputs` points to.
    _grids: Vec<Vec<u32>>,
}

impl Results {
    /// `borrowed` is the caller's memory, which no result may share.
    pub(crate) fn new(
        device: Device,
        infos: &[OutputInfo],
        outputs: Vec<sparsefold_net::Output>,
        point_voxels: Option<Tensor>,
        borrowed: &[*const c_void],
    ) -> Result<Box<Self>> {
        let outputs = Vec::from_iter(outputs.iter().map(|output| (&output.sites, &output.features)));
        Self::describe(device, infos, &outputs, [point_voxels.as_ref(), None], borrowed)
    }

    pub(crate) fn of_pipeline(
        device: Device,
        infos: &[OutputInfo],
        destination: &Destination,
    ) -> Result<Box<Self>> {
        let outputs = Vec::from_iter(destination.outputs.iter().map(|(sites, features)| (sites, features)));
        Self::describe(
            device,
            infos,
            &outputs,
            [destination.point_voxels.as_ref(), Some(&destination.counts)],
            &[],
        )
    }

    fn describe(
        device: Device,
        infos: &[OutputInfo],
        outputs: &[(&Sites, &Tensor)],
        others @ [point_voxels, counts]: [Option<&Tensor>; 2],
        borrowed: &[*const c_void],
    ) -> Result<Box<Self>> {
        let data = |tensor: &Tensor| ptr::with_exposed_provenance(tensor.buffer().address() as usize);
        let own = |tensor: &Tensor| match borrowed.contains(&data(tensor)) {
            true => device.cast(tensor, tensor.dtype()),
            false => Ok(tensor.first_rows(tensor.rows())),
        };
        let made = outputs.iter().flat_map(|&(sites, features)| [features, sites.coords()]);
        let tensors = made.chain(others.into_iter().flatten()).map(own).collect::<Result<Vec<_>>>()?;
        let view = |tensor: &Tensor| {
            let (dtype, shape) = (type_code(tensor.dtype())?, tensor.shape());
            Ok(TensorView {
                data: data(tensor),
                dtype,
                rank: shape.len(),
                shape: shape.as_ptr(),
                elements: tensor.len(),
            })
        };
        let views = tensors.iter().map(view).collect::<Result<Vec<_>>>()?;
        let grids = Vec::from_iter(outputs.iter().map(|(sites, _)| sites.grid().shape().to_vec()));
        let outputs = infos.iter().zip(&grids).zip(views.chunks_exact(2)).map(|((info, grid), views)| {
            Ok(Output { kind: kind_code(info)?, features: &views[0], coords: &views[1], grid: grid.as_ptr() })
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let (point_voxels, counts) = (point_voxels.map(|_| 2 * grids.len()), counts.map(|_| views.len() - 1));
        Ok(Box::new(Self {
            device,
            tensors,
            views,
            outputs,
            point_voxels,
            counts,
            capped_points: 0,
            _grids: grids,
        }))
    }

    fn tensor(&self, view: *const TensorView) -> Result<&Tensor> {
        let at = self.views.iter().position(|own| ptr::eq(own, view));
        Ok(&self.tensors[at.ok_or_else(|| invalid!("tensor is not one of these results'"))?])
    }

    /// # Safety
    ///
    /// The place with this name must be null, or have room for the tensor's elements as `dtype` in that kind of memory.
    unsafe fn copy(
        &self,
        tensor: &Tensor,
        dtype: Dtype,
        memory: Memory,
        (name, place): (&str, *mut c_void),
    ) -> Result<()> {
        let dtype = if dtype == type_code(tensor.dtype())? { tensor.dtype() } else { float_type(dtype)? };
        let call @ Call { device, is_on_host } = &Call::on(self.device.clone(), memory)?;
        // SAFETY: the caller promises the room, and its alignment is checked. A view of host memory is only measured.
        unsafe {
            let room = call.borrowed(name, place, dtype, tensor.shape())?;
            if !is_on_host {
                require!(
                    place.addr().is_multiple_of(ALIGNMENT),
                    "{name} is {place:p}; on a device it must be aligned to {ALIGNMENT} bytes"
                );
                return device.copy_into(tensor, &room);
            }
            let cast = (tensor.dtype() != dtype).then(|| device.cast(tensor, dtype)).transpose()?;
            let bytes =
                if room.is_empty() { &mut [] } else { slice::from_raw_parts_mut(place.cast(), room.bytes()) };
            device.download_into(cast.as_ref().unwrap_or(tensor), bytes)
        }
    }
}

fn kind_code(info: &OutputInfo) -> Result<OutputKind> {
    use sparsefold_net::OutputKind::*;
    match info.kind {
        Sparse => Ok(SPARSEFOLD_SPARSE),
        Pooled => Ok(SPARSEFOLD_POOLED),
        Dense(Layout::ChannelsFirst) => Ok(SPARSEFOLD_DENSE_CHANNELS_FIRST),
        Dense(Layout::ChannelsLast) => Ok(SPARSEFOLD_DENSE_CHANNELS_LAST),
        kind => Err(invalid!("the C interface cannot describe an output that is {kind:?}")),
    }
}

/// An output, in the order of the network's `output_names`; or null if there is no such output.
///
/// # Safety
///
/// The results have not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_results_output(results: *const Results, index: usize) -> *const Output {
    // SAFETY: the caller promises it.
    unsafe { results.as_ref() }
        .and_then(|results| results.outputs.get(index))
        .map_or(ptr::null(), ptr::from_ref)
}

/// Each point's row in the network's input, or -1 if it has none: `[count]` of `int32_t`. Null for a run on voxels.
///
/// # Safety
///
/// The results have not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_results_point_voxels(results: *const Results) -> *const TensorView {
    // SAFETY: the caller promises it.
    let view = unsafe { results.as_ref() }.and_then(|results| results.views.get(results.point_voxels?));
    view.map_or(ptr::null(), ptr::from_ref)
}

/// A pipeline's flags and row counts: `int32_t` at the places `SPARSEFOLD_COUNT_*`. Null for the results of a run.
///
/// # Safety
///
/// The results have not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_results_counts(results: *const Results) -> *const TensorView {
    // SAFETY: the caller promises it.
    let view = unsafe { results.as_ref() }.and_then(|results| results.views.get(results.counts?));
    view.map_or(ptr::null(), ptr::from_ref)
}

/// The points that lie within the model's range, and have no voxel only because of its cap on voxels.
///
/// A pipeline has a flag among its counts instead.
///
/// # Safety
///
/// The results have not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_results_capped_points(results: *const Results) -> usize {
    // SAFETY: the caller promises it.
    unsafe { results.as_ref() }.map_or(0, |results| results.capped_points)
}

/// Waits for the run's stream, and copies one of the results' tensors to host memory as `dtype`.
///
/// That is the tensor's own type, or for floats any float type. `capacity` counts elements of it.
///
/// # Safety
///
/// The results have not been freed, their stream still exists, and `host` has room for `capacity` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_results_download(
    results: *const Results,
    tensor: *const TensorView,
    dtype: Dtype,
    host: *mut c_void,
    capacity: usize,
) -> Status {
    // SAFETY: the caller promises it, and the tensor is checked to fit.
    guard(|| unsafe {
        let results = object("results", results)?;
        let tensor = results.tensor(tensor)?;
        require!(
            tensor.len() <= capacity,
            "capacity is {capacity}; the tensor has {} elements",
            tensor.len()
        );
        results.copy(tensor, dtype, SPARSEFOLD_HOST, ("host", host))
    })
}

/// Copies the first `rows` rows of one of the results' tensors into the caller's buffer, as `dtype`.
///
/// For host memory it waits. For device memory, which must be aligned to 16 bytes, it only queues the copy on the results'
/// stream and allocates nothing, so it can be captured.
///
/// # Safety
///
/// The results have not been freed, their stream still exists, and `buffer` has room for those rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_results_copy(
    results: *const Results,
    tensor: *const TensorView,
    rows: usize,
    dtype: Dtype,
    memory: Memory,
    buffer: *mut c_void,
) -> Status {
    // SAFETY: the caller promises it.
    guard(|| unsafe {
        let results = object("results", results)?;
        let tensor = results.tensor(tensor)?;
        require!(rows <= tensor.rows(), "rows is {rows}; the tensor has {}", tensor.rows());
        results.copy(&tensor.first_rows(rows), dtype, memory, ("buffer", buffer))
    })
}

/// Frees the results of a run, unless they are null. Work that is already queued on their stream may still read them.
///
/// # Safety
///
/// No other call uses them now or later, and no other stream does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_results_free(results: *mut Results) {
    // SAFETY: the caller promises it.
    unsafe { destroy(results) }
}
