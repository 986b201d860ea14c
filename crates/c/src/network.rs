//! Loading a network, and describing it.

use std::{
    ffi::{CString, c_char, c_void},
    ptr,
    sync::{Arc, Once},
};

use sparsefold_core::invalid;
use sparsefold_net::{KernelBundle, Meter, Model, Result, Voxelization};

use crate::{
    Dtype, Options, SPARSEFOLD_AS_EXPORTED, Status,
    arguments::{array, create, destroy, float_type, object, text, type_code},
    status::{guard, terminated},
};

/// A model on a device. Any number of threads may run it at once.
pub struct Network {
    pub(crate) network: Arc<sparsefold_net::Network>,
    /// 0 if there is none.
    pub(crate) row_bound: usize,
    meter: Arc<Meter>,
    /// The model's own, but with no cap on voxels if the model labels each point by its surroundings.
    voxelization: Option<Voxelization>,
    pub(crate) cap_warning: Once,
    info: NetworkInfo,
    /// What `info` points to.
    _texts: (Vec<CString>, Vec<*const c_char>),
}

/// What a network reads and writes.
#[repr(C)]
pub struct NetworkInfo {
    /// Where it runs, such as "cuda:0".
    pub device: *const c_char,
    /// The type in which it computes.
    pub dtype: Dtype,
    /// The axes of its input's grid.
    pub axes: usize,
    /// The channels of its input.
    pub channels: usize,
    /// The columns that points need, or 0 if the model was exported without a voxeliser.
    pub point_columns: usize,
    /// The number of its outputs.
    pub outputs: usize,
    /// Their names.
    pub output_names: *const *const c_char,
    /// The number of classes that the model names, which may be 0.
    pub classes: usize,
    /// Their names.
    pub class_names: *const *const c_char,
}

impl Network {
    /// # Safety
    ///
    /// `device` must be null or terminated, and `options` null or valid.
    unsafe fn new(
        model: &Model,
        device: *const c_char,
        dtype: Dtype,
        row_bound: usize,
        options: *const Options,
    ) -> Result<Box<Self>> {
        let none = Options::default();
        // SAFETY: the caller promises it.
        let (name, options) = unsafe {
            (
                (!device.is_null()).then(|| text("device", device)).transpose()?,
                if options.is_null() { &none } else { object("options", options)? },
            )
        };
        let dtype = match dtype {
            SPARSEFOLD_AS_EXPORTED => options.bundle.as_ref().map_or(model.dtype(), KernelBundle::dtype),
            _ => float_type(dtype)?,
        };
        let (device, meter) = options.open(name.map(str::parse).transpose()?)?.metered();
        let (selector, outputs) = (device.selector().to_string(), model.outputs());
        let names =
            [&selector].into_iter().chain(outputs.iter().map(|output| &output.name)).chain(model.classes());
        let names = Vec::from_iter(names.map(|name| terminated(name)));
        let pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        let network = sparsefold_net::Network::new(&device, model, dtype)?;
        let info = NetworkInfo {
            device: pointers[0],
            dtype: type_code(dtype)?,
            axes: model.axes(),
            channels: model.channels(),
            point_columns: model.voxelization().map_or(0, Voxelization::columns),
            outputs: outputs.len(),
            output_names: pointers[1..].as_ptr(),
            classes: model.classes().len(),
            class_names: pointers[1 + outputs.len()..].as_ptr(),
        };
        // `sparsefold run` covers all of such a model's voxels in tiles, which gives the same labels.
        let lifted = |own: &Voxelization| match model.locality() {
            Ok(_) => own.with_voxelizer(own.voxelizer().with_max_voxels(usize::MAX)),
            Err(_) => Ok(own.clone()),
        };
        Ok(Box::new(Self {
            voxelization: model.voxelization().map(lifted).transpose()?,
            cap_warning: Once::new(),
            network: Arc::new(if row_bound == 0 { network } else { network.with_row_bound(row_bound) }),
            row_bound,
            meter,
            info,
            _texts: (names, pointers),
        }))
    }

