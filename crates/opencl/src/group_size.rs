//! The size of work-groups on GPUs where it depends on the kernel.
//!
//! The threads of a work-group share one register file, so a kernel that needs many registers gets fewer threads than the
//! device's own limit. A Mali that reports 256 runs most kernels with 64.

use opencl3::{context::Context, device::Device, kernel::Kernel, program::Program};
use sparsefold_core::{DeviceKind, Result, require};

use crate::{device, library::Call};

const QUERY: &str = "clGetKernelWorkGroupInfo";

/// It keeps as many values in registers as the hungriest of the portable kernels.
const PROBE: &str = "
__kernel void probe(__global float16* values, int steps) {
    float16 a = values[0], b = values[1], c = values[2], d = values[3], e = values[4], f = values[5];
    for (int i = 0; i < steps; i++) a += b * c, b += c * d, c += d * e, d += e * f, e += f * a, f += a * values[get_local_id(0) + i];
    values[get_local_id(0)] = a + b + c + d + e + f;
}";

/// Whether a kernel's own limit binds. The compilers of NVIDIA, AMD and Intel make a kernel fit the size that it declares.
pub(crate) fn depends_on_kernel(device: Device) -> bool {
    const ADAPTING_VENDORS: [u32; 3] = [0x10de, 0x1002, 0x8086];
    device::kind(device) != DeviceKind::Cpu
        && !device.vendor_id().is_ok_and(|vendor| ADAPTING_VENDORS.contains(&vendor))
}

/// The most threads that a work-group of a demanding kernel can have.
pub(crate) fn probe(context: &Context, device: Device) -> Result<u32> {
    let mut program = Program::create_from_source(context, PROBE).called("clCreateProgramWithSource")?;
    program.build(&[device.id()], "").called("clBuildProgram")?;
    let kernel = Kernel::create(&program, "probe").called("clCreateKernel")?;
    Ok(kernel.get_work_group_size(device.id()).called(QUERY)?.try_into().unwrap_or(u32::MAX))
}

/// Refuses a kernel that declares more threads than it has room for, since its launch would give only a status code.
pub(crate) fn check(kernel: &Kernel, name: &str, device: Device) -> Result<()> {
    let declared: usize = kernel.get_compile_work_group_size(device.id()).called(QUERY)?.iter().product();
    let room = kernel.get_work_group_size(device.id()).called(QUERY)?;
    require!(
        declared <= room,
        "the kernel {name} has work-groups of {declared} threads, and this device has room for {room}; set \
         SPARSEFOLD_GROUP_SIZE={room}, or lower THREADS if the kernel is your own"
    );
    Ok(())
}
