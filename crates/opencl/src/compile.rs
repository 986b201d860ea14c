//! The compiler in a device's driver.

use opencl3::{
    context::Context,
    device::{CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, Device},
    platform::Platform,
    program,
};
use parking_lot::{Mutex, MutexGuard};
use sparsefold_core::{Config, DeviceInfo, Error, Result};
use sparsefold_gpu::{Binary, Compiler, Target};

use crate::{device, group_size, library::Call};

/// A device's build options.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    /// Whether the driver can round divisions correctly.
    pub(crate) rounds_division: bool,
    /// The narrowest sub-group, on an Intel GPU with matrix units. Those can also double a thread's registers.
    pub(crate) xe_lanes: Option<u32>,
    /// Whether the device is Mesa's llvmpipe, for which `common.h` has a workaround.
    pub(crate) is_llvmpipe: bool,
    /// The option that adds line numbers, if they are wanted.
    pub(crate) line_info: Option<&'static str>,
}

impl Options {
    pub(crate) fn text(self, name: &str) -> String {
        // These shared kernels keep more values in a thread than Intel's usual 128 registers hold.
        let would_spill = name.ends_with("_fma") || (name == "map" && self.xe_lanes == Some(16));
        let options = [
            (true, "-cl-std=CL1.2 -w"),
            (self.rounds_division, "-cl-fp32-correctly-rounded-divide-sqrt -DDIVISION_IS_ROUNDED"),
            // Left to itself, Intel's compiler picks sub-groups of 32 even where they spill.
            (self.xe_lanes == Some(16), "-DSUB_GROUP_SIZE=16"),
            (self.xe_lanes.is_some() && would_spill, "-cl-intel-256-GRF-per-thread"),
            (self.is_llvmpipe, "-DSPARSEFOLD_LLVMPIPE"),
            (self.line_info.is_some(), self.line_info.unwrap_or_default()),
        ];
        Vec::from_iter(options.into_iter().filter_map(|(applies, option)| applies.then_some(option)))
            .join(" ")
    }
}

pub(crate) struct DriverCompiler {
    pub(crate) context: Context,
    pub(crate) device: Device,
    target: Target,
    options: Options,
    fingerprint: String,
    /// Whether the driver is Intel's runtime for CPUs, which crashes or hangs when more threads build than it has cores.
    builds_alone: bool,
}

impl DriverCompiler {
    pub(crate) fn new(context: Context, device: Device, info: &DeviceInfo) -> Result<Self> {
        let float = device.single_fp_config().called("clGetDeviceInfo")?;
        let xe = device::sub_groups(device).filter(|groups| groups.have_xmx);
        let options = Options {
            rounds_division: float & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
            xe_lanes: xe.map(|groups| groups.lanes),
            is_llvmpipe: info.name.starts_with("llvmpipe"),
            line_info: Config::get()?.line_info.then(|| device::line_info_option(device)),
        };
        let DeviceInfo { name, architecture, driver, compiler, .. } = info;
        let fingerprint =
            format!("opencl {name} {architecture} {driver:?} {compiler:?} {}", options.text(""));
        let mut target = device::target(device, info)?;
        if group_size::depends_on_kernel(device) {
            target = target.with_group_limit(group_size::probe(&context, device)?);
        }
        let platform =
            device.platform().and_then(|id| Platform::new(id).name()).called("clGetPlatformInfo")?;
        Ok(Self {
            context,
            device,
            target,
            options,
            fingerprint,
            builds_alone: platform == "Intel(R) OpenCL",
        })
    }

    /// Waits until this thread may build a program.
    fn take_turn(&self) -> Option<MutexGuard<'static, ()>> {
        static BUILDING: Mutex<()> = Mutex::new(());
        self.builds_alone.then(|| BUILDING.lock())
    }

    pub(crate) fn load(&self, binary: &[u8]) -> Result<program::Program> {
        let (_turn, devices) = (self.take_turn(), [self.device.id()]);
        // SAFETY: the device is the context's.
        let created = unsafe { program::Program::create_from_binary(&self.context, &devices, &[binary]) };
        let mut module = created.called("clCreateProgramWithBinary")?;
        module.build(&devices, &self.options.text("")).called("clBuildProgram")?;
        Ok(module)
    }
}

impl Compiler for DriverCompiler {
    fn target(&self) -> &Target {
        &self.target
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn prelude(&self) -> &str {
        sparsefold_kernels_cl::PRELUDE
    }

    fn compile(&self, name: &str, text: &str) -> Result<Binary> {
        let _turn = self.take_turn();
        let mut module =
            program::Program::create_from_source(&self.context, text).called("clCreateProgramWithSource")?;
        let built = module.build(&[self.device.id()], &self.options.text(name));
        let log = module.get_build_log(self.device.id()).unwrap_or_default();
        if let Err(status) = built {
            let (program, architecture) = (name.to_owned(), self.target.architecture.clone());
            return Err(Error::Compile { program, architecture, log: format!("{status}\n{log}") });
        }
        Ok(Binary::new(module.get_binaries().called("clGetProgramInfo")?.concat(), log))
    }
}
