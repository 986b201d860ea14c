//! Kernel files, and the headers that they include.

use std::hash::{Hash, Hasher};

use sparsefold_kernels_common::{self as common, File};

/// A file of kernels.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// The file's stem, which no other source has.
    pub name: &'static str,
    /// Where it and its headers are found, beside the shared files.
    files: &'static [File],
}

impl Source {
    /// One of a vendor's files.
    pub const fn new(name: &'static str, files: &'static [File]) -> Self {
        Self { name, files }
    }

    /// One of the files in `kernels-common`.
    pub(crate) const fn shared(name: &'static str) -> Self {
        Self::new(name, &[])
    }

    /// Appends the file's text, with each header in the place where it is first included.
    pub(super) fn append_to(self, unit: &mut String) {
        let is_source = |name: &str| {
            name.split_once('.').is_some_and(|(stem, ending)| stem == self.name && !ending.ends_with('h'))
        };
        let text = find(self.files, is_source).expect("a test builds every source");
        Includer::new(self.files).append(text, unit, &mut |_, _| ());
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Source {}

impl Hash for Source {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn find(own: &[File], is_wanted: impl Fn(&str) -> bool) -> Option<&'static str> {
    own.iter().chain(common::FILES).find(|(path, _)| is_wanted(file_name(path))).map(|&(_, text)| text)
}

/// The path that a line includes, if it is `#include "path"`.
fn included_by(line: &str) -> Option<&str> {
    let rest = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?;
    Some(rest.trim_start().strip_prefix('"')?.split_once('"')?.0)
}

/// Does the work of `#include` and `#pragma once`, for compilers that have no files. It finds a header by its name alone.
pub(super) struct Includer {
    own: &'static [File],
    seen: Vec<&'static str>,
}

impl Includer {
    pub(super) fn new(own: &'static [File]) -> Self {
        Self { own, seen: Vec::new() }
    }

    /// Appends `text`. After each header that it names itself, `resume` gets the number of its next line. A file that
    /// is not known is left for the compiler to find.
    pub(super) fn append(
        &mut self,
        text: &str,
        unit: &mut String,
        resume: &mut dyn FnMut(usize, &mut String),
    ) {
        for (number, line) in (1..).zip(text.lines()) {
            let header = included_by(line).and_then(|path| find(self.own, |name| name == file_name(path)));
            match header {
                Some(header) => {
                    if !self.seen.contains(&header) {
                        self.seen.push(header);
                        self.append(header, unit, &mut |_, _| ());
                    }
                    resume(number + 1, unit);
                }
                None if line == "#pragma once" => unit.push('\n'),
                None => unit.extend([line, "\n"]),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, fs, path::Path};

    use super::*;

    /// Headers are found by name, so only this notices a path that an editor could not follow.
    #[test]
    fn every_include_is_a_real_path_and_every_name_is_distinct() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let shared = common::FILES.iter().map(|(path, _)| root.join("kernels-common").join(path));
        let vendors = ["cuda", "hip", "cl"]
            .into_iter()
            .flat_map(|vendor| fs::read_dir(root.join(format!("kernels-{vendor}"))).unwrap());
        let mut names = HashSet::new();
        for path in shared.chain(vendors.map(|entry| entry.unwrap().path())) {
            let ending = path.extension().unwrap_or_default();
            if ["c", "h", "cu", "cuh", "hip", "cl"].iter().any(|known| ending == *known) {
                assert!(names.insert(path.file_name().unwrap().to_owned()), "{path:?} shares its name");
                for header in fs::read_to_string(&path).unwrap().lines().filter_map(included_by) {
                    assert!(path.with_file_name(header).is_file(), "{path:?} includes {header}");
                }
            }
        }
    }
}
