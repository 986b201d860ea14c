//! Where ROCm's libraries are.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use sparsefold_gpu::python_packages;

const RUNTIME: &str = "libamdhip64.so";

/// The paths to try for the runtime, best first. A bare name leaves the search to the loader.
///
/// A runtime that is already loaded has no rival, since a second one would not know its memory or streams.
pub(super) fn runtimes(configured: Option<&Path>) -> Vec<PathBuf> {
    if let Some(path) = loaded(RUNTIME) {
        return vec![path];
    }
    let roots = ["ROCM_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let roots = roots.filter(|root| root.is_absolute()).map(|root| root.join("lib"));
    let wheels = python_packages().into_iter().map(|packages| packages.join("_rocm_sdk_core/lib"));
    let folders = match configured {
        Some(folder) => vec![folder.to_owned()],
        None => roots.chain(wheels).chain([PathBuf::new(), "/opt/rocm/lib".into()]).collect(),
    };
    folders.iter().flat_map(|folder| names(RUNTIME, [7, 6]).map(|name| folder.join(name))).collect()
}

/// Whether the runtime could find a GPU, or is here already. It brings an LLVM, which can clash with another's.
pub(super) fn is_worth_loading(configured: Option<&Path>) -> bool {
    let has_driver = ["/dev/kfd", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
    configured.is_some() || has_driver || loaded(RUNTIME).is_some()
}

/// The paths to try for a library that must match the loaded runtime, best first.
pub(super) fn companions(stem: &str, versions: [i32; 2]) -> Vec<PathBuf> {
    let beside = loaded(RUNTIME).and_then(|runtime| Some(runtime.parent()?.to_owned()));
    let folders = beside.into_iter().chain([PathBuf::new()]);
    let found = folders.flat_map(|folder| names(stem, versions).map(|name| folder.join(name)));
    loaded(stem).into_iter().chain(found).collect()
}

/// PyTorch's copies have no version in their names.
fn names(stem: &str, [first, second]: [i32; 2]) -> [String; 3] {
    [format!("{stem}.{first}"), format!("{stem}.{second}"), stem.into()]
}

/// The file of this process's copy of a library.
fn loaded(stem: &str) -> Option<PathBuf> {
    mapped(&String::from_utf8_lossy(&fs::read("/proc/self/maps").ok()?), stem)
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
        assert_eq!(mapped(maps, RUNTIME), None);
    }
}
