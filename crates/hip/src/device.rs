//! Finding, describing and opening devices.

use std::ffi::{CStr, c_int};

use sparsefold_core::{BackendKind, Config, DeviceInfo, DeviceKind, Error, Identity, Result, Selector, warn};
use sparsefold_gpu::Compiler;

use crate::{
    HipCompiler,
    library::{Properties, Rocm, call, output},
    solvers::Family,
};

/// One AMD GPU.
pub struct Hip {
    pub(crate) info: DeviceInfo,
    pub(crate) card: Card,
    pub(crate) compiler: HipCompiler,
}

/// A device by its number in the runtime, which is also its number in PyTorch.
#[derive(Clone, Copy)]
pub(crate) struct Card {
    pub(crate) rocm: &'static Rocm,
    index: c_int,
}

impl Card {
    /// Runs `work` with this device current, and then restores the thread's own.
    pub(crate) fn run<T>(self, work: impl FnOnce(&'static Rocm) -> Result<T>) -> Result<T> {
        struct Restore(Card);
        impl Drop for Restore {
            fn drop(&mut self) {
                _ = self.0.make_current();
            }
        }
        // SAFETY: the call writes the number.
        let index = unsafe { output(|index| call!(self.rocm, hipGetDevice(index)))? };
        let switch = || self.make_current().map(|()| Restore(Self { index, ..self }));
        let _restore = (index != self.index).then(switch).transpose()?;
        work(self.rocm)
    }

    fn make_current(self) -> Result<()> {
        // SAFETY: the runtime checks the number.
        unsafe { call!(self.rocm, hipSetDevice(self.index)) }
    }

    fn examine(self) -> Result<(Properties, HipCompiler)> {
        // SAFETY: the runtime checks the number, and any bytes are valid properties.
        let card = unsafe { output(|card| call!(self.rocm, hipGetDevicePropertiesR0600(card, self.index)))? };
        let shared_bytes = card.shared_bytes.try_into().unwrap_or(u32::MAX);
        let (config, own_id) = (Config::get()?, text(&card.target_id));
        let target_id = config.architecture(BackendKind::Hip).unwrap_or(&own_id);
        let compute_units = config.compute_units(compute_units(&own_id, card.compute_units));
        let compiler = HipCompiler::new(self.rocm, target_id, compute_units, shared_bytes);
        Ok((card, compiler.map_err(|reason| BackendKind::Hip.unavailable(reason))?))
    }

    fn describe(self) -> Result<DeviceInfo> {
        let (card, compiler) = self.examine()?;
        let architecture = &compiler.target().architecture;
        let selector = Selector { backend: BackendKind::Hip, index: self.index as u32 };
        let mut info = DeviceInfo::new(selector, DeviceKind::Gpu, text(&card.name), architecture.clone());
        info.compute_units = compiler.target().compute_units;
        info.memory = card.memory;
        (info.is_integrated, info.max_group_size) = (card.is_integrated != 0, card.max_group_size);
        info.matrix_units = Vec::from_iter(Family::of(architecture).map(Family::instruction));
        info.flushes_subnormals = Family::of(architecture).is_some_and(Family::flushes_subnormals);
        info.driver = Some(format!("HIP {}", self.rocm.version));
        info.compiler = compiler.describe();
        info.identity = Identity::new(
            // A UUID is the card's serial number in hexadecimal text. All cards without one have "XX".
            card.uuid.iter().all(u8::is_ascii_hexdigit).then_some(card.uuid),
            Some([card.pci_domain, card.pci_bus, card.pci_device]),
        );
        Ok(info)
    }
}

/// On RDNA the runtime counts work-group processors of two compute units each.
fn compute_units(target_id: &str, reported: u32) -> u32 {
    let is_rdna = ["gfx10", "gfx11", "gfx12"].iter().any(|generation| target_id.starts_with(generation));
    if is_rdna { 2 * reported } else { reported }
}

fn text(terminated: &[u8]) -> String {
    CStr::from_bytes_until_nul(terminated).unwrap_or_default().to_string_lossy().into()
}

/// Describes the cards that hipRTC compiles for. If there is none, the first one's error is the reason.
pub(crate) fn enumerate() -> Result<Vec<DeviceInfo>> {
    let rocm = Rocm::for_a_gpu()?;
    let none = |cause: &str| {
        BackendKind::Hip.unavailable(format!(
            "HIP {} finds no GPU{cause}; check rocminfo, HIP_VISIBLE_DEVICES and your access to /dev/kfd",
            rocm.version
        ))
    };
    // SAFETY: the runtime may be started any number of times, and the second call writes the count.
    let count = unsafe {
        call!(rocm, hipInit(0)).and_then(|()| output(|count| call!(rocm, hipGetDeviceCount(count))))
    };
    let count = count.map_err(|error| none(&format!(": {error}")))?;
    let (usable, refused): (Vec<_>, Vec<_>) =
        (0..count).map(|index| Card { rocm, index }.describe()).partition(Result::is_ok);
    if usable.is_empty() {
        return Err(refused.into_iter().find_map(Result::err).unwrap_or_else(|| none("")));
    }
    for error in refused.into_iter().filter_map(Result::err) {
        let reason = if let Error::Unavailable { reason, .. } = error { reason } else { error.to_string() };
        warn!("an AMD GPU is left out: {reason}");
    }
    usable.into_iter().collect()
}

impl Hip {
    /// Opens a card whether or not there is a compiler for it, to run a bundle's kernels.
    #[doc(hidden)]
    pub fn open_without_compiler(index: u32) -> Result<Self> {
        let rocm = Rocm::runtime()?;
        // SAFETY: the runtime may be started any number of times.
        unsafe { call!(rocm, hipInit(0))? };
        open(&Card { rocm, index: index.cast_signed() }.describe()?)
    }
}

pub(crate) fn open(info: &DeviceInfo) -> Result<Hip> {
    let card = Card { rocm: Rocm::runtime()?, index: info.selector.index.cast_signed() };
    Ok(Hip { info: info.clone(), card, compiler: card.examine()?.1 })
}
