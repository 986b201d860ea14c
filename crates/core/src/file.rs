//! Files that the library writes on its own account.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

/// Creates a file, and its folder. It appears whole or not at all, and fails with `AlreadyExists` if there is one.
///
/// Where the system allows, the draft has no name, so that a process that is killed leaves nothing behind.
pub fn create_whole(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::NotFound)?;
    fs::create_dir_all(folder)?;
    #[cfg(target_os = "linux")]
    match link_nameless(folder, path, contents) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {}
        settled => return settled,
    }
    let draft = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
    fill(draft.as_file(), contents)?;
    draft.persist_noclobber(path)?;
    Ok(())
}

/// Some file systems have no such files.
#[cfg(target_os = "linux")]
fn link_nameless(folder: &Path, path: &Path, contents: &[u8]) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, OFlags, linkat, open};

    let draft = File::from(open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, 0o666.into())?);
    fill(&draft, contents)?;
    Ok(linkat(CWD, format!("/proc/self/fd/{}", draft.as_raw_fd()), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

fn fill(mut draft: &File, contents: &[u8]) -> io::Result<()> {
    draft.write_all(contents)?;
    // Otherwise a power cut could leave the name on an empty file.
    draft.sync_data()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_created_once_and_no_draft_stays() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("new/file");
        create_whole(&path, b"first").unwrap();
        assert_eq!(create_whole(&path, b"second").unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(fs::read(&path).unwrap(), b"first");
        assert_eq!(fs::read_dir(root.path().join("new")).unwrap().count(), 1);
    }
}
