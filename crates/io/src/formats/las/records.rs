//! Variable-length records, which lie before the points, and extended ones, which follow them.

use std::ops::Range;

use super::header::{Header, WKT_BIT, at, put, text};
use crate::{
    Cause, Crs,
    contents::Contents,
    crs::geotiff,
    error::{damaged, reject},
    limits::MAX_HEADER,
};

/// Who defines a kind of record, and their number for it.
pub type Kind = (&'static str, u16);

const PROJECTION: &str = "LASF_Projection";

#[derive(Clone, Debug)]
pub struct Record {
    /// Two reserved bytes, the owner, the number, the body's length and a description.
    pub head: Vec<u8>,
    /// That of a large extended record is not read.
    pub body: Vec<u8>,
}

impl Record {
    pub const EXTRA_BYTES: Kind = ("LASF_Spec", 4);
    pub const LASZIP: Kind = ("laszip encoded", 22204);
    pub const WKT: Kind = (PROJECTION, 2112);
    /// The index of a cloud-optimised file, which holds the places of its chunks.
    pub const COPC: [Kind; 2] = [("copc", 1), ("copc", 1000)];

    const HEAD_LEN: usize = 54;
    const EXTENDED_HEAD_LEN: u64 = 60;

    /// None if the body is too long.
    pub fn new((owner, number): Kind, description: &str, body: Vec<u8>) -> Option<Self> {
        let mut head = vec![0; Self::HEAD_LEN];
        put(&mut head, 2, owner);
        put(&mut head, 18, [number, body.len().try_into().ok()?].map(u16::to_le_bytes).as_flattened());
        put(&mut head, 22, description);
        Some(Self { head, body })
    }

    pub fn is(&self, (owner, number): Kind) -> bool {
        text(&self.head[2..18]) == owner.as_bytes() && self.head[18..20] == number.to_le_bytes()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Records {
    pub ordinary: Vec<Record>,
    /// Whatever lies between those and the points.
    pub gap: Vec<u8>,
    /// Where the waveforms or the extended records start, if there are any.
    pub tail: Option<u64>,
    /// Each extended record, and its place in the file.
    pub extended: Vec<(Record, Range<u64>)>,
}

impl Records {
    pub fn read(contents: &Contents<'_>, header: &Header) -> Result<Self, Cause> {
        let (start, mut records) = (header.bytes.len() as u64, Self::default());
        let Some(bytes) = contents.bytes(start, header.start - start)? else {
            reject!("it is truncated: its points start at byte {}, of {}", header.start, contents.len());
        };
        // Some writers count records that they do not write.
        let mut rest = &bytes[..];
        while let Some((head, after)) = rest.split_at_checked(Record::HEAD_LEN)
            && let Some((body, after)) =
                after.split_at_checked(u16::from_le_bytes([head[20], head[21]]).into())
            && records.ordinary.len() < header.records as usize
        {
            records.ordinary.push(Record { head: head.into(), body: body.into() });
            rest = after;
        }
        records.gap = rest.into();

        let has_extended = header.extended_records > 0 && header.extended_start >= header.start;
        let waveforms = Some(header.waveforms).filter(|start| (header.start..contents.len()).contains(start));
        records.tail = has_extended.then_some(header.extended_start).into_iter().chain(waveforms).min();
        let truncated = || damaged!("it is truncated within the extended records that follow its points");
        let mut start = header.extended_start;
        for _ in 0..if has_extended { header.extended_records } else { 0 } {
            let head = contents.bytes(start, Record::EXTENDED_HEAD_LEN)?.ok_or_else(truncated)?;
            let len = u64::from_le_bytes(std::array::from_fn(|byte| head[20 + byte]));
            let body_start = start + Record::EXTENDED_HEAD_LEN;
            let end =
                body_start.checked_add(len).filter(|&end| end <= contents.len()).ok_or_else(truncated)?;
            let body = contents.bytes(body_start, if len > MAX_HEADER as u64 { 0 } else { len })?;
            records.extended.push((Record { head, body: body.unwrap_or_default() }, start..end));
            start = end;
        }
        Ok(records)
    }

    pub fn bodies(&self, kind: Kind) -> impl Iterator<Item = &[u8]> {
        let all = self.ordinary.iter().chain(self.extended.iter().map(|(record, _)| record));
        all.filter(move |record| record.is(kind)).map(|record| &record.body[..])
    }

    /// A file may state its system in both ways. The header then says which holds.
    pub fn crs(&self, header: &Header) -> Option<Crs> {
        let body = |kind| self.bodies(kind).next().unwrap_or_default();
        let wkt = [Record::WKT, ("liblas", Record::WKT.1)]
            .into_iter()
            .find_map(|kind| Crs::parse(&String::from_utf8_lossy(text(body(kind)))));
        let [directory, doubles, texts] =
            [geotiff::DIRECTORY, geotiff::DOUBLES, geotiff::TEXTS].map(|tag| body((PROJECTION, tag)));
        let keys = geotiff::parse(directory, doubles, texts);
        let both = if header.bytes[at::ENCODING] & WKT_BIT == 0 { [keys, wkt] } else { [wkt, keys] };
        both.into_iter().flatten().min_by_key(|crs| crs.units[0].is_none())
    }
}
