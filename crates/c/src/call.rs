//! The caller's stream and memory.

use std::ffi::c_void;

use sparsefold_core::{invalid, require};
use sparsefold_net::{BackendKind, Buffer, DType, Device, Result, Stream, Tensor};

use crate::{Cloud, Network, arguments::array};

/// Where some of the caller's data lies.
pub type Memory = i32;
/// In host memory, which is free again when the call returns.
pub const SPARSEFOLD_HOST: Memory = 0;
/// On the network's device. It must not change until the stream has done the call's work.
pub const SPARSEFOLD_DEVICE: Memory = 1;

/// `cudaStreamPerThread` and `hipStreamPerThread`. Memory is recycled by stream, and this names many.
const PER_THREAD: u64 = 2;

/// A device on the caller's stream, and the place of the caller's data.
pub(crate) struct Call {
    pub(crate) device: Device,
    pub(crate) is_on_host: bool,
}

impl Call {
    /// # Safety
    ///
    /// The stream must be null or the device's.
    pub(crate) unsafe fn new(network: &Network, stream: *mut c_void, memory: Memory) -> Result<Self> {
        let (device, stream) = (network.network.device(), stream.expose_provenance() as u64);
        require!(stream != PER_THREAD, "stream is the per-thread default stream; create one, or pass null");
        let mut context = device.context().clone();
        // SAFETY: the caller promises the stream. A run makes its own sites, and the weights are complete.
        unsafe { context.set_stream(Stream(stream)) };
        Self::on(device.with_context(context)?, memory)
    }

    pub(crate) fn on(device: Device, memory: Memory) -> Result<Self> {
        require!(
            [SPARSEFOLD_HOST, SPARSEFOLD_DEVICE].contains(&memory),
            "memory is {memory}; use SPARSEFOLD_HOST or SPARSEFOLD_DEVICE"
        );
        require!(
            device.selector().backend != BackendKind::OpenCl
                || (device.context().stream(), memory) == (Stream(0), SPARSEFOLD_HOST),
            "an OpenCL device has a context of its own; pass a null stream and SPARSEFOLD_HOST"
        );
        Ok(Self { device, is_on_host: memory == SPARSEFOLD_HOST })
    }

    /// The caller's matrix on the device.
    ///
    /// # Safety
    ///
    /// `values` must be null, or a matrix of this type and shape in the call's kind of memory.
    pub(crate) unsafe fn matrix(
        &self,
        name: &str,
        values: *const c_void,
        dtype: DType,
        shape: [usize; 2],
    ) -> Result<Tensor> {
        // SAFETY: the caller promises it. A view of host memory is only measured.
        unsafe {
            let view = self.borrowed(name, values, dtype, &shape)?;
            if self.is_on_host {
                self.device.upload_bytes(array(name, values.cast(), view.bytes())?, dtype, &shape)
            } else {
                Ok(view)
            }
        }
    }

    /// A cloud's records on the device.
    ///
    /// # Safety
    ///
    /// The cloud must be as it says, and lie in the call's kind of memory.
    pub(crate) unsafe fn records(&self, cloud: &Cloud) -> Result<Tensor> {
        // SAFETY: the caller promises it.
        unsafe { self.matrix("data", cloud.data, DType::I8, [cloud.count, cloud.stride]) }
    }

    /// A view of the caller's device memory.
    ///
    /// # Safety
    ///
    /// `values` must be null, or an array of this type and shape on the device.
    pub(crate) unsafe fn borrowed(
        &self,
        name: &str,
        values: *const c_void,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor> {
        let (address, size) = (values.expose_provenance(), dtype.size());
        require!(shape.contains(&0) || address != 0, "{name} is null");
        require!(address.is_multiple_of(size), "{name} is {values:p}; it must be aligned to {size} bytes");
        // SAFETY: it is aligned, and the caller promises the rest.
        let view = unsafe {
            Tensor::from_buffer(Buffer::borrowed(address as u64), self.device.selector(), dtype, shape)
        };
        view.map_err(|_| invalid!("{name} cannot have the shape {shape:?}"))
    }
}
