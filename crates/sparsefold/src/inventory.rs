//! Which devices this machine has, and which of them is best.

use std::{cmp::Reverse, sync::OnceLock};

use sparsefold_core::{BackendKind, Config, DeviceInfo, DeviceKind, Error, Result, Selector, invalid};

use crate::engine;

/// This machine's devices.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inventory {
    /// The usable devices, best first. A card that two APIs reach appears once, under its native API.
    pub devices: Vec<DeviceInfo>,
    /// The backends that have no usable device.
    pub unavailable: Vec<Unavailable>,
    /// The device that [`Device::best`](crate::Device::best) opens.
    pub default: Selector,
}

/// A backend that cannot be used here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unavailable {
    /// The backend.
    pub backend: BackendKind,
    /// Why not, and how to get it.
    pub reason: String,
}

/// Loads every backend's libraries and lists the devices, without opening any.
pub fn devices() -> Result<Inventory> {
    devices_of(BackendKind::ALL)
}

/// The same, for only some backends.
#[doc(hidden)]
pub fn devices_of(backends: &[BackendKind]) -> Result<Inventory> {
    let mut found = Vec::new();
    let mut unavailable = Vec::new();
    for &backend in backends {
        match of_backend(backend) {
            Ok(devices) => found.extend_from_slice(devices),
            Err(Error::Unavailable { reason, .. }) => unavailable.push(Unavailable { backend, reason }),
            Err(error) => unavailable.push(Unavailable { backend, reason: error.to_string() }),
        }
    }
    let devices = rank(found);
    let best = devices.first().map_or(Selector::CPU, |device| device.selector);
    Ok(Inventory { default: Config::get()?.device.unwrap_or(best), devices, unavailable })
}

/// The best device. OpenCL's drivers are loaded only if no native API has a card that they could not beat.
pub(crate) fn best() -> Result<Selector> {
    let native = devices_of(&[BackendKind::Cuda, BackendKind::Hip])?;
    let has_card = native.devices.iter().any(|device| !device.is_integrated);
    Ok(if has_card { native } else { devices()? }.default)
}

/// The device with this selector. Only its own backend is loaded.
pub(crate) fn find(selector: Selector) -> Result<&'static DeviceInfo> {
    let devices = of_backend(selector.backend)?;
    devices.iter().find(|device| device.selector == selector).ok_or_else(|| {
        let known: Vec<_> = devices.iter().map(|device| device.selector.to_string()).collect();
        invalid!("there is no device {selector}; that backend has {}", known.join(", "))
    })
}

fn of_backend(backend: BackendKind) -> Result<&'static [DeviceInfo]> {
    type Listing = OnceLock<Result<Vec<DeviceInfo>>>;
    static LISTINGS: [Listing; BackendKind::ALL.len()] = [const { OnceLock::new() }; BackendKind::ALL.len()];
    let listing = LISTINGS.get(backend as usize);
    let listing = listing
        .ok_or_else(|| backend.unavailable("a program makes such devices with Device::from_backend"))?;
    listing.get_or_init(|| engine::enumerate(backend)).as_deref().map_err(Clone::clone)
}

/// Puts the best device first, and turns each further sight of a card into an alias.
fn rank(mut found: Vec<DeviceInfo>) -> Vec<DeviceInfo> {
    // A card's first sight names it, so all its sights must agree on its rank.
    let integrated =
        Vec::from_iter(found.iter().filter(|seen| seen.is_integrated).map(|seen| seen.identity.clone()));
    found.sort_by_key(|device| {
        let (kind, backend) = (device.kind, device.selector.backend);
        let is_integrated =
            device.is_integrated || integrated.iter().any(|card| card.is_same_card(&device.identity));
        let tier = match (kind, backend) {
            (DeviceKind::Gpu, _) => u8::from(is_integrated),
            (_, BackendKind::Cpu) => 2,
            (DeviceKind::Cpu, _) => 3,
            _ => 4,
        };
        (tier, backend == BackendKind::OpenCl, device.matrix_units.is_empty(), Reverse(device.compute_units))
    });
    let mut ranked: Vec<DeviceInfo> = Vec::new();
    for device in found {
        // Partitions of one card share its PCI address, so one backend's devices are always distinct.
        let same_card = |seen: &&mut DeviceInfo| {
            seen.selector.backend != device.selector.backend && seen.identity.is_same_card(&device.identity)
        };
        match ranked.iter_mut().find(same_card) {
            Some(seen) => seen.aliases.push(device.selector),
            None => ranked.push(device),
        }
    }
    ranked
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(selector: &str, kind: DeviceKind, compute_units: u32, uuid: u8) -> DeviceInfo {
        let mut info = DeviceInfo::new(selector.parse().unwrap(), kind, String::new(), String::new());
        info.compute_units = compute_units;
        info.identity.uuid = Some([uuid; 16]);
        info
    }

    fn names<'a>(selectors: impl IntoIterator<Item = &'a Selector>) -> Vec<String> {
        selectors.into_iter().map(Selector::to_string).collect()
    }

    #[test]
    fn native_gpus_come_first_and_an_opencl_cpu_last() {
        let ranked = rank(vec![
            device("opencl:0", DeviceKind::Cpu, 256, 0),
            device("opencl:1", DeviceKind::Gpu, 512, 3),
            device("cpu", DeviceKind::Cpu, 2, 0),
            device("cuda:0", DeviceKind::Gpu, 40, 1),
            device("cuda:1", DeviceKind::Gpu, 132, 2),
        ]);
        let order = names(ranked.iter().map(|device| &device.selector));
        assert_eq!(order, ["cuda:1", "cuda:0", "opencl:1", "cpu", "opencl:0"]);
    }

    #[test]
    fn an_integrated_gpu_comes_after_any_card_and_an_emulator_last() {
        let mut integrated = device("hip:0", DeviceKind::Gpu, 12, 1);
        (integrated.is_integrated, integrated.matrix_units) = (true, vec!["wmma"]);
        let ranked = rank(vec![
            device("opencl:2", DeviceKind::Other, 64, 0),
            device("opencl:1", DeviceKind::Gpu, 12, 1),
            integrated,
            device("cpu", DeviceKind::Cpu, 2, 0),
            device("opencl:0", DeviceKind::Gpu, 32, 2),
            device("hip:1", DeviceKind::Gpu, 60, 3),
        ]);
        let order = names(ranked.iter().map(|device| &device.selector));
        assert_eq!(order, ["hip:1", "opencl:0", "hip:0", "cpu", "opencl:2"]);
    }

    #[test]
    fn a_card_seen_twice_is_listed_once_under_its_native_api() {
        let ranked = rank(vec![
            device("opencl:0", DeviceKind::Gpu, 132, 7),
            device("cuda:0", DeviceKind::Gpu, 132, 7),
        ]);
        assert_eq!(names(ranked.iter().map(|device| &device.selector)), ["cuda:0"]);
        assert_eq!(names(&ranked[0].aliases), ["opencl:0"]);
    }
}
