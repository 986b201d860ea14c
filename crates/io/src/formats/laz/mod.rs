//! LAS points that LASzip has compressed, in chunks that are each coded afresh.
//!
//! The `laz` crate does the decoding. It trusts the sizes that a file states, so all are checked here first.

mod times;

use std::{
    io::Cursor,
    panic::{AssertUnwindSafe, catch_unwind},
};

use laz::{
    LazItem, LazItemRecordBuilder, LazItemType, LazVlr,
    laszip::{ChunkTable, ChunkTableEntry},
    record::{LayeredPointRecordDecompressor, RecordDecompressor, SequentialPointRecordDecompressor},
};

use self::times::Times;
use super::las::{dimensions::FIRST_WIDE, header::Header};
use crate::{
    Cause,
    contents::Contents,
    error::{damaged, reject},
};

/// A file's chunks, whose points add up to the header's count.
pub struct Chunks {
    vlr: LazVlr,
    /// Where the first starts.
    start: u64,
    entries: Vec<ChunkTableEntry>,
    /// The oldest compressor has no table, so nothing says where its one chunk ends.
    has_table: bool,
}

impl Chunks {
    /// The points and their table end before `end`. `description` is the body of the LASzip record.
    pub fn read(
        contents: &Contents<'_>,
        end: u64,
        header: &Header,
        description: &[u8],
    ) -> Result<Self, Cause> {
        let vlr = LazVlr::from_buffer(description).map_err(undecodable)?;
        let usual = LazItemRecordBuilder::default_for_point_format_id(header.format, header.extra_len as u16);
        let layout = |item: &LazItem| (item.item_type(), item.size());
        if !usual.map_err(undecodable)?.iter().map(layout).eq(vlr.items().iter().map(layout)) {
            reject!("it is damaged: its LASzip record does not describe points of format {}", header.format);
        }
        let (has_table, len) = (description[0] != 1, end - header.start);
        let entries = match has_table {
            _ if header.points == 0 && len < 8 + header.point_len as u64 => Vec::new(),
            true => guarded(|| table(contents, end, header, &vlr))?,
            false => vec![ChunkTableEntry { point_count: header.points, byte_count: len }],
        };
        Ok(Self { vlr, start: header.start + if has_table { 8 } else { 0 }, entries, has_table })
    }

    /// Shows each point to `visit`, as LAS would hold it.
    pub fn for_each_point(
        &self,
        contents: &Contents<'_>,
        header: &Header,
        mut visit: impl FnMut(&[u8]) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let (mut start, mut left) = (self.start, header.points);
        for entry in &self.entries {
            let bytes = contents.bytes(start, entry.byte_count)?.ok_or_else(truncated)?;
            let points = entry.point_count.min(left);
            let has_more = guarded(|| decode_chunk(&bytes, points, header, &self.vlr, &mut visit))?;
            (start, left) = (start + entry.byte_count, left - points);
            if has_more && self.has_table && left == 0 {
                reject!(
                    "its chunks hold a surplus after the {} points that its header promises; correct the count",
                    header.points
                );
            }
        }
        Ok(())
    }
}

/// Should damage still trip one of the decoder's bounds checks, that is an error like any other.
fn guarded<T>(decode: impl FnOnce() -> Result<T, Cause>) -> Result<T, Cause> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(undecodable("the decoder gave up")))
}

/// The table follows the chunks, and its offset comes before them.
fn table(
    contents: &Contents<'_>,
    end: u64,
    header: &Header,
    vlr: &LazVlr,
) -> Result<Vec<ChunkTableEntry>, Cause> {
    let number = |at: u64| {
        let bytes = contents.bytes(at, 8)?.and_then(|bytes| bytes.try_into().ok());
        bytes.map(u64::from_le_bytes).ok_or_else(truncated)
    };
    // A writer that could not seek leaves -1 there, and ends the file with the offset.
    let offset = match number(header.start)? {
        u64::MAX => number(contents.len() - 8)?,
        offset => offset,
    };
    let len = offset.checked_sub(header.start + 8).ok_or_else(truncated)?;
    // Each chunk starts with one point as it is, but for an empty one that a writer may leave at the end.
    let chunks = number(offset)? >> 32;
    if offset + 8 > end || chunks > len / header.point_len as u64 + 1 {
        return Err(truncated());
    }
    let table = contents.bytes(offset, end - offset)?.ok_or_else(truncated)?;
    check_stream(&table[8..])?;

    let is_variable = vlr.uses_variable_size_chunks();
    let mut chunks =
        ChunkTable::read(&mut Cursor::new(table), is_variable).map_err(undecodable)?.as_ref().to_vec();
    if !is_variable {
        chunks.iter_mut().for_each(|chunk| chunk.point_count = vlr.chunk_size().into());
    }
    let total = |part: fn(&ChunkTableEntry) -> u64| chunks.iter().map(part).fold(0, u64::saturating_add);
    let (promised, held) = (header.points, total(|chunk| chunk.point_count));
    if held < promised {
        reject!("it is truncated: its header promises {promised} points, and its chunks hold at most {held}");
    }
    if total(|chunk| chunk.byte_count) > len { Err(truncated()) } else { Ok(chunks) }
}

