//! How devices are named, identified and described.

use std::{fmt, str::FromStr};

use xxhash_rust::xxh3::xxh3_64;

use crate::{DType, Error, Result, invalid};

/// The API through which a device is driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// NVIDIA's CUDA.
    Cuda,
    /// AMD's HIP.
    Hip,
    /// OpenCL 1.2 or later.
    OpenCl,
    /// The host's processor.
    Cpu,
    /// A backend that the program itself supplies.
    Custom,
}

impl BackendKind {
    /// Every built-in backend, whether or not it was compiled in.
    pub const ALL: &[Self] = &[Self::Cuda, Self::Hip, Self::OpenCl, Self::Cpu];

    /// The backend's name in selectors. A built-in one's Cargo feature has the same name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::OpenCl => "opencl",
            Self::Cpu => "cpu",
            Self::Custom => "custom",
        }
    }

    /// The error which says that this backend cannot start.
    #[doc(hidden)]
    pub fn unavailable(self, reason: impl Into<String>) -> Error {
        Error::Unavailable { backend: self, reason: reason.into() }
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A device's name on this machine: `cpu`, `cuda:0`, `hip:0` or `opencl:0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Selector {
    /// The backend that drives the device.
    pub backend: BackendKind,
    /// The device's number within that backend.
    pub index: u32,
}

impl Selector {
    /// The host's processor.
    pub const CPU: Self = Self { backend: BackendKind::Cpu, index: 0 };
    /// Where tensors lie that have a shape and no memory. It cannot be opened.
    #[doc(hidden)]
    pub const META: Self = Self { backend: BackendKind::Cpu, index: u32::MAX };
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CPU => f.pad("cpu"),
            Self { backend, index } => f.pad(&format!("{backend}:{index}")),
        }
    }
}

impl FromStr for Selector {
    type Err = Error;

    /// Parses `backend:index`. A backend alone means its first device.
    fn from_str(name: &str) -> Result<Self> {
        let (backend, index) = name.split_once(':').unwrap_or((name, "0"));
        match (
            BackendKind::ALL.iter().chain(&[BackendKind::Custom]).find(|kind| kind.name() == backend),
            index.parse(),
        ) {
            (Some(&backend), Ok(index)) => Ok(Self { backend, index }),
            _ => Err(invalid!("{name:?} is not a device name; use cpu, cuda:N, hip:N or opencl:N")),
        }
    }
}

/// What tells one card from another, whichever API reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// The card's UUID. All zeros, which some drivers report, counts as none.
    pub uuid: Option<[u8; 16]>,
    /// The card's PCI domain, bus and device.
    pub pci: Option<[u32; 3]>,
}

impl Identity {
    /// The identity of a card with this UUID and PCI address, as far as they are known.
    pub fn new(uuid: Option<[u8; 16]>, pci: Option<[u32; 3]>) -> Self {
        Self { uuid, pci }
    }

    fn uuid(&self) -> Option<[u8; 16]> {
        self.uuid.filter(|uuid| *uuid != [0; 16])
    }

    /// The PCI address as `lspci` writes it, without the function.
    pub fn pci_address(&self) -> Option<String> {
        self.pci.map(|[domain, bus, device]| format!("{domain:04x}:{bus:02x}:{device:02x}"))
    }

    /// Whether both describe one card.
    pub fn is_same_card(&self, other: &Self) -> bool {
        (self.uuid().is_some() && self.uuid() == other.uuid())
            || (self.pci.is_some() && self.pci == other.pci)
    }
}

macro_rules! hash_type {
    ($(#[$doc:meta])+ $name:ident) => {
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }
    };
}

hash_type! {
    /// Names one card under one backend, in every process and version.
    DeviceId
}

hash_type! {
    /// Names the devices that run a kernel equally fast: one backend, architecture and size.
    DeviceClass
}

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU.
    Gpu,
    /// The host's processor, through any API.
    Cpu,
    /// Another kind of OpenCL device, such as an FPGA or its emulator.
    Other,
}

