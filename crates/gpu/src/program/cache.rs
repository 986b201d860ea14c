//! Compiled programs on disk.
//!
//! A file is named by a hash of the format and of all that its binary depends on, so other versions' files are
//! never touched. It holds a format tag, a checksum and the binary, and appears whole and replaces
//! nothing. Any file that does not check out is a miss.

use std::{
    cmp::Reverse,
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Once,
        atomic::{AtomicUsize, Ordering},
    },
};

use sparsefold_core::create_whole;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

const FORMAT: &[u8] = b"sparsefold kernel 1\n";

/// The place of one program in the cache.
pub(crate) struct CacheFile(PathBuf);

impl CacheFile {
    pub(crate) fn new(cache_dir: &Path, name: &str, fingerprint: &str, text: &str) -> Self {
        let mut key = Xxh3::new();
        key.update(FORMAT);
        for part in [fingerprint, "\0", text] {
            key.update(part.as_bytes());
        }
        Self(cache_dir.join("kernels").join(format!("{name}-{:032x}", key.digest128())))
    }

    pub(crate) fn exists(&self) -> bool {
        self.0.exists()
    }

    pub(crate) fn read(&self) -> Option<Vec<u8>> {
        let contents = fs::read(&self.0).ok()?;
        let parts = contents.strip_prefix(FORMAT).and_then(<[u8]>::split_first_chunk);
        let whole = parts.filter(|(checksum, code)| u128::from_le_bytes(**checksum) == xxh3_128(code));
        if whole.is_none() {
            self.warn_unusable(&"it is damaged");
        }
        whole.map(|(_, code)| code.to_vec())
    }

    pub(crate) fn warn_unusable(&self, reason: &dyn Display) {
        static WARNING: Once = Once::new();
        let path = self.0.display();
        WARNING.call_once(|| {
            sparsefold_core::warn!("could not use {path}: {reason}; delete it, or each run compiles it")
        });
    }

    /// Stores a binary. A failure costs only time in later runs, so it is a warning, given once.
    pub(crate) fn write(&self, code: &[u8]) {
        static WARNING: Once = Once::new();
        if let Err(error) = self.publish(code) {
            WARNING.call_once(|| {
                let path = self.0.display();
                sparsefold_core::warn!(
                    "could not write {path}: {error}; set SPARSEFOLD_CACHE_DIR to a writable folder"
                );
            });
        }
    }

    /// Trims the cache after a process's first write and every so many more, since that visits every file.
    pub(crate) fn trim_now_and_then(&self, limit: u64) {
        static WRITES: AtomicUsize = AtomicUsize::new(0);
        if WRITES.fetch_add(1, Ordering::Relaxed).is_multiple_of(32) {
            self.trim(limit);
        }
    }

    /// Keeps the files that were used last, up to `limit` bytes. Other processes may be deleting them too.
    fn trim(&self, limit: u64) {
        let Some(Ok(entries)) = self.0.parent().map(fs::read_dir) else { return };
        let describe = |entry: io::Result<fs::DirEntry>| {
            let path = entry.ok()?.path();
            let metadata = fs::metadata(&path).ok()?;
            Some((Reverse(metadata.accessed().ok().max(metadata.modified().ok())), metadata.len(), path))
        };
        let mut files: Vec<_> = entries.filter_map(describe).collect();
        files.sort_unstable();
        let mut total = 0;
        for (_, bytes, path) in files {
            total += bytes;
            if total > limit {
                _ = fs::remove_file(path);
            }
        }
    }

    fn publish(&self, code: &[u8]) -> io::Result<()> {
        match create_whole(&self.0, &[FORMAT, &xxh3_128(code).to_le_bytes(), code].concat()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_is_found_only_by_its_own_text_and_compiler() {
        let folder = tempfile::tempdir().unwrap();
        let file = |fingerprint, text| CacheFile::new(folder.path(), "scan", fingerprint, text);
        file("sm_90", "text").write(b"code");
        assert_eq!(file("sm_90", "text").read().unwrap(), b"code");
        assert_eq!(file("sm_89", "text").read(), None);
        assert_eq!(file("sm_90", "edited").read(), None);
    }

    #[test]
    fn trimming_keeps_the_files_that_were_used_last() {
        let folder = tempfile::tempdir().unwrap();
        let files = [("a", 1, 9), ("b", 2, 2), ("c", 3, 3)].map(|(text, written, read)| {
            let file = CacheFile::new(folder.path(), "scan", "sm_90", text);
            file.write(b"code");
            let at = |seconds| std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
            let times = fs::FileTimes::new().set_modified(at(written)).set_accessed(at(read));
            fs::File::options().write(true).open(&file.0).unwrap().set_times(times).unwrap();
            file
        });
        files[0].trim(2 * fs::metadata(&files[0].0).unwrap().len());
        assert_eq!(files.map(|file| file.read().is_some()), [true, false, true]);
    }

    #[test]
    fn a_damaged_file_is_a_miss_and_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let file = CacheFile::new(folder.path(), "scan", "sm_90", "text");
        file.write(b"code");
        let whole = fs::read(&file.0).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &whole[..at]] {
                fs::write(&file.0, damaged).unwrap();
                assert_eq!(file.read(), None);
            }
        }
        file.write(b"code");
        assert_eq!(fs::read(&file.0).unwrap(), whole[..whole.len() - 1]);
    }
}
