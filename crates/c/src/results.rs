//! What a run made, as C sees it.

use std::{ffi::c_void, ptr};

use sparsefold_core::{Format, invalid, require};
use sparsefold_net::{Device, Element, Layout, OutputInfo, Result, Tensor, bf16, f16};

use crate::{
    Dtype, Status,
    arguments::{check_pointer, destroy, float_type, object, type_code},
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
    device: Device,
    /// Each output's features and coords, and last the points' voxels if there are points.
    tensors: Vec<Tensor>,
    views: Vec<TensorView>,
    outputs: Vec<Output>,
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
        let data = |tensor: &Tensor| ptr::with_exposed_provenance(tensor.buffer().address() as usize);
        let own = |tensor: &Tensor| match borrowed.contains(&data(tensor)) {
            true => device.cast(tensor, tensor.dtype()),
            false => Ok(tensor.first_rows(tensor.rows())),
        };
        let made = outputs.iter().flat_map(|output| [&output.features, output.sites.coords()]);
        let tensors = made.chain(&point_voxels).map(own).collect::<Result<Vec<_>>>()?;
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
        let grids = Vec::from_iter(outputs.iter().map(|output| output.sites.grid().shape().to_vec()));
        let outputs = infos.iter().zip(&grids).zip(views.chunks_exact(2)).map(|((info, grid), views)| {
            Ok(Output { kind: kind_code(info)?, features: &views[0], coords: &views[1], grid: grid.as_ptr() })
        });
        let outputs = outputs.collect::<Result<_>>()?;
        Ok(Box::new(Self { device, tensors, views, outputs, capped_points: 0, _grids: grids }))
    }

    /// # Safety
    ///
    /// `host` must be null, or have room for the tensor's elements.
    unsafe fn download<T: Element>(&self, tensor: &Tensor, host: *mut T) -> Result<()> {
        check_pointer("host", host, tensor.len())?;
        let cast = (tensor.dtype() != T::DTYPE).then(|| self.device.cast(tensor, T::DTYPE)).transpose()?;
        let values = self.device.download::<T>(cast.as_ref().unwrap_or(tensor))?;
        // SAFETY: the pointer is aligned, and null only if there are no values. The caller promises the room.
        unsafe { host.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        Ok(())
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
    let view = unsafe { results.as_ref() }.and_then(|results| results.views.get(2 * results.outputs.len()));
    view.map_or(ptr::null(), ptr::from_ref)
}

/// The points that lie within the model's range, and have no voxel only because of its cap on voxels.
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
        let at = results.views.iter().position(|view| ptr::eq(view, tensor));
        let tensor = &results.tensors[at.ok_or_else(|| invalid!("tensor is not one of these results'"))?];
        require!(
            tensor.len() <= capacity,
            "capacity is {capacity}; the tensor has {} elements",
            tensor.len()
        );
        let wanted = if dtype == type_code(tensor.dtype())? { tensor.dtype() } else { float_type(dtype)? };
        match wanted.format() {
            Format::F32 => results.download(tensor, host.cast::<f32>()),
            Format::F16 => results.download(tensor, host.cast::<f16>()),
            Format::BF16 => results.download(tensor, host.cast::<bf16>()),
            Format::I32 => results.download(tensor, host.cast::<i32>()),
            Format::I8 => results.download(tensor, host.cast::<i8>()),
        }
    })
}

/// Frees results, unless they are null. Work that is already queued on their stream may still read them.
///
/// # Safety
///
/// No other call uses them now or later, and no other stream does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_results_free(results: *mut Results) {
    // SAFETY: the caller promises it.
    unsafe { destroy(results) }
}
