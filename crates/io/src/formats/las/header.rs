//! The public header block.

use std::array;

use super::dimensions::point_len;
use crate::{
    Cause, Scalar,
    contents::Contents,
    error::{damaged, reject},
    scalar::Order,
};

/// Where the block's values lie.
pub mod at {
    pub const ENCODING: usize = 6;
    pub const VERSION: usize = 24;
    pub const SOFTWARE: usize = 58;
    pub const LEN: usize = 94;
    pub const START: usize = 96;
    pub const RECORDS: usize = 100;
    pub const FORMAT: usize = 104;
    pub const POINT_LEN: usize = 105;
    pub const LEGACY_POINTS: usize = 107;
    pub const SCALE: usize = 131;
    pub const OFFSET: usize = 155;
    pub const BOUNDS: usize = 179;
    /// From version 1.3 on.
    pub const WAVEFORMS: usize = 227;
    /// From version 1.4 on.
    pub const EXTENDED_START: usize = 235;
    pub const EXTENDED_RECORDS: usize = 243;
    pub const POINTS: usize = 247;
    pub const RETURNS: usize = 255;
    pub const END: usize = 375;
}

/// The bit of the global encoding which says that the reference system is in well-known text.
pub const WKT_BIT: u8 = 1 << 4;
/// The bit of the point format that LASzip sets.
pub const COMPRESSED_BIT: u8 = 1 << 7;

#[derive(Clone, Debug)]
pub struct Header {
    pub bytes: Vec<u8>,
    /// Where the first point starts.
    pub start: u64,
    /// The number of variable-length records, which lie between the header and the points.
    pub records: u32,
    /// Where the waveforms start, and the extended records and their number. Each is 0 if there are none.
    pub waveforms: u64,
    pub extended_start: u64,
    pub extended_records: u32,
    pub format: u8,
    pub is_compressed: bool,
    pub point_len: usize,
    /// The bytes of each point that follow those of its format.
    pub extra_len: usize,
    pub points: u64,
    pub scale: [f64; 3],
    pub offset: [f64; 3],
}

impl Header {
    pub fn read(contents: &Contents<'_>) -> Result<Self, Cause> {
        let first = |len: usize| {
            contents.bytes(0, len as u64)?.ok_or_else(|| damaged!("it is truncated within its header"))
        };
        let len = Scalar::U16.decode(&first(at::WAVEFORMS)?[at::LEN..], Order::Little) as usize;
        Self::parse(first(len.max(at::WAVEFORMS))?)
    }

    pub fn parse(bytes: Vec<u8>) -> Result<Self, Cause> {
        let number = |offset: usize, scalar: Scalar| scalar.decode(&bytes[offset..], Order::Little);
        let (major, minor, format) = (bytes[at::VERSION], bytes[at::VERSION + 1], bytes[at::FORMAT] & 0x3f);
        let since = |version: u8, offset: usize| {
            let value = bytes.get(offset..).and_then(<[u8]>::first_chunk).filter(|_| minor >= version);
            value.map_or(0, |&value| u64::from_le_bytes(value))
        };
        if major != 1 {
            reject!("it has version {major}.{minor} of LAS; use version 1.0 to 1.4");
        }
        let Some(format_len) = point_len(format) else {
            reject!("it has point format {format}; LAS has formats 0 to 10");
        };
        let point_len = number(at::POINT_LEN, Scalar::U16) as usize;
        let Some(extra_len) = point_len.checked_sub(format_len) else {
            reject!(
                "it is damaged: its points have {point_len} bytes, and format {format} needs {format_len}"
            );
        };
        // Version 1.4 has a wider count. Where a writer has filled in the older one, that is the one to trust.
        let points = match number(at::LEGACY_POINTS, Scalar::U32) as u64 {
            0 => since(4, at::POINTS),
            count => count,
        };
        let [scale, offset] =
            [at::SCALE, at::OFFSET].map(|start| array::from_fn(|axis| number(start + 8 * axis, Scalar::F64)));
        if !(scale.iter().all(|scale| scale.is_normal()) && offset.iter().all(|offset| offset.is_finite())) {
            reject!("it is damaged: its header has the scale {scale:?} and the offset {offset:?}");
        }
        let start = number(at::START, Scalar::U32) as u64;
        if start < bytes.len() as u64 {
            reject!("it is damaged: its points start within its header");
        }
        Ok(Self {
            start,
            records: number(at::RECORDS, Scalar::U32) as u32,
            waveforms: since(3, at::WAVEFORMS),
            extended_start: since(4, at::EXTENDED_START),
            extended_records: since(4, at::EXTENDED_RECORDS) as u32,
            format,
            is_compressed: bytes[at::FORMAT] != format,
            point_len,
            extra_len,
            points,
            scale,
            offset,
            bytes,
        })
    }
}

/// Writes some bytes over others.
pub fn put(bytes: &mut [u8], at: usize, value: impl AsRef<[u8]>) {
    bytes[at..][..value.as_ref().len()].copy_from_slice(value.as_ref());
}

/// The text in a field of fixed length.
pub fn text(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
