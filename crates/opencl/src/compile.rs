//! The compiler in a device's driver.

use opencl3::{
    context::Context,
    device::{CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, Device},
    program,
};
use sparsefold_core::{DeviceInfo, Error, Result};
use sparsefold_gpu::{Binary, Compiler, Program, Target};

use crate::{device, library::Call};

/// The options for a device that can, or cannot, round its divisions correctly.
pub(crate) fn options(rounds_division: bool) -> &'static str {
    match rounds_division {
        true => "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt -DDIVISION_IS_ROUNDED",
        false => "-cl-std=CL1.2 -w",
    }
}

pub(crate) struct DriverCompiler {
    pub(crate) context: Context,
    device: Device,
    target: Target,
    options: &'static str,
    fingerprint: String,
}

impl DriverCompiler {
    pub(crate) fn new(context: Context, device: Device, info: &DeviceInfo) -> Result<Self> {
        let float = device.single_fp_config().called("clGetDeviceInfo")?;
        let options = options(float & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0);
        let DeviceInfo { name, architecture, driver, compiler, .. } = info;
        let fingerprint = format!("opencl {name} {architecture} {driver:?} {compiler:?} {options}");
        Ok(Self { context, device, target: device::target(device, info)?, options, fingerprint })
    }

    pub(crate) fn load(&self, binary: &[u8]) -> Result<program::Program> {
        let devices = [self.device.id()];
        // SAFETY: the device is the context's.
        let created = unsafe { program::Program::create_from_binary(&self.context, &devices, &[binary]) };
        let mut module = created.called("clCreateProgramWithBinary")?;
        module.build(&devices, self.options).called("clBuildProgram")?;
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

    fn compile(&self, program: &Program, text: &str) -> Result<Binary> {
        let mut module =
            program::Program::create_from_source(&self.context, text).called("clCreateProgramWithSource")?;
        let built = module.build(&[self.device.id()], self.options);
        let log = module.get_build_log(self.device.id()).unwrap_or_default();
        if let Err(status) = built {
            let (program, architecture) = (program.to_string(), self.target.architecture.clone());
            return Err(Error::Compile { program, architecture, log: format!("{status}\n{log}") });
        }
        Ok(Binary { code: module.get_binaries().called("clGetProgramInfo")?.concat(), log })
    }
}
