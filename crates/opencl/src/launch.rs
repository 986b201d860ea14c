//! Queueing kernels, and timing them.

use std::{ptr::null, time::Duration};

use opencl3::{
    command_queue::{enqueue_marker_with_wait_list, enqueue_nd_range_kernel},
    event::Event,
    kernel::{Kernel, set_kernel_arg},
    types::{cl_command_queue, cl_mem},
};
use sparsefold_core::Result;
use sparsefold_gpu::{Argument, Launch};

use crate::library::Call;

/// # Safety
///
/// As for [`Backend::launch`](sparsefold_gpu::Backend::launch), and no other thread may use the kernel.
pub(crate) unsafe fn enqueue(
    queue: cl_command_queue,
    kernel: &Kernel,
    launch: Launch,
    arguments: &[Argument],
) -> Result<()> {
    for (number, argument) in (0..).zip(arguments) {
        // SAFETY: the caller promises that the arguments match the parameters.
        let set = unsafe {
            match argument {
                Argument::Buffer(buffer) => {
                    kernel.set_arg(number, &(*buffer as cl_mem)).map_err(|error| error.0)
                }
                _ => set_kernel_arg(kernel.get(), number, argument.as_bytes().len(), argument.as_ptr()),
            }
        };
        set.called("clSetKernelArg")?;
    }
    let local = launch.threads as usize;
    let global = local.saturating_mul(launch.groups as usize);
    // SAFETY: every argument is set, and the caller promises that the kernel stays within its buffers.
    let event =
        unsafe { enqueue_nd_range_kernel(queue, kernel.get(), 1, null(), &global, &local, 0, null()) };
    event.map(Event::new).map(drop).called("clEnqueueNDRangeKernel")
}

/// # Safety
///
/// The queue must be open. One that was made without profiling gives an error.
pub(crate) unsafe fn time(queue: cl_command_queue, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
    let mark = || {
        // SAFETY: the caller promises an open queue.
        unsafe { enqueue_marker_with_wait_list(queue, 0, null()) }
            .map(Event::new)
            .called("clEnqueueMarkerWithWaitList")
    };
    let start = mark()?;
    work()?;
    let end = mark()?;
    end.wait().called("clWaitForEvents")?;
    let [start, end] =
        [start, end].map(|event| event.profiling_command_end().called("clGetEventProfilingInfo"));
    Ok(Duration::from_nanos(end?.saturating_sub(start?)))
}
