//! Every kernel that one model can need on one architecture, compiled ahead of time.
//!
//! A file is a tag, a format version, a checksum of all that follows, the length of a JSON manifest, that manifest, and
//! the binaries in its order. Numbers are little-endian. A binary is found by a hash of its program's whole text.

use std::{collections::BTreeMap, fmt, fs, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use sparsefold_core::{DType, Error, Plan, Problem, Result, invalid, require};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Target, solvers};

const TAG: &[u8] = b"sparsefold kernel bundle\n";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// What `sparsefold compile --model` writes. A device that has it compiles nothing for that model.
///
/// It holds machine code for the GPU, so it must be trusted as a library is. Clones share it.
#[derive(Clone)]
pub struct KernelBundle(Arc<Contents>);

struct Contents {
    manifest: Manifest,
    binaries: BTreeMap<u128, Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    release: String,
    subject: BundleSubject,
    /// The backend's name, and what its plans were listed for.
    backend: String,
    architecture: String,
    compute_units: u32,
    shared_bytes: u32,
    /// The name of each problem's plan.
    plans: BTreeMap<String, String>,
    /// Each program's key in hexadecimal, and its binary's length.
    programs: Vec<(String, usize)>,
}

/// The network that a bundle serves.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BundleSubject {
    /// What messages call its model.
    pub name: String,
    /// The checksum of that model's file.
    pub checksum: String,
    /// The type in which it computes.
    pub dtype: DType,
}

pub(crate) fn key(text: &str) -> u128 {
    xxh3_128(text.as_bytes())
}

fn damaged(why: impl fmt::Display) -> Error {
    let why = String::from_iter(why.to_string().chars().filter(|letter| !letter.is_control()).take(300));
    invalid!("the kernel bundle is damaged: {why}; copy or compile it again")
}

impl KernelBundle {
    /// The version of the format that this sparsefold writes and reads.
    pub const FORMAT_VERSION: u32 = 1;
    /// The size of the largest file.
    pub const MAX_BYTES: u64 = 1 << 30;

    /// Reads a bundle's file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (path, most) = (path.as_ref(), Self::MAX_BYTES);
        let unreadable = |error| invalid!("could not read {}: {error}", path.display());
        let metadata = fs::metadata(path).map_err(unreadable)?;
        require!(
            metadata.is_file() && metadata.len() <= most,
            "{} is not a kernel bundle, which is a file of at most {most} bytes",
            path.display()
        );
        Self::from_bytes(&fs::read(path).map_err(unreadable)?)
            .map_err(|why| invalid!("{}: {why}", path.display()))
    }

    /// Reads the contents of a bundle's file. One from another release of sparsefold is refused.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let rest = bytes.strip_prefix(TAG).ok_or_else(|| {
            invalid!("this is not a kernel bundle; write one with `sparsefold compile --model`")
        })?;
        let early = || damaged("it ends early");
        let (version, rest) = rest.split_first_chunk().ok_or_else(early)?;
        let (version, known) = (u32::from_le_bytes(*version), Self::FORMAT_VERSION);
        require!(
            version == known,
            "the kernel bundle has format version {version}, and this sparsefold reads {known}; compile it again"
        );
        let (checksum, rest) = rest.split_first_chunk().ok_or_else(early)?;
        if u128::from_le_bytes(*checksum) != xxh3_128(rest) {
            return Err(damaged("its checksum does not match"));
        }
        let (len, rest) = rest.split_first_chunk().ok_or_else(early)?;
        let (manifest, mut rest) =
            rest.split_at_checked(u32::from_le_bytes(*len) as usize).ok_or_else(early)?;
        let manifest: Manifest = serde_json::from_slice(manifest).map_err(damaged)?;
        let release = manifest.release.escape_debug();
        require!(
            manifest.release == RELEASE,
            "the kernel bundle is from sparsefold {release}, and this is {RELEASE}; compile it again"
        );
        let binaries = manifest.programs.iter().map(|(key, len)| {
            let binary = rest.split_off(..*len).ok_or_else(early)?;
            Ok((u128::from_str_radix(key, 16).map_err(damaged)?, binary.to_vec()))
        });
        let binaries = binaries.collect::<Result<_>>()?;
        Ok(Self(Arc::new(Contents { manifest, binaries })))
    }

    /// A bundle of programs, each as its text and its binary.
    #[doc(hidden)]
    pub fn new(
        subject: BundleSubject,
        backend: &str,
        target: &Target,
        plans: impl IntoIterator<Item = (Problem, Plan)>,
        programs: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> Self {
        let binaries = BTreeMap::from_iter(programs.into_iter().map(|(text, binary)| (key(&text), binary)));
        let manifest = Manifest {
            release: RELEASE.into(),
            subject,
            backend: backend.into(),
            architecture: target.architecture.clone(),
            compute_units: target.compute_units,
            shared_bytes: target.shared_bytes,
            plans: plans.into_iter().map(|(problem, plan)| (problem.to_string(), plan.to_string())).collect(),
            programs: binaries.iter().map(|(key, binary)| (format!("{key:032x}"), binary.len())).collect(),
        };
        Self(Arc::new(Contents { manifest, binaries }))
    }

    /// The contents of its file.
    #[doc(hidden)]
    pub fn to_bytes(&self) -> Vec<u8> {
        let manifest = serde_json::to_vec(&self.0.manifest).expect("a manifest is plain data");
        let mut body = [&(manifest.len() as u32).to_le_bytes()[..], &manifest].concat();
        self.0.binaries.values().for_each(|binary| body.extend(binary));
        [TAG, &Self::FORMAT_VERSION.to_le_bytes(), &xxh3_128(&body).to_le_bytes(), &body].concat()
    }

    /// The architecture that it was compiled for, such as `sm_89`.
    pub fn architecture(&self) -> &str {
        &self.0.manifest.architecture
    }

    /// The type in which its network computes.
    pub fn dtype(&self) -> DType {
        self.subject().dtype
    }

    /// The name of the backend that runs it.
    #[doc(hidden)]
    pub fn backend(&self) -> &str {
        &self.0.manifest.backend
    }

    /// The network that it serves.
    #[doc(hidden)]
    pub fn subject(&self) -> &BundleSubject {
        &self.0.manifest.subject
    }

    /// Whether it has the same programs as the other.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.binaries.keys().eq(other.0.binaries.keys())
    }

    pub(crate) fn binary(&self, key: u128) -> Option<&[u8]> {
        self.0.binaries.get(&key).map(Vec::as_slice)
    }

    /// Fails unless a device can run it.
    pub(crate) fn check(&self, device: &Target) -> Result<()> {
        let (Manifest { architecture, shared_bytes, .. }, own) = (&self.0.manifest, &device.architecture);
        let named = architecture.escape_debug();
        require!(
            architecture == own,
            "the kernel bundle is for {named}, and the device is {own}; compile it with --target {own}"
        );
        require!(
            *shared_bytes <= device.shared_bytes,
            "the kernel bundle is for a {own} with {shared_bytes} bytes of shared memory, and the device has {}",
            device.shared_bytes
        );
        Ok(())
    }

    /// The plan whose kernels it has for a problem. That is the plan of the card that it was compiled for, whose
    /// compute units this device need not have.
    pub(crate) fn plan(&self, device: &Target, problem: &Problem) -> Result<Plan> {
        let Manifest { plans, compute_units, shared_bytes, .. } = &self.0.manifest;
        let target = Target::new(&device.architecture, *compute_units, *shared_bytes)
            .with_solvers(device.solvers.clone());
        let named =
            |name: &String| solvers::plans(&target, problem).iter().find_map(|plan| plan.with_name(name));
        plans.get(&problem.to_string()).and_then(named).ok_or_else(|| {
            invalid!("the kernel bundle has no plan for {problem}; compile it again under the policy that the network runs with")
        })
    }
}

