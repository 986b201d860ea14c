//! Points of another format as those of LAS 1.4.

use std::{array, io};

use crate::{
    formats::las::{
        Preamble, SIGNATURE,
        dimensions::{self, Dimension, ExtraBytes},
        header::{Header, WKT_BIT, at, put},
        records::{Record, Records},
    },
    summary::widen,
    write::{
        columns::{Column, Source},
        export::{Row, Rows},
        refusal,
    },
};

/// The point formats with no colour, with one, and with near infrared too.
const FORMATS: [u8; 3] = [6, 7, 8];
/// The byte that has a point's return number and its number of returns, and its value for the first of one.
const RETURNS: (usize, u8) = (14, 0x11);

pub struct Conversion {
    header: Header,
    /// The columns that have a standard dimension's name, and whose values all fit it.
    standard: Vec<(usize, Dimension)>,
}

impl Conversion {
    /// Goes through the points once to lay them out. The columns that are returned need extra dimensions.
    pub fn new(rows: &mut Rows<'_>) -> io::Result<(Self, Preamble, Vec<Column>)> {
        let mut columns = rows.fields(false);
        let dimensions = dimensions::of_format(FORMATS[2]);
        let namesake = |dimension: &Dimension| {
            let column = columns.iter().find(|column| column.name.eq_ignore_ascii_case(&dimension.name))?;
            if let Source::File(at) = column.source { Some((at, dimension.clone())) } else { None }
        };
        let mut standard = Vec::from_iter(dimensions.iter().filter_map(namesake));
        let (mut bounds, mut points, mut returns, mut record) = (None, 0u64, [0u64; 16], [0; 64]);
        rows.export.file.for_each(|point| {
            if point.is_finite() {
                (bounds, points) = (Some(widen(bounds, point.position)), points + 1);
                record[RETURNS.0] = RETURNS.1;
                standard.retain(|(at, dimension)| dimension.store(&mut record, point.column(*at)).is_some());
                returns[usize::from(record[RETURNS.0] & 0xf)] += 1;
            }
            io::Result::Ok(())
        })?;
        let has = |name: &str| standard.iter().any(|(_, dimension)| dimension.name == name);
        if !has("return_number") {
            returns = array::from_fn(|number| if number == 1 { points } else { 0 });
        }
        let format =
            FORMATS[if has("nir") { 2 } else { ["red", "green", "blue"].into_iter().any(has).into() }];
        columns.retain(|column| {
            !standard.iter().any(|&(own, _)| matches!(column.source, Source::File(at) if at == own))
        });
        let lost = rows.len(true).saturating_sub(points);
        rows.notes
            .extend((lost > 0).then(|| format!("it lacks {lost} points that are not finite, as LAS must")));

        let header = header(format, bounds.unwrap_or_default(), points, &returns[1..])?;
        let wkt = rows.header().crs.as_ref().and_then(|crs| crs.wkt.as_ref());
        let record = wkt.and_then(|wkt| Record::new(Record::WKT, "WKT", format!("{wkt}\0").into()));
        let records = Records { ordinary: record.into_iter().collect(), ..Records::default() };
        let preamble = Preamble { header: header.clone(), records, extra: ExtraBytes::default() };
        Ok((Self { header, standard }, preamble, columns.into_iter().map(Column::without_f16).collect()))
    }

    /// Makes the record of a finite point, up to its extra bytes.
    pub fn fill(&self, row: &Row<'_>, record: &mut Vec<u8>) {
        let Header { scale, offset, point_len, .. } = self.header;
        record.resize(point_len, 0);
        for axis in 0..3 {
            let steps = ((row.point.position[axis] - offset[axis]) / scale[axis]).round() as i32;
            put(record, 4 * axis, steps.to_le_bytes());
        }
        record[RETURNS.0] = RETURNS.1;
        for (at, dimension) in &self.standard {
            dimension.store(record, row.point.column(*at));
        }
    }
}

fn header(format: u8, [low, high]: [[f64; 3]; 2], points: u64, returns: &[u64]) -> io::Result<Header> {
    let offset: [f64; 3] = array::from_fn(|axis| low[axis].midpoint(high[axis]).round());
    // The finest power of ten at which the integers reach every point.
    let scale = |axis: usize| {
        let reach = (high[axis] - offset[axis]).max(offset[axis] - low[axis]);
        let scales = [1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2];
        scales.into_iter().find(|scale| reach / scale < i32::MAX.into()).ok_or_else(|| {
            refusal(format!(
                "its points span {low:?} to {high:?}, too far for LAS; write a .pcd or a .csv instead"
            ))
        })
    };
    let scale = [scale(0)?, scale(1)?, scale(2)?];
    let stored =
        |axis: usize, value: f64| ((value - offset[axis]) / scale[axis]).round() * scale[axis] + offset[axis];
    let bounds = [0, 1, 2].map(|axis| [high[axis], low[axis]].map(|value| stored(axis, value)));

    let mut bytes = vec![0; at::END];
    put(&mut bytes, 0, SIGNATURE);
    put(&mut bytes, at::ENCODING, [WKT_BIT]);
    put(&mut bytes, at::VERSION, [1, 4]);
    put(&mut bytes, at::SOFTWARE, "sparsefold");
    put(&mut bytes, at::LEN, (at::END as u16).to_le_bytes());
    put(&mut bytes, at::START, (at::END as u32).to_le_bytes());
    put(&mut bytes, at::FORMAT, [format, dimensions::point_len(format).unwrap_or(0) as u8]);
    for (at, values) in [(at::SCALE, &scale[..]), (at::OFFSET, &offset), (at::BOUNDS, bounds.as_flattened())]
    {
        put(&mut bytes, at, Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())));
    }
    put(&mut bytes, at::POINTS, points.to_le_bytes());
    put(&mut bytes, at::RETURNS, Vec::from_iter(returns.iter().flat_map(|count| count.to_le_bytes())));
    Header::parse(bytes).map_err(io::Error::other)
}
