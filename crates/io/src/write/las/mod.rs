//! LAS and LAZ. The added values become extra dimensions, at the end of each point's record.
//!
//! From a LAS file, every byte is copied but those that give sizes and places. Nothing is decoded and coded again,
//! so whatever the file holds survives, known or not.

mod conversion;

use std::io::{self, Read};

use laz::{LasZipCompressor, LazVlr, LazVlrBuilder};

use self::conversion::Conversion;
use super::{
    columns::{Column, Source, word},
    export::{Output, Row, Rows},
    refusal,
};
use crate::{
    Scalar, Value,
    formats::las::{
        Preamble,
        dimensions::{self, Dimension, ExtraBytes},
        header::{COMPRESSED_BIT, at, put},
        records::Record,
    },
    names::Distinct,
    stream::Original,
};

pub fn check_classes(format: u8, classes: &[Option<u8>]) -> io::Result<()> {
    let dimension = Dimension::classification(format);
    match classes
        .iter()
        .flatten()
        .find(|&&class| dimension.store(&mut [0; 20], Value::Unsigned(class.into())).is_none())
    {
        Some(class) => Err(refusal(format!(
            "point format {format} has classes up to 31, and not {class}; use a lower code, or convert the scan to \
             LAS 1.4"
        ))),
        None => Ok(()),
    }
}

pub fn write(file: &mut dyn Output, rows: &mut Rows<'_>, is_compressed: bool) -> io::Result<()> {
    let original = rows.header().las.as_deref();
    let (conversion, preamble, mut extras) = match original {
        Some(preamble) => (None, preamble.clone(), Vec::new()),
        None => Conversion::new(rows)
            .map(|(conversion, preamble, extras)| (Some(conversion), preamble, extras))?,
    };
    let format = preamble.header.format;
    let classes = rows.export.classification;
    check_classes(format, classes)?;

    extras.extend(rows.added(None));
    let mut taken = Distinct::default();
    let standard = dimensions::of_format(format).into_iter().map(|dimension| dimension.name);
    for name in ["x", "y", "z"].map(String::from).into_iter().chain(standard).chain(preamble.extra.names()) {
        taken.claim(&name);
    }
    // A name that is too long leaves room for a number.
    let fitted = |name: String| if name.len() > ExtraBytes::NAME_LEN { format!("{name:.27}") } else { name };
    rows.name(&mut extras, taken, |name| fitted(word(name)));

    let (head, vlr) = head(&preamble, &extras, is_compressed)?;
    file.write_all(&head)?;
    let classification = Dimension::classification(format);
    let mut record = Vec::new();
    let mut write_point = |row: &Row<'_>, write: &mut dyn FnMut(&[u8]) -> io::Result<()>| {
        record.clear();
        match (row.point.original, &conversion) {
            (Original::Las { record: own, .. }, _) => record.extend_from_slice(own),
            (_, Some(conversion)) if row.point.is_finite() => conversion.fill(row, &mut record),
            _ => return Ok(()),
        }
        let label = row.added.first().filter(|&&label| label >= 0.0);
        if let Some(&Some(class)) = label.and_then(|&label| classes.get(label as usize)) {
            classification.store(&mut record, Value::Unsigned(class.into()));
        }
        extras.iter().try_for_each(|column| column.append(row, &mut record))?;
        write(&record)
    };
    if let Some(vlr) = vlr {
        let mut compressor = LasZipCompressor::new(&mut *file, vlr).map_err(io::Error::other)?;
        compressor.reserve_offset_to_chunk_table()?;
        rows.for_each(true, |row| write_point(row, &mut |record| compressor.compress_one(record)))?;
        compressor.done()?;
    } else {
        rows.for_each(true, |row| write_point(row, &mut |record| file.write_all(record)))?;
    }
    copy_tail(file, rows, &preamble)
}

/// Whether a record would no longer be true of the new file.
fn is_outdated(record: &Record) -> bool {
    [Record::LASZIP, Record::EXTRA_BYTES].into_iter().chain(Record::COPC).any(|kind| record.is(kind))
}

