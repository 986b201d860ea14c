//! A file's bytes, which any number of readers may go through, each at its own place.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
    sync::{Mutex, PoisonError},
};

use crate::{Cause, error::reject, source::Source};

pub enum Contents<'a> {
    /// It stays open, so that every pass reads the same file, whatever becomes of its name.
    File {
        file: Mutex<File>,
        len: u64,
    },
    Memory(Cow<'a, [u8]>),
}

impl Contents<'_> {
    pub fn open(path: &Path) -> Result<Self, Cause> {
        const MAX_PIPED: u64 = 1 << 30;
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            return Ok(Self::File { file: file.into(), len: metadata.len() });
        }
        if metadata.is_dir() {
            reject!("it is a folder; name the files in it");
        }
        // A pipe has no length against which a header could be checked, until all of it has been read.
        let mut bytes = Vec::new();
        if file.take(MAX_PIPED + 1).read_to_end(&mut bytes)? as u64 > MAX_PIPED {
            reject!("it is a stream of over {MAX_PIPED} bytes; save it as a file");
        }
        Ok(Self::Memory(bytes.into()))
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::File { len, .. } => *len,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    pub fn cursor(&self, position: u64) -> Cursor<'_> {
        Cursor { contents: self, position }
    }

    /// The bytes from `start` up to `end`, or as many of them as there are.
    pub fn source(&self, start: u64, end: u64) -> Result<Source<'_>, Cause> {
        let len = end.min(self.len()).saturating_sub(start);
        Source::new(self.cursor(start).take(len), len)
    }

    /// The `len` bytes at `start`, if the file has them.
    pub fn bytes(&self, start: u64, len: u64) -> Result<Option<Vec<u8>>, Cause> {
        if start.checked_add(len).is_none_or(|end| end > self.len()) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        crate::limits::reserve(&mut bytes, len as usize)?;
        bytes.resize(len as usize, 0);
        self.cursor(start).read_exact(&mut bytes)?;
        Ok(Some(bytes))
    }
}

pub struct Cursor<'a> {
    contents: &'a Contents<'a>,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match self.contents {
            Contents::File { file, .. } => {
                let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
                file.seek(SeekFrom::Start(self.position))?;
                file.read(buffer)?
            }
            Contents::Memory(bytes) => {
                bytes.get(self.position as usize..).unwrap_or_default().read(buffer)?
            }
        };
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, place: SeekFrom) -> io::Result<u64> {
        let position = match place {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.contents.len().checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