/// What is known about a device before it is opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that selects it.
    pub selector: Selector,
    /// The names that reach the same card through other APIs.
    pub aliases: Vec<Selector>,
    /// The vendor's name for it.
    pub name: String,
    /// Whether it is a GPU.
    pub kind: DeviceKind,
    /// Whether it is a GPU that shares the host's memory.
    pub is_integrated: bool,
    /// Its instruction set, such as `sm_90`, `gfx942` or `x86_64`.
    pub architecture: String,
    /// Its multiprocessors, compute units or hardware threads.
    pub compute_units: u32,
    /// The most threads that a work-group may have, or 0 if it runs no kernels.
    pub max_group_size: u32,
    /// Its memory in bytes, or 0 if that is unknown.
    pub memory: u64,
    /// The matrix or vector instruction families that sparsefold uses on it, best first.
    pub matrix_units: Vec<&'static str>,
    /// Whether its matrix units take subnormal `f16` and `bf16` factors for zero, as gfx90a's do.
    #[doc(hidden)]
    pub flushes_subnormals: bool,
    /// The types that features and weights may have.
    pub types: Vec<DType>,
    /// The driver's version.
    pub driver: Option<String>,
    /// The run-time compiler's version.
    pub compiler: Option<String>,
    /// What [`id`](Self::id) hashes.
    pub identity: Identity,
    /// Whether a buffer's address is a pointer, and not an opaque handle.
    #[doc(hidden)]
    pub has_pointers: bool,
}

impl DeviceInfo {
    /// A description for a backend to complete.
    pub fn new(selector: Selector, kind: DeviceKind, name: String, architecture: String) -> Self {
        Self {
            selector,
            aliases: Vec::new(),
            name,
            kind,
            architecture,
            is_integrated: false,
            compute_units: 1,
            max_group_size: 0,
            memory: 0,
            matrix_units: Vec::new(),
            flushes_subnormals: false,
            types: DType::FLOATS.to_vec(),
            driver: None,
            compiler: None,
            identity: Identity::default(),
            has_pointers: selector.backend != BackendKind::OpenCl,
        }
    }

    /// The XXH3 hash of the backend and the card's UUID, or else its PCI address, or else its name.
    pub fn id(&self) -> DeviceId {
        let card = match (self.identity.uuid(), self.identity.pci_address()) {
            (Some(uuid), _) => format!("uuid/{:032x}", u128::from_be_bytes(uuid)),
            (None, Some(address)) => format!("pci/{address}"),
            (None, None) => format!("name/{}", self.name),
        };
        DeviceId(xxh3_64(format!("{}/{card}", self.selector.backend).as_bytes()))
    }

    /// The XXH3 hash of the backend, the architecture and the number of compute units.
    pub fn class(&self) -> DeviceClass {
        let class = format!("{}/{}/{}", self.selector.backend, self.architecture, self.compute_units);
        DeviceClass(xxh3_64(class.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(selector: &str, uuid: u8, bus: u32) -> DeviceInfo {
        let mut info =
            DeviceInfo::new(selector.parse().unwrap(), DeviceKind::Gpu, "card".into(), "sm_90".into());
        info.identity = Identity { uuid: Some([uuid; 16]), pci: Some([0, bus, 0]) };
        info
    }

    #[test]
    fn selectors_round_trip() {
        for name in ["cpu", "cuda:0", "hip:3", "opencl:12"] {
            assert_eq!(name.parse::<Selector>().unwrap().to_string(), name);
        }
        assert_eq!("cuda".parse::<Selector>().unwrap().to_string(), "cuda:0");
        for name in ["", "gpu", "cuda:", "cuda:-1", "cuda:0:0"] {
            assert!(name.parse::<Selector>().unwrap_err().to_string().contains(&format!("{name:?}")));
        }
    }

    #[test]
    fn an_id_follows_the_card_and_a_class_its_model() {
        assert_eq!(card("cuda:0", 1, 4).id(), card("cuda:1", 1, 5).id());
        assert_ne!(card("cuda:0", 1, 4).id(), card("cuda:0", 2, 4).id());
        assert_ne!(card("cuda:0", 0, 4).id(), card("cuda:0", 0, 5).id());
        assert_eq!(card("cuda:0", 1, 4).class(), card("cuda:1", 2, 5).class());
    }

    #[test]
    fn hashes_are_the_same_in_every_version() {
        assert_eq!(card("cuda:0", 1, 4).id().to_string(), "0eb2fb3ea87a81f1");
        assert_eq!(card("cuda:0", 1, 4).class().to_string(), "dcca1e7bcaddc4fa");
    }

    #[test]
    fn one_card_is_recognised_through_two_apis() {
        assert!(card("cuda:0", 1, 4).identity.is_same_card(&card("opencl:0", 1, 9).identity));
        assert!(card("hip:0", 1, 4).identity.is_same_card(&card("opencl:0", 0, 4).identity));
        assert!(!card("opencl:0", 0, 4).identity.is_same_card(&card("opencl:1", 0, 5).identity));
    }
}
