//! What a device is and can do, from its driver's answers.

use opencl3::{
    device::{CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, Device},
    types::cl_device_info,
};
use sparsefold_core::{BackendKind, Config, DeviceInfo, DeviceKind, Identity, Result, Selector};
use sparsefold_gpu::Target;

use crate::{library::Call, solvers::SubGroups};

const QUERY: &str = "clGetDeviceInfo";

// The extensions by which each vendor's own driver is known.
const AMD: &str = "cl_amd_device_attribute_query";
const INTEL: &str = "cl_intel_device_attribute_query";
const NVIDIA: &str = "cl_nv_device_attribute_query";

const CL_DEVICE_GLOBAL_FREE_MEMORY_AMD: cl_device_info = 0x4039;
const CL_DEVICE_SUB_GROUP_SIZES_INTEL: cl_device_info = 0x4108;

/// Why the shared kernels cannot run on the device, if they cannot.
pub(crate) fn shortcoming(device: Device) -> Option<&'static str> {
    let is_too_old =
        |version: String| ["OpenCL C 1.0", "OpenCL C 1.1"].iter().any(|old| version.starts_with(old));
    let has_long =
        device.profile().is_ok_and(|profile| profile == "FULL_PROFILE") || offers(device, "cles_khr_int64");
    let has_room = |threads| threads >= Target::LEAST_GROUP_SIZE as usize;
    let needs = [
        (device.available().unwrap_or(false), "is not available"),
        (device.compiler_available().unwrap_or(false), "has no compiler"),
        (!device.opencl_c_version().map_or(true, is_too_old), "lacks OpenCL C 1.2"),
        (has_long, "lacks 64-bit integers"),
        (device.endian_little().unwrap_or(false), "is big-endian"),
        (device.max_work_group_size().is_ok_and(has_room), "lacks work-groups of 64"),
        (device.local_mem_size().is_ok_and(|bytes| bytes >= 32 << 10), "lacks 32 KiB of local memory"),
    ];
    needs.into_iter().find_map(|(is_met, shortcoming)| (!is_met).then_some(shortcoming))
}

pub(crate) fn kind(device: Device) -> DeviceKind {
    match device.dev_type().unwrap_or(0) {
        bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
        bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        _ => DeviceKind::Other,
    }
}

fn offers(device: Device, extension: &str) -> bool {
    device.extensions().is_ok_and(|names| names.split_whitespace().any(|name| name == extension))
}

/// Asks a question only of a device that has its extension: others may give the number another meaning.
fn ask<T>(device: Device, extension: &str, query: impl FnOnce(&Device) -> opencl3::Result<T>) -> Option<T> {
    offers(device, extension).then(|| query(&device).ok())?
}

pub(crate) fn describe(index: u32, device: Device) -> Result<DeviceInfo> {
    let selector = Selector { backend: BackendKind::OpenCl, index };
    let name = device.name().called(QUERY)?.trim().to_owned();
    let config = Config::get()?;
    let named = config.architecture(BackendKind::OpenCl).map(String::from);
    let architecture = named.or_else(|| architecture(device)).unwrap_or_else(|| name.clone());
    // AMD's driver gives the architecture as the name.
    let board = ask(device, AMD, Device::board_name_amd).filter(|board| !board.is_empty());
    let mut info = DeviceInfo::new(selector, kind(device), board.unwrap_or(name), architecture);
    info.compute_units = config.compute_units(compute_units(device)?);
    info.memory = device.global_mem_size().called(QUERY)?;
    info.matrix_units.extend(sub_groups(device).is_some_and(|groups| groups.have_xmx).then_some("xmx"));
    info.is_integrated = info.kind == DeviceKind::Gpu && device.host_unified_memory().unwrap_or(false);
    info.max_group_size = device.max_work_group_size().called(QUERY)?.try_into().unwrap_or(u32::MAX);
    // The compiler is part of the driver, and Intel's version of OpenCL stays the same through every upgrade.
    let driver = device.driver_version().called(QUERY)?;
    info.compiler = Some(format!("{}, {}", device.version().called(QUERY)?.trim(), driver.trim()));
    info.driver = Some(driver);
    info.identity = Identity::new(ask(device, "cl_khr_device_uuid", Device::uuid_khr), pci(device));
    Ok(info)
}

