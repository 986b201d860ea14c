//! Files that appear whole or not at all.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

use super::export::Output;

/// Writes a file beside `path`, and gives it that name once it is complete. A failure leaves things as they were.
///
/// A link is followed, and a device or a pipe is written in place.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    write_seekable(path, |file| write(file))
}

/// The same for a writer that goes back to fill in its header, which a pipe does not allow.
pub fn write_seekable(path: &Path, write: impl FnOnce(&mut dyn Output) -> io::Result<()>) -> io::Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        write(&mut writer)?;
        writer.flush()
    };
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return fill(&File::create(path)?);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    // Unlike the library's own temporary files, this one gets the permissions of any new file.
    let create = |name: &Path| File::create_new(name);
    let draft =
        tempfile::Builder::new().prefix(".sparsefold-").make_in(path.parent().unwrap_or(&path), create)?;
    fill(draft.as_file())?;
    if let Some(existing) = existing {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    Ok(())
}
