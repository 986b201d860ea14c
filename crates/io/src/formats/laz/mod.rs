//! LAS points that LASzip has compressed, in chunks that are each coded afresh.
//!
//! The `laz` crate does the decoding. It trusts the sizes that a file states, so all are checked here first.

mod times;

use std::{
    io::Cursor,
    panic::{AssertUnwindSafe, catch_unwind},
};

use laz::{
    DecompressionSelection, LazItem, LazItemRecordBuilder, LazItemType, LazVlr,
    laszip::{ChunkTable, ChunkTableEntry},
    record::{LayeredPointRecordDecompressor, RecordDecompressor, SequentialPointRecordDecompressor},
};

use self::times::Times;
use super::las::Header;
use crate::{
    Cause,
    error::{damaged, reject},
    limits::check_columns,
    source::Source,
};

/// The first point format that is coded in layers, one for each field.
const FIRST_LAYERED: u8 = 6;

/// Shows each point to `visit`, as LAS would hold it but for the fields that no cloud keeps.
///
/// `description` is the body of the LASzip record.
pub fn for_each_point(
    source: &mut Source<'_>,
    header: &Header,
    description: &[u8],
    mut visit: impl FnMut(&[u8]) -> Result<(), Cause>,
) -> Result<(), Cause> {
    check_columns(header.extra_len)?;
    let vlr = LazVlr::from_buffer(description).map_err(undecodable)?;
    let usual = LazItemRecordBuilder::default_for_point_format_id(header.format, header.extra_len as u16);
    let layout = |item: &LazItem| (item.item_type(), item.size());
    if !usual.map_err(undecodable)?.iter().map(layout).eq(vlr.items().iter().map(layout)) {
        reject!("it is damaged: its LASzip record does not describe points of format {}", header.format);
    }
    if header.points == 0 {
        return Ok(());
    }
    let start = source.position();
    let data = source.bytes(source.remaining())?;

    // Should damage still trip one of the decoder's bounds checks, that is an error like any other.
    let decode = AssertUnwindSafe(|| {
        // The oldest compressor, number 1, has no chunks.
        let whole = ChunkTableEntry { point_count: header.points, byte_count: data.len() as u64 };
        let (chunks, mut rest) = match description[0] {
            1 => (vec![whole], &data[..]),
            _ => chunks(&data, start, header, &vlr)?,
        };
        let mut left = header.points;
        for chunk in chunks {
            let bytes = rest.split_off(..chunk.byte_count as usize).ok_or_else(truncated)?;
            let points = chunk.point_count.min(left);
            decode_chunk(bytes, points, header, &vlr, &mut visit)?;
            left -= points;
        }
        Ok(())
    });
    catch_unwind(decode).unwrap_or_else(|_| Err(undecodable("the decoder gave up")))
}

/// The chunks, and the bytes that they take up. `data` starts with the table's offset, at `start` in the file.
fn chunks<'a>(
    data: &'a [u8],
    start: u64,
    header: &Header,
    vlr: &LazVlr,
) -> Result<(Vec<ChunkTableEntry>, &'a [u8]), Cause> {
    let (first, data) = data.split_first_chunk().ok_or_else(truncated)?;
    // A writer that could not seek leaves -1 there, and ends the file with the offset.
    let offset = if *first == [0xff; 8] { data.last_chunk().ok_or_else(truncated)? } else { first };
    let len = u64::from_le_bytes(*offset).checked_sub(start + 8).and_then(|len| usize::try_from(len).ok());
    let (bytes, table) = len.and_then(|len| data.split_at_checked(len)).ok_or_else(truncated)?;
    let &[_, _, _, _, a, b, c, d] = table.first_chunk().ok_or_else(truncated)?;
    // Each chunk starts with one point as it is, but for an empty one that a writer may leave at the end.
    if u32::from_le_bytes([a, b, c, d]) as usize > bytes.len() / header.point_len + 1 {
        return Err(truncated());
    }

    check_stream(&table[8..])?;

    let is_variable = vlr.uses_variable_size_chunks();
    let mut chunks =
        ChunkTable::read(&mut Cursor::new(table), is_variable).map_err(undecodable)?.as_ref().to_vec();
    if !is_variable {
        chunks.iter_mut().for_each(|chunk| chunk.point_count = vlr.chunk_size().into());
    }
    let (promised, held) =
        (header.points, chunks.iter().map(|chunk| chunk.point_count).fold(0, u64::saturating_add));
    if held < promised {
        reject!("it is truncated: its header promises {promised} points, and its chunks hold at most {held}");
    }
    Ok((chunks, bytes))
}

fn decode_chunk(
    bytes: &[u8],
    points: u64,
    header: &Header,
    vlr: &LazVlr,
    visit: &mut impl FnMut(&[u8]) -> Result<(), Cause>,
) -> Result<(), Cause> {
    if points == 0 {
        return Ok(());
    }
    let coded = bytes.get(header.point_len..).ok_or_else(truncated)?;
    let mut decoder: Box<dyn RecordDecompressor<_>> = if header.format < FIRST_LAYERED {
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
        let mut decoder = LayeredPointRecordDecompressor::new(Cursor::new(bytes));
        decoder.set_fields_from(vlr.items()).map_err(undecodable)?;
        Box::new(decoder)
    };
    let wanted = DecompressionSelection::base().decompress_z().decompress_classification();
    decoder.set_selection(wanted.decompress_intensity().decompress_rgb().decompress_nir());
    let mut point = vec![0; header.point_len];
    (0..points).try_for_each(|_| {
        decoder.decompress_next(&mut point).map_err(undecodable)?;
        visit(&point)
    })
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
