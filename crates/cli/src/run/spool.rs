//! Records that are sorted into bins, and that move to a temporary file when they outgrow memory.

use std::{
    env,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    mem,
    sync::{Mutex, PoisonError},
};

/// A bin gives its records back in the order in which they came. A record is some 32-bit words.
pub struct Spool {
    width: usize,
    bins: Vec<Bin>,
    /// The words that are in memory, and the most that may be.
    held: usize,
    room: usize,
    /// It has no name, so it goes when the process does.
    file: Option<Mutex<File>>,
}

#[derive(Default)]
struct Bin {
    /// Where each run of its earlier records starts in the file, and its words.
    runs: Vec<(u64, usize)>,
    latest: Vec<u32>,
}

impl Spool {
    pub fn new(width: usize) -> Self {
        Self { width, bins: Vec::new(), held: 0, room: (64 << 20) / size_of::<u32>(), file: None }
    }

    #[inline]
    pub fn push(&mut self, bin: usize, record: impl IntoIterator<Item = u32>) -> io::Result<()> {
        if self.bins.len() <= bin {
            self.bins.resize_with(bin + 1, Bin::default);
        }
        let words = &mut self.bins[bin].latest;
        words.try_reserve(self.width)?;
        words.extend(record);
        self.held += self.width;
        if self.held < self.room { Ok(()) } else { self.spill().map_err(in_temporary_file) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?.into()),
        };
        let file = file.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut end = file.seek(SeekFrom::End(0))?;
        for bin in self.bins.iter_mut().filter(|bin| !bin.latest.is_empty()) {
            let words = mem::take(&mut bin.latest);
            file.write_all(bytemuck::cast_slice(&words))?;
            bin.runs.push((end, words.len()));
            end += size_of_val(&words[..]) as u64;
        }
        self.held = 0;
        Ok(())
    }

    /// Shows each of a bin's records to `visit`.
    pub fn for_each(&self, bin: usize, mut visit: impl FnMut(&[u32]) -> io::Result<()>) -> io::Result<()> {
        let Some(Bin { runs, latest }) = self.bins.get(bin) else { return Ok(()) };
        let mut words = Vec::new();
        for (&(start, len), file) in runs.iter().zip(self.file.iter().cycle()) {
            words.resize(len, 0);
            let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
            let read = file
                .seek(SeekFrom::Start(start))
                .and_then(|_| file.read_exact(bytemuck::cast_slice_mut(&mut words)));
            drop(file);
            read.map_err(in_temporary_file)?;
            words.chunks_exact(self.width).try_for_each(&mut visit)?;
        }
        latest.chunks_exact(self.width).try_for_each(visit)
    }
}

fn in_temporary_file(error: io::Error) -> io::Error {
    let folder = env::temp_dir();
    let message = format!(
        "could not use a temporary file in {}: {error}; set TMPDIR to a folder with room",
        folder.display()
    );
    io::Error::new(error.kind(), message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bin_gives_its_records_back_in_order_from_the_file_and_from_memory() {
        let (mut spool, mut random) = (Spool { room: 64, ..Spool::new(2) }, fastrand::Rng::with_seed(1));
        let mut expected = vec![Vec::new(); 8];
        for number in 0..1001 {
            let (bin, record) = (random.usize(..7), [number, random.u32(..)]);
            spool.push(bin, record).unwrap();
            expected[bin].extend(record);
        }
        assert!(spool.file.is_some() && (1..64).contains(&spool.held));
        for (bin, expected) in expected.iter().enumerate() {
            let mut found = Vec::new();
            let collect = |record: &[u32]| {
                found.extend_from_slice(record);
                Ok(())
            };
            spool.for_each(bin, collect).unwrap();
            assert_eq!(&found, expected);
        }
    }
}