    pub(crate) fn voxelization(&self) -> Result<&Voxelization> {
        self.voxelization.as_ref().ok_or_else(|| invalid!("the model has no voxeliser; export it with one"))
    }
}

/// Loads an exported model's file onto a device, to compute in `dtype`, and waits for its weights.
///
/// `device` is "cpu", "cuda:N", "hip:N" or "opencl:N", or null for the best. A `row_bound` makes room for so many rows
/// at every layer, and a scan that needs more is refused. With 0 the room grows as scans need it. After a failure
/// `*network` is null.
///
/// # Safety
///
/// The strings are terminated, and `network` is writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_load(
    path: *const c_char,
    device: *const c_char,
    dtype: Dtype,
    row_bound: usize,
    network: *mut *mut Network,
) -> Status {
    // SAFETY: the caller promises it.
    unsafe { sparsefold_network_load_with(path, device, dtype, row_bound, ptr::null(), network) }
}

/// The same with options, which may be null. With kernels among them, `SPARSEFOLD_AS_EXPORTED` is their type, and a
/// null `device` the first of their vendor.
///
/// # Safety
///
/// As for `sparsefold_network_load`, and no other call changes the options meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_load_with(
    path: *const c_char,
    device: *const c_char,
    dtype: Dtype,
    row_bound: usize,
    options: *const Options,
    network: *mut *mut Network,
) -> Status {
    // SAFETY: the caller promises it.
    unsafe {
        create("network", network, || {
            Network::new(&Model::load(text("path", path)?)?, device, dtype, row_bound, options)
        })
    }
}

/// As `sparsefold_network_load`, for a file's contents, which are not needed afterwards.
///
/// # Safety
///
/// `bytes` has `size` bytes, `device` is null or terminated, and `network` is writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_from_bytes(
    bytes: *const c_void,
    size: usize,
    device: *const c_char,
    dtype: Dtype,
    row_bound: usize,
    network: *mut *mut Network,
) -> Status {
    // SAFETY: the caller promises it.
    unsafe { sparsefold_network_from_bytes_with(bytes, size, device, dtype, row_bound, ptr::null(), network) }
}

/// The same with options, which may be null.
///
/// # Safety
///
/// As for `sparsefold_network_from_bytes`, and no other call changes the options meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_from_bytes_with(
    bytes: *const c_void,
    size: usize,
    device: *const c_char,
    dtype: Dtype,
    row_bound: usize,
    options: *const Options,
    network: *mut *mut Network,
) -> Status {
    // SAFETY: the caller promises it.
    unsafe {
        create("network", network, || {
            Network::new(
                &Model::from_bytes(array("bytes", bytes.cast(), size)?)?,
                device,
                dtype,
                row_bound,
                options,
            )
        })
    }
}

/// Tells how many bytes of the device the network's weights, recordings, pipelines and results hold now, and the most
/// that they and its runs ever did. Either place may be null.
///
/// # Safety
///
/// The network has not been freed, and the places are writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_memory(
    network: *const Network,
    bytes: *mut usize,
    peak_bytes: *mut usize,
) -> Status {
    // SAFETY: the caller promises it.
    guard(|| unsafe {
        let meter = &object("network", network)?.meter;
        for (place, value) in [(bytes, meter.bytes()), (peak_bytes, meter.peak_bytes())] {
            if !place.is_null() {
                place.write_unaligned(value);
            }
        }
        Ok(())
    })
}

/// A description that lasts as long as the network, or null if that is null.
///
/// # Safety
///
/// The network has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_describe(network: *const Network) -> *const NetworkInfo {
    // SAFETY: the caller promises it.
    unsafe { network.as_ref() }.map_or(ptr::null(), |network| &network.info)
}

/// Frees a network, unless it is null. Its results and pipelines stay valid.
///
/// # Safety
///
/// No other call uses it now or later, and the work of its runs has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_network_free(network: *mut Network) {
    // SAFETY: the caller promises it.
    unsafe { destroy(network) }
}
