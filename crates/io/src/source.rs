//! A file's contents, read once from start to end as lines or as bytes.

use std::{
    fmt::Display,
    io::{BufRead, BufReader, Cursor, ErrorKind, Read},
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{
    Cause,
    error::{damaged, quoted, reject},
    limits::{MAX_HEADER, reserve},
};

const BLOCK: usize = 1 << 16;

pub struct Source<'a> {
    reader: Box<dyn BufRead + 'a>,
    /// The first [`MAX_HEADER`] bytes.
    head: Vec<u8>,
    len: u64,
    position: u64,
    /// The last line, and its number.
    text: String,
    lines: u64,
    /// Whether a line has ended in a carriage return alone. A line feed after the next is then data.
    has_bare_returns: bool,
}

/// A line with no line end.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub text: &'a str,
    pub number: u64,
}

impl Line<'_> {
    pub fn fault(&self, fault: impl Display) -> Cause {
        damaged!("line {}, {}, {fault}", self.number, quoted(self.text))
    }
}

impl<'a> Source<'a> {
    /// The contents of a reader that holds `len` bytes.
    pub fn new(mut reader: impl Read + 'a, len: u64) -> Result<Self, Cause> {
        let mut head = Vec::new();
        reader.by_ref().take(MAX_HEADER as u64).read_to_end(&mut head)?;
        let reader = Box::new(Cursor::new(head.clone()).chain(BufReader::with_capacity(BLOCK, reader)));
        Ok(Self { reader, head, len, position: 0, text: String::new(), lines: 0, has_bare_returns: false })
    }

    /// The same contents in UTF-8, if a byte-order mark gives their encoding.
    pub fn decoded(self) -> Result<Self, Cause> {
        Self::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(self.reader),
            self.len,
        )
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    pub fn remaining(&self) -> u64 {
        self.len.saturating_sub(self.position)
    }

    /// Fails unless what remains can hold this many points of at least `len` bytes.
    pub fn require(&self, points: u64, len: usize) -> Result<(), Cause> {
        let remaining = self.remaining();
        if points.checked_mul(len as u64).is_none_or(|needed| needed > remaining) {
            reject!(
                "it is truncated: its header promises {points} points, which {remaining} bytes cannot hold"
            );
        }
        Ok(())
    }

    /// The next line that is not blank.
    pub fn line(&mut self) -> Result<Option<Line<'_>>, Cause> {
        self.line_within(u64::MAX)
    }

    /// The next line of a header, which must be there.
    pub fn header_line(&mut self) -> Result<Line<'_>, Cause> {
        self.line_within(MAX_HEADER as u64)?.ok_or_else(|| damaged!("it is truncated within its header"))
    }

    fn line_within(&mut self, header_limit: u64) -> Result<Option<Line<'_>>, Cause> {
        while self.advance()? {
            if self.position > header_limit {
                reject!("its header does not end within {header_limit} bytes, which is the limit");
            }
            // DOS ends a file with Ctrl-Z, and some writers pad one with zeros.
            self.text.truncate(self.text.trim_end_matches(['\x1a', '\0']).len());
            if !self.text.trim_start().is_empty() {
                return Ok(Some(Line { text: &self.text, number: self.lines }));
            }
        }
        Ok(None)
    }

    /// Reads a line into `self.text`, unless none is left.
    fn advance(&mut self) -> Result<bool, Cause> {
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.clear();
        self.lines += 1;
        let end = loop {
            let block = self.reader.fill_buf()?;
            let len = memchr::memchr2(b'\n', b'\r', block).unwrap_or(block.len());
            let (end, is_last) = (block.get(len).copied(), block.is_empty());
            bytes.extend_from_slice(&block[..len]);
            self.consume(len + usize::from(end.is_some()));
            if bytes.len() > MAX_HEADER {
                reject!("line {} is over {MAX_HEADER} bytes long; check that the file is text", self.lines);
            }
            if end.is_some() || is_last {
                break end;
            }
        };
        if end == Some(b'\r') && !self.has_bare_returns {
            self.has_bare_returns = !self.reader.fill_buf()?.starts_with(b"\n");
            self.consume(usize::from(!self.has_bare_returns));
        }
        // Only titles, comments and names can be in a legacy encoding: numbers are the same in all of them.
        self.text =
            String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        Ok(end.is_some() || !self.text.is_empty())
    }

    fn consume(&mut self, len: usize) {
        self.reader.consume(len);
        self.position += len as u64;
    }

    pub fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Cause> {
        self.position += bytes.len() as u64;
        self.reader.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => self.truncated(),
            _ => error.into(),
        })
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Cause> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    pub fn bytes(&mut self, len: u64) -> Result<Vec<u8>, Cause> {
        let len =
            usize::try_from(len).ok().filter(|_| len <= self.remaining()).ok_or_else(|| self.truncated())?;
        let mut bytes = Vec::new();
        reserve(&mut bytes, len)?;
        bytes.resize(len, 0);
        self.fill(&mut bytes).map(|()| bytes)
    }

    pub fn skip(&mut self, mut len: u64) -> Result<(), Cause> {
        while len > 0 {
            let step = len.min(self.reader.fill_buf()?.len() as u64);
            if step == 0 || len > self.remaining() {
                return Err(self.truncated());
            }
            self.consume(step as usize);
            len -= step;
        }
        Ok(())
    }

    /// Fails if more than padding follows the `points` that a header promises, because it would be lost.
    ///
    /// PCL pads a file with zeros by up to a page of memory, and other writers add a line end.
    pub fn expect_padding(&mut self, points: u64) -> Result<(), Cause> {
        const LARGEST_PAGE: u64 = 1 << 16;
        let (surplus, mut rest) = (self.remaining(), Vec::new());
        self.reader.by_ref().take(LARGEST_PAGE).read_to_end(&mut rest)?;
        if surplus > LARGEST_PAGE || !rest.iter().all(|byte| b"\0\n\r \x1a".contains(byte)) {
            reject!(
                "it has a surplus of {surplus} bytes after the {points} points that its header promises; correct \
                 the header's count or types"
            );
        }
        Ok(())
    }

    /// Shows each of the next `count` runs of `len` bytes to `visit`.
    pub fn for_each_record(
        &mut self,
        mut count: u64,
        len: usize,
        mut visit: impl FnMut(&[u8]) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let mut block = Vec::new();
        while count > 0 {
            let records = count.min(BLOCK.div_ceil(len) as u64);
            block.resize(records as usize * len, 0);
            self.fill(&mut block)?;
            block.chunks_exact(len).try_for_each(&mut visit)?;
            count -= records;
        }
        Ok(())
    }

    fn truncated(&self) -> Cause {
        damaged!("it is truncated: its header promises more than its {} bytes hold", self.len)
    }
}
