//! ASPRS's LAS 1.0 to 1.4, with point formats 0 to 10. A position is integers times a scale, plus an offset.

pub mod dimensions;
pub mod header;
pub mod records;

use self::{
    dimensions::{Dimension, ExtraBytes},
    header::Header,
    records::{Record, Records},
};
use super::laz;
use crate::{
    Cause, Scalar, Value,
    contents::Contents,
    error::damaged,
    limits::check_columns,
    names::Distinct,
    scalar::Order,
    stream::{Original, Stream},
};

pub const SIGNATURE: &[u8] = b"LASF";

/// All of a file but its points.
#[derive(Clone, Debug)]
pub struct Preamble {
    pub header: Header,
    pub records: Records,
    pub extra: ExtraBytes,
}

pub fn open<'a>(contents: &'a Contents<'_>) -> Result<Stream<'a>, Cause> {
    let header = Header::read(contents)?;
    check_columns(header.extra_len)?;
    let records = Records::read(contents, &header)?;
    let extra = ExtraBytes::new(records.bodies(Record::EXTRA_BYTES).flatten(), header.extra_len);
    let mut dimensions = dimensions::of_format(header.format);
    dimensions.extend(extra.dimensions(header.point_len - header.extra_len));

    let mut names = Distinct::default();
    ["x", "y", "z"].into_iter().for_each(|axis| drop(names.claim(axis)));
    let fields = dimensions.iter().map(|dimension| dimension.field(&mut names));
    let mut described = crate::Header::after_position(fields).with_points(header.points);
    described.crs = records.crs(&header);
    described.units = described.crs.as_ref().map_or([None; 3], |crs| crs.units);

    let end = records.tail.unwrap_or(contents.len());
    let compression = header.is_compressed.then(|| records.bodies(Record::LASZIP).next()).map(|body| {
        body.map(<[u8]>::to_vec).ok_or_else(|| {
            damaged!("it is damaged: its points are marked as compressed, but it has no LASzip record")
        })
    });
    let chunks = compression.map(|body| laz::Chunks::read(contents, end, &header, &body?)).transpose()?;
    let mut source = contents.source(header.start, end)?;
    if chunks.is_none() {
        source.require(header.points, header.point_len)?;
    }
    described.las = Some(Box::new(Preamble { header: header.clone(), records, extra }));

    let withheld = Dimension::withheld(header.format);
    Ok(Stream::new(described, move |sink| {
        let push = |record: &[u8]| {
            let is_withheld = withheld.value(record) != Value::Unsigned(0);
            sink.push_original(Original::Las { record, is_withheld }, |column| match column.checked_sub(3) {
                None => {
                    let steps = Scalar::I32.decode(&record[4 * column..], Order::Little);
                    Value::Float(steps * header.scale[column] + header.offset[column])
                }
                Some(field) => dimensions[field].value(record),
            })
        };
        if let Some(chunks) = chunks {
            return chunks.for_each_point(contents, &header, push);
        }
        source.for_each_record(header.points, header.point_len, push)?;
        // Less than a point is no loss.
        if source.remaining() < header.point_len as u64 {
            Ok(())
        } else {
            source.expect_padding(header.points)
        }
    }))
}
