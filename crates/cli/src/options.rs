//! The options that say where and in which type a command computes.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use clap::Args;
use sparsefold::{DType, Device, DeviceKind, KernelBundle, Selector};

#[derive(Args)]
pub struct DeviceOptions {
    /// cpu, cuda:N, hip:N or opencl:N. `run` takes several, and shares a scan's tiles among them [default:
    /// SPARSEFOLD_DEVICE, or else the best]
    #[arg(long, value_delimiter = ',')]
    device: Vec<Selector>,
    /// Threads on the CPU [default: SPARSEFOLD_THREADS, or else one for each processor]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl DeviceOptions {
    pub fn open(&self) -> Result<Device> {
        ensure!(
            self.device.len() < 2,
            "--device names {} devices, and only `run` takes several",
            self.device.len()
        );
        Ok(self.open_all(None)?.remove(0))
    }

    /// There is at least one.
    pub fn open_all(&self, bundle: Option<&KernelBundle>) -> Result<Vec<Device>> {
        let open = |at: usize| {
            let device = match (self.device.get(at).copied(), bundle) {
                (selector, Some(bundle)) => Device::with_bundle(selector, bundle),
                (selector, None) => selector.map_or_else(Device::best, Device::open),
            };
            Ok(self.configure(&device?))
        };
        (0..self.device.len().max(1)).map(open).collect()
    }

    pub fn open_cpu(&self) -> Result<Device> {
        Ok(self.configure(&Device::open(Selector::CPU)?))
    }

    fn configure(&self, device: &Device) -> Device {
        device.with_policy(|policy| policy.threads = self.threads)
    }
}

#[derive(Args)]
pub struct TypeOption {
    /// f32, f16 or bf16, or for `bench` i8 [default: f16 on a GPU with matrix units, or else f32]
    #[arg(long)]
    dtype: Option<DType>,
}

impl TypeOption {
    pub fn given(&self) -> Option<DType> {
        self.dtype
    }

    pub fn on(&self, device: &Device) -> DType {
        let has_matrix_units =
            device.info().kind == DeviceKind::Gpu && !device.info().matrix_units.is_empty();
        self.dtype.unwrap_or(if has_matrix_units { DType::F16 } else { DType::F32 })
    }
}
