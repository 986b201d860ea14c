//! Where ROCm's libraries are.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use sparsefold_gpu::python_packages;

use super::Version;

/// One of ROCm's libraries. The compiler's two must match the runtime, whose version they carry.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Runtime,
    Hiprtc(Version),
    Comgr(Version),
}

impl Part {
    fn stem(self) -> &'static str {
        match self {
            Self::Runtime => "amdhip64",
            Self::Hiprtc(_) => "hiprtc",
            Self::Comgr(_) => "amd_comgr",
        }
    }

    /// The names that its file may have, best first.
    fn names(self, is_windows: bool) -> Vec<String> {
        let (stem, (numbers, release)) = (
            self.stem(),
            match self {
                Self::Runtime => (vec![7, 6], None),
                Self::Hiprtc(version) => (vec![version.0], Some(version)),
                Self::Comgr(version) => {
                    (if version < Version(6, 4, 0) { vec![2, 3] } else { vec![3, 2] }, Some(version))
                }
            },
        );
        let numbers = numbers.into_iter();
        if is_windows {
            let of_release =
                release.map(|Version(major, minor, _)| format!("{stem}{major:02}{minor:02}.dll"));
            return of_release
                .into_iter()
                .chain(numbers.map(|number| format!("{stem}_{number}.dll")))
                .collect();
        }
        // PyTorch's copies have no version in their names.
        numbers.map(|number| format!("lib{stem}.so.{number}")).chain([format!("lib{stem}.so")]).collect()
    }

    /// The paths to try, best first. A bare name leaves the search to the loader.
    pub(super) fn paths(self, configured: Option<&Path>) -> Vec<PathBuf> {
        let runtime = Self::Runtime.loaded();
        let folders = match (self, runtime) {
            // A runtime that is already loaded has no rival, since a second one would not know its memory or streams.
            (Self::Runtime, Some(path)) => return vec![path],
            (_, Some(path)) => {
                path.parent().into_iter().map(Path::to_owned).chain([PathBuf::new()]).collect()
            }
            (_, None) => configured.map_or_else(usual_folders, |folder| vec![folder.to_owned()]),
        };
        let names = self.names(cfg!(windows));
        let found = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        self.loaded().into_iter().chain(found).collect()
    }

    /// The file of this process's copy, on Linux.
    fn loaded(self) -> Option<PathBuf> {
        mapped(
            &String::from_utf8_lossy(&fs::read("/proc/self/maps").ok()?),
            &format!("lib{}.so", self.stem()),
        )
    }
}

fn usual_folders() -> Vec<PathBuf> {
    let roots =
        ["ROCM_PATH", "HIP_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let wheels = python_packages().into_iter().map(|packages| packages.join("_rocm_sdk_core"));
    let roots = roots.filter(|root| root.is_absolute()).chain(wheels);
    if cfg!(windows) {
        // There a bare name finds the copy that PyTorch has loaded.
        [PathBuf::new()].into_iter().chain(roots.map(|root| root.join("bin"))).collect()
    } else {
        roots.map(|root| root.join("lib")).chain([PathBuf::new(), "/opt/rocm/lib".into()]).collect()
    }
}

/// Whether the runtime could find a GPU, or is here already. It brings an LLVM, which can clash with another's.
pub(super) fn is_worth_loading(configured: Option<&Path>) -> bool {
    let has_driver = cfg!(windows) || ["/dev/kfd", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
    configured.is_some() || has_driver || Part::Runtime.loaded().is_some()
}

fn mapped(maps: &str, stem: &str) -> Option<PathBuf> {
    let mut paths = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let is_wanted = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(stem.as_bytes());
    paths.find(|path| path.file_name().is_some_and(is_wanted)).map(Path::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loaded_library_is_found_by_its_file_name() {
        let maps = "7f00-7f01 rw-p 00000000 00:00 0 \n\
                    7f01-7f02 r--p 00000000 fe:00 11   /libhiprtc.so/libhiprtc-builtins.so.6\n\
                    7f02-7f03 r-xp 00001000 fe:00 12   /my env/torch/lib/libhiprtc.so\n";
        assert_eq!(mapped(maps, "libhiprtc.so"), Some("/my env/torch/lib/libhiprtc.so".into()));
        assert_eq!(mapped(maps, "libamdhip64.so"), None);
    }

    #[test]
    fn windows_names_the_compiler_by_its_release() {
        let version = Version(7, 1, 25000);
        assert_eq!(Part::Runtime.names(true), ["amdhip64_7.dll", "amdhip64_6.dll"]);
        assert_eq!(Part::Hiprtc(version).names(true)[0], "hiprtc0701.dll");
        assert_eq!(Part::Comgr(version).names(true)[..2], ["amd_comgr0701.dll", "amd_comgr_3.dll"]);
        assert_eq!(Part::Hiprtc(version).names(false), ["libhiprtc.so.7", "libhiprtc.so"]);
    }
}