/// All that comes before the points, and the description of their compression.
fn head(
    preamble: &Preamble,
    extras: &[Column],
    is_compressed: bool,
) -> io::Result<(Vec<u8>, Option<LazVlr>)> {
    let Preamble { header, records, extra } = preamble;
    let too_many =
        || refusal("its points have more fields than LAS can describe; write a .pcd or a .csv instead");
    let (mut extra, mut point_len) = (extra.clone(), header.point_len);
    for Column { name, scalar, source, .. } in extras {
        let is_label = matches!(source, Source::Added(_)) && *scalar == Scalar::I32;
        extra.add(name, *scalar, is_label.then_some(-1));
        point_len += scalar.len();
    }
    let extra_len = (point_len - header.point_len + header.extra_len) as u16;
    let point_len = u16::try_from(point_len).map_err(|_| too_many())?;

    let mut listed = Vec::from_iter(records.ordinary.iter().filter(|record| !is_outdated(record)).cloned());
    if !extra.0.is_empty() {
        listed.push(Record::new(Record::EXTRA_BYTES, "Extra bytes", extra.0.concat()).ok_or_else(too_many)?);
    }
    let builder = is_compressed.then(|| LazVlrBuilder::default().with_point_format(header.format, extra_len));
    let vlr = builder.transpose().map_err(io::Error::other)?.map(LazVlrBuilder::build);
    if let Some(vlr) = &vlr {
        let mut body = Vec::new();
        vlr.write_to(&mut body)?;
        listed.extend(Record::new(Record::LASZIP, "LASzip", body));
    }

    let mut bytes = header.bytes.clone();
    listed.iter().for_each(|record| bytes.extend(record.head.iter().chain(&record.body)));
    bytes.extend(&records.gap);
    let start = u32::try_from(bytes.len()).map_err(|_| too_many())?;
    put(&mut bytes, at::START, start.to_le_bytes());
    put(&mut bytes, at::RECORDS, (listed.len() as u32).to_le_bytes());
    put(&mut bytes, at::FORMAT, [header.format | if is_compressed { COMPRESSED_BIT } else { 0 }]);
    put(&mut bytes, at::POINT_LEN, point_len.to_le_bytes());
    Ok((bytes, vlr))
}

/// Copies the waveforms and the extended records, and tells the header where they now lie.
fn copy_tail(file: &mut dyn Output, rows: &Rows<'_>, preamble: &Preamble) -> io::Result<()> {
    let Preamble { header, records, .. } = preamble;
    let Some((old_start, contents)) = records.tail.zip(rows.export.file.contents()) else { return Ok(()) };
    let outdated = records.extended.iter().filter(|(record, _)| is_outdated(record));
    let holes = Vec::from_iter(outdated.map(|(_, place)| place.clone()));
    let (new_start, mut from) = (file.stream_position()?, old_start);
    for hole in holes.iter().chain([&(contents.len()..contents.len())]) {
        io::copy(&mut contents.cursor(from).take(hole.start - from), file)?;
        from = hole.end;
    }

    let moved = |place: u64| {
        let skipped: u64 =
            holes.iter().filter(|hole| hole.end <= place).map(|hole| hole.end - hole.start).sum();
        (new_start + (place - old_start) - skipped).to_le_bytes()
    };
    let mut patch = |at: usize, bytes: &[u8]| {
        file.seek(io::SeekFrom::Start(at as u64))?;
        file.write_all(bytes)
    };
    if (old_start..contents.len()).contains(&header.waveforms) {
        patch(at::WAVEFORMS, &moved(header.waveforms))?;
    }
    if !records.extended.is_empty() {
        let left = (records.extended.len() - holes.len()) as u32;
        patch(at::EXTENDED_START, &if left == 0 { [0; 8] } else { moved(header.extended_start) })?;
        patch(at::EXTENDED_RECORDS, &left.to_le_bytes())?;
    }
    Ok(())
}