/// Decodes a chunk's first points, and tells whether it has more.
fn decode_chunk(
    bytes: &[u8],
    points: u64,
    header: &Header,
    vlr: &LazVlr,
    visit: &mut impl FnMut(&[u8]) -> Result<(), Cause>,
) -> Result<bool, Cause> {
    /// The most bytes that a coder leaves unread at the end of its stream.
    const FLUSHED: u64 = 4;
    if points == 0 {
        // An empty chunk in layers still lists them.
        return Ok(bytes.len() >= header.point_len && bytes.iter().any(|&byte| byte != 0));
    }
    let (coded, mut held) = (bytes.get(header.point_len..).ok_or_else(truncated)?, None);
    let mut decoder: Box<dyn RecordDecompressor<_>> = if header.format < FIRST_WIDE {
        check_stream(coded)?;
        let mut decoder = SequentialPointRecordDecompressor::new(Cursor::new(bytes));
        for &item in vlr.items() {
            match (item.item_type(), item.version()) {
                (LazItemType::GpsTime, 2) => decoder.add_field_decompressor(Times::new()),
                _ => decoder.set_fields_from(&vec![item]).map_err(undecodable)?,
            }
        }
        Box::new(decoder)
    } else {
        layers(coded, points, vlr).ok_or_else(truncated)?.into_iter().try_for_each(check_stream)?;
        held = coded.first_chunk().map(|&held| u64::from(u32::from_le_bytes(held)));
        let mut decoder = LayeredPointRecordDecompressor::new(Cursor::new(bytes));
        decoder.set_fields_from(vlr.items()).map_err(undecodable)?;
        Box::new(decoder)
    };
    let mut point = vec![0; header.point_len];
    for _ in 0..points {
        decoder.decompress_next(&mut point).map_err(undecodable)?;
        visit(&point)?;
    }
    Ok(held.map_or(decoder.get().position() + FLUSHED < bytes.len() as u64, |held| held > points))
}

/// After its first point, a layered chunk has its number of points, each layer's length, and the layers.
fn layers<'a>(bytes: &'a [u8], points: u64, vlr: &LazVlr) -> Option<Vec<&'a [u8]>> {
    let layers = vlr.items().iter().map(|item| match item.item_type() {
        LazItemType::Point14 => 9,
        LazItemType::RGBNIR14 => 2,
        LazItemType::Byte14(bytes) => bytes.into(),
        _ => 1,
    });
    let (numbers, mut rest) = bytes.split_at_checked(4 * (1 + layers.sum::<usize>()))?;
    let mut numbers = numbers.as_chunks().0.iter().map(|&number| u32::from_le_bytes(number));
    numbers.next().filter(|&held| u64::from(held) >= points)?;
    numbers.map(|len| rest.split_off(..len as usize)).collect()
}

/// An arithmetic code is a fraction below 1. The decoder indexes its tables by it, and panics at one that is not.
fn check_stream(stream: &[u8]) -> Result<(), Cause> {
    if stream.starts_with(&[0xff; 4]) { Err(undecodable("a code is out of range")) } else { Ok(()) }
}

fn truncated() -> Cause {
    damaged!("it is truncated or damaged: its compressed chunks are smaller than it says")
}

fn undecodable(error: impl std::fmt::Display) -> Cause {
    damaged!("its compressed points are truncated or damaged: {error}")
}
