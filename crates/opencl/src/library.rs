//! The OpenCL loader, the devices behind it, and its errors.

use opencl3::{
    device::{CL_DEVICE_TYPE_ALL, Device},
    error_codes::{ClError, DLOPEN_RUNTIME_LOAD_FAILED},
    platform::get_platforms,
};
use parking_lot::Mutex;
use sparsefold_core::{BackendKind, DeviceKind, Error, Result, Selector, invalid};

use crate::device;

const GET_A_DRIVER: &str = "install your GPU vendor's OpenCL driver, such as intel-opencl-icd";

/// The result of an OpenCL call.
pub(crate) trait Call<T> {
    /// Turns a status into an error that names the function.
    fn called(self, call: &'static str) -> Result<T>;
}

impl<T, Status: Into<ClError>> Call<T> for Result<T, Status> {
    fn called(self, call: &'static str) -> Result<T> {
        self.map_err(|status| {
            let error @ ClError(code) = status.into();
            Error::Driver { backend: BackendKind::OpenCl, call, message: format!("{error} ({code})") }
        })
    }
}

/// The devices that can run the kernels, in the order of their selectors: GPUs first.
pub(crate) fn devices() -> Result<Vec<Device>> {
    // Some loaders and drivers start up unsafely when two threads ask at once.
    static START_UP: Mutex<()> = Mutex::new(());
    let _alone = START_UP.lock();

    let unavailable = |reason: String| BackendKind::OpenCl.unavailable(reason);
    let platforms = get_platforms().map_err(|error| match error {
        ClError(DLOPEN_RUNTIME_LOAD_FAILED) => unavailable(format!(
            "the OpenCL loader was not found; {GET_A_DRIVER}, and a loader, such as ocl-icd-libopencl1"
        )),
        _ => unavailable(format!("the OpenCL loader found no driver ({error}); {GET_A_DRIVER}")),
    })?;

    let (mut usable, mut rejected) = (Vec::new(), Vec::new());
    for platform in platforms {
        match platform.get_devices(CL_DEVICE_TYPE_ALL) {
            Ok(ids) => {
                ids.into_iter().map(Device::new).for_each(|device| match device::shortcoming(device) {
                    None => usable.push(device),
                    Some(reason) => rejected.push(format!("{} {reason}", device.name().unwrap_or_default())),
                })
            }
            Err(error) => rejected.push(format!("{} answers {error}", platform.name().unwrap_or_default())),
        }
    }
    if usable.is_empty() {
        rejected.push(GET_A_DRIVER.into());
        return Err(unavailable(format!("no OpenCL driver has a usable device; {}", rejected.join("; "))));
    }
    usable.sort_by_key(|&device| device::kind(device) != DeviceKind::Gpu);
    Ok(usable)
}

pub(crate) fn device(selector: Selector) -> Result<Device> {
    devices()?.get(selector.index as usize).copied().ok_or_else(|| invalid!("there is no device {selector}"))
}
