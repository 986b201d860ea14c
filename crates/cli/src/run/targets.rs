//! The files that `--out` names for each scan.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf, is_separator},
};

use anyhow::{Context, Result, ensure};
use sparsefold_io::OutputFormat;

/// Stands for a scan's name.
const PLACEHOLDER: &str = "{}";

pub struct Target {
    pub path: PathBuf,
    pub format: OutputFormat,
}

/// Each scan's targets. Whatever can be seen to fail does so here, before any work is done.
pub fn targets(patterns: &[PathBuf], scans: &[Option<&Path>]) -> Result<Vec<Vec<Target>>> {
    let inputs: HashSet<_> = scans.iter().flatten().filter_map(|scan| fs::canonicalize(scan).ok()).collect();
    let mut taken = HashSet::new();
    let mut target = |pattern: &Path, scan: Option<&Path>| {
        let path = expand(pattern, scan);
        let shown = path.display();
        let format = OutputFormat::of(&path).with_context(|| format!("could not write {shown}"))?;
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        ensure!(folder.is_dir(), "could not write {shown}: there is no folder {}", folder.display());
        let whole = fs::canonicalize(&path).or_else(|_| std::path::absolute(&path))?;
        ensure!(!inputs.contains(&whole), "--out would overwrite the scan {shown}; choose another name");
        ensure!(
            taken.insert(whole),
            "several results would be written to {shown}; put {PLACEHOLDER} in --out for each scan's name, \
             and give the scans distinct names"
        );
        Ok(Target { path, format })
    };
    scans.iter().map(|&scan| patterns.iter().map(|pattern| target(pattern, scan)).collect()).collect()
}

/// A folder stands for a PLY file in it.
fn expand(pattern: &Path, scan: Option<&Path>) -> PathBuf {
    let stem = scan.and_then(Path::file_stem).map_or("simulated".into(), |stem| stem.to_string_lossy());
    let name = stem.strip_suffix(".pcd").unwrap_or(&stem);
    match pattern.to_str() {
        text if pattern.is_dir() || text.is_some_and(|text| text.ends_with(is_separator)) => {
            pattern.join(format!("{name}.ply"))
        }
        Some(pattern) => pattern.replace(PLACEHOLDER, name).into(),
        None => pattern.into(),
    }
}