impl fmt::Debug for KernelBundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KernelBundle({} in {} for {})", self.subject().name, self.dtype(), self.architecture())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(architecture: &str, compute_units: u32) -> Target {
        Target::new(architecture, compute_units, 64 << 10)
    }

    fn problem(rows: usize) -> Problem {
        format!("forward/f32/g1/c64x64/k27/r{rows}").parse().unwrap()
    }

    fn file() -> Vec<u8> {
        let (subject, target) = (
            BundleSubject { name: "m".into(), checksum: "0".into(), dtype: DType::F32 },
            target("sm_75", 40),
        );
        let plans = [(problem(4096), solvers::plans(&target, &problem(4096))[1])];
        KernelBundle::new(
            subject,
            "cuda",
            &target,
            plans,
            [("one".into(), vec![1]), ("two".into(), vec![2, 2])],
        )
        .to_bytes()
    }

    #[test]
    fn a_file_gives_back_its_binaries_and_the_plans_of_its_own_card() -> Result<()> {
        let (bundle, device) = (KernelBundle::from_bytes(&file())?, target("sm_75", 2));
        assert_eq!(
            ["one", "two", "three"].map(|text| bundle.binary(key(text))),
            [Some(&[1][..]), Some(&[2, 2]), None]
        );
        assert_eq!(
            bundle.plan(&device, &problem(4096))?,
            solvers::plans(&target("sm_75", 40), &problem(4096))[1]
        );
        assert!(bundle.plan(&device, &problem(8)).unwrap_err().to_string().contains("/r8"));
        assert!(
            bundle
                .check(&target("sm_89", 40))
                .unwrap_err()
                .to_string()
                .contains("for sm_75, and the device is sm_89")
        );
        bundle.check(&device)
    }

    #[test]
    fn any_damage_is_an_error() {
        let whole = file();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            assert!(
                KernelBundle::from_bytes(&flipped).is_err()
                    && KernelBundle::from_bytes(&whole[..at]).is_err(),
                "{at}"
            );
        }
    }

    #[test]
    fn another_release_or_format_is_refused_by_name() {
        let mut old = KernelBundle::from_bytes(&file()).unwrap();
        Arc::get_mut(&mut old.0).unwrap().manifest.release = "0.0.7".into();
        let mut newer = file();
        newer[TAG.len()] = 9;
        for (bytes, cause) in [(old.to_bytes(), "from sparsefold 0.0.7"), (newer, "format version 9")] {
            assert!(KernelBundle::from_bytes(&bytes).unwrap_err().to_string().contains(cause));
        }
    }
}
