//! Where pip has put vendors' libraries.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

/// The package folders of each Python environment that is active, runs this process, or has its programs on the path.
#[doc(hidden)]
pub fn python_packages() -> Vec<PathBuf> {
    let programs = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let own = env::args_os().next().and_then(|program| Some(Path::new(&program).parent()?.to_owned()));
    let mut environments =
        Vec::from_iter(["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(env::var_os).map(PathBuf::from));
    environments.extend(own.iter().chain(&programs).filter_map(|folder| Some(folder.parent()?.to_owned())));
    environments.extend(env::home_dir().map(|home| home.join(".local")));
    let packages = environments.iter().flat_map(|prefix| {
        let entries = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
        let pythons = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python"));
        let pythons = pythons.map(|entry| entry.path()).chain([prefix.join("Lib")]);
        pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|packages| python.join(packages)))
    });
    packages.filter(|folder| folder.is_absolute() && folder.is_dir()).collect()
}