pub(crate) fn target(device: Device, info: &DeviceInfo) -> Result<Target> {
    Ok(Target::new(
        info.architecture.clone(),
        info.compute_units,
        device.local_mem_size().called(QUERY)?.try_into().unwrap_or(u32::MAX),
    )
    .with_group_limit(info.max_group_size)
    .with_solvers(sub_groups(device).map_or(Vec::new(), SubGroups::solvers)))
}

/// The memory that is free now, which only AMD's driver tells.
pub(crate) fn free_memory(device: Device) -> Option<u64> {
    // The answer counts KiB: all that is free, and then the largest block.
    let sizes = ask(device, AMD, |device| device.get_data(CL_DEVICE_GLOBAL_FREE_MEMORY_AMD))?;
    Some((usize::from_ne_bytes(*sizes.first_chunk()?) as u64) << 10)
}

/// Only Intel's GPUs count. CPU runtimes have the same extensions, but take seconds to compile each such kernel.
pub(crate) fn sub_groups(device: Device) -> Option<SubGroups> {
    let offers_all = |extensions: &[&str]| extensions.iter().all(|extension| offers(device, extension));
    if kind(device) != DeviceKind::Gpu
        || !offers_all(&[INTEL, "cl_intel_subgroups", "cl_intel_required_subgroup_size"])
    {
        return None;
    }
    let sizes = device.get_data(CL_DEVICE_SUB_GROUP_SIZES_INTEL).ok()?;
    let sizes: Vec<_> = sizes.as_chunks().0.iter().map(|&size| usize::from_ne_bytes(size)).collect();
    let lanes = [8, 16].into_iter().find(|&lanes| sizes.contains(&(lanes as usize)))?;
    let xmx = [
        "cl_intel_subgroup_matrix_multiply_accumulate",
        "cl_intel_subgroup_local_block_io",
        "cl_intel_subgroups_short",
    ];
    let have_block_loads = lanes == 16 && offers(device, "cl_intel_subgroup_2d_block_io");
    Some(SubGroups { lanes, have_xmx: offers_all(&xmx), have_block_loads })
}

/// The build option that adds line numbers. OpenCL 1.2 has no standard one.
pub(crate) fn line_info_option(device: Device) -> &'static str {
    if offers(device, NVIDIA) { "-nv-line-info" } else { "-g" }
}

fn architecture(device: Device) -> Option<String> {
    if kind(device) == DeviceKind::Cpu {
        return Some(std::env::consts::ARCH.into());
    }
    let nvidia = ask(device, NVIDIA, |device| {
        Ok(format!("sm_{}{}", device.compute_capability_major_nv()?, device.compute_capability_minor_nv()?))
    });
    nvidia.or_else(|| ask(device, INTEL, Device::device_ip_version_intel).map(intel_family))
}

/// The name that Intel's tools give a GPU's IP version, or else its numbers.
fn intel_family(ip_version: u32) -> String {
    match (ip_version >> 22, ip_version >> 14 & 0xff) {
        (12, 55..=57) => "dg2".into(),
        (12, 60 | 61) => "pvc".into(),
        (12, 70 | 71) => "mtl".into(),
        (20, 1 | 2) => "bmg".into(),
        (20, 4) => "lnl".into(),
        (generation, release) => format!("intel-{generation}.{release}"),
    }
}

/// Intel counts vector engines as compute units, but a work-group runs on a whole sub-slice of them.
fn compute_units(device: Device) -> Result<u32> {
    let engines = ask(device, INTEL, Device::device_num_eus_per_sub_slice_intel);
    let engines = engines.filter(|_| kind(device) == DeviceKind::Gpu).unwrap_or(1);
    Ok((device.max_compute_units().called(QUERY)? / engines.max(1)).max(1))
}

fn pci(device: Device) -> Option<[u32; 3]> {
    let standard = ask(device, "cl_khr_pci_bus_info", Device::pcibusinfokhr_intel);
    standard.map(|address| [address.pci_domain, address.pci_bus, address.pci_device]).or_else(|| {
        // This older query has no domain, and nearly all machines have only the first.
        let topology = ask(device, AMD, Device::topology_amd)?;
        Some([0, topology.bus.into(), topology.device.into()])
    })
}
