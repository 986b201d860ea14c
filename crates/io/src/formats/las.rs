//! ASPRS's LAS 1.0 to 1.4, with point formats 0 to 10. A position is integers times a scale, plus an offset.

use std::array;

use super::laz;
use crate::{
    Cause, PointCloud, Scalar,
    builder::Builder,
    error::{damaged, reject},
    limits::check_points,
    scalar::Order,
    source::Source,
};

pub const SIGNATURE: &[u8] = b"LASF";

/// For each point format: its length with no extra bytes, and where its colour and its near infrared lie.
const FORMATS: [(usize, Option<usize>, Option<usize>); 11] = [
    (20, None, None),
    (28, None, None),
    (26, Some(20), None),
    (34, Some(28), None),
    (57, None, None),
    (63, Some(28), None),
    (30, None, None),
    (36, Some(30), None),
    (38, Some(30), Some(36)),
    (59, None, None),
    (67, Some(30), Some(36)),
];

pub struct Header {
    /// Where the first point starts.
    start: u64,
    /// The number of variable-length records, which lie between the header and the points.
    records: u32,
    pub format: u8,
    is_compressed: bool,
    pub point_len: usize,
    /// The bytes of each point that follow those of its format.
    pub extra_len: usize,
    pub points: u64,
    scale: [f64; 3],
    offset: [f64; 3],
}

impl Header {
    fn read(source: &mut Source<'_>) -> Result<Self, Cause> {
        const SHORTEST: u64 = 227;
        if !source.head().starts_with(SIGNATURE) {
            reject!("it does not start with `LASF`, as a LAS or LAZ file does");
        }
        let mut bytes = source.bytes(SHORTEST)?;
        let len = u64::from(u16::from_le_bytes([bytes[94], bytes[95]]));
        bytes.extend(source.bytes(len.saturating_sub(SHORTEST))?);
        let at = |offset: usize, scalar: Scalar| scalar.decode(&bytes[offset..], Order::Little);

        let (major, minor, format) = (bytes[24], bytes[25], bytes[104] & 0x3f);
        if major != 1 {
            reject!("it has version {major}.{minor} of LAS; use version 1.0 to 1.4");
        }
        let Some(&(format_len, ..)) = FORMATS.get(usize::from(format)) else {
            reject!("it has point format {format}; LAS has formats 0 to 10");
        };
        let point_len = at(105, Scalar::U16) as usize;
        let Some(extra_len) = point_len.checked_sub(format_len) else {
            reject!(
                "it is damaged: its points have {point_len} bytes, and format {format} needs {format_len}"
            );
        };
        // Version 1.4 has a wider count. Where a writer has filled in the older one, that is the one to trust.
        let wide_count = bytes.get(247..).and_then(<[u8]>::first_chunk).filter(|_| minor >= 4);
        let points = match at(107, Scalar::U32) as u64 {
            0 => wide_count.map_or(0, |&count| u64::from_le_bytes(count)),
            count => count,
        };
        let [scale, offset] =
            [131, 155].map(|start| array::from_fn(|axis| at(start + 8 * axis, Scalar::F64)));
        if !(scale.iter().all(|scale| scale.is_normal()) && offset.iter().all(|offset| offset.is_finite())) {
            reject!("it is damaged: its header has the scale {scale:?} and the offset {offset:?}");
        }
        let (start, records) = (at(96, Scalar::U32) as u64, at(100, Scalar::U32) as u32);
        let is_compressed = bytes[104] != format;
        Ok(Self { start, records, format, is_compressed, point_len, extra_len, points, scale, offset })
    }

    /// The variable-length record that describes the compression.
    fn compression(&self, source: &mut Source<'_>) -> Result<Vec<u8>, Cause> {
        const ID: &[u8] = b"laszip encoded\0\0\xbc\x56";
        for _ in 0..self.records {
            if source.position() >= self.start {
                break;
            }
            let header: [u8; 54] = source.array()?;
            let body = source.bytes(u16::from_le_bytes([header[20], header[21]]).into())?;
            if header[2..16] == ID[..14] && header[18..20] == ID[16..] {
                return Ok(body);
            }
        }
        reject!("it is damaged: its points are marked as compressed, but it has no LASzip record")
    }

    /// Each field's name, and the offset and mask of its bits. Every point has two bytes at any of the offsets.
    fn fields(&self) -> Vec<(&'static str, usize, u16)> {
        let [number, returns, class] = if self.format < 6 {
            [(14, 0x07), (14, 0x38), (15, 0x1f)]
        } else {
            [(14, 0x0f), (14, 0xf0), (16, 0xff)]
        };
        let mut fields = vec![
            ("intensity", 12, u16::MAX),
            ("return_number", number.0, number.1),
            ("number_of_returns", returns.0, returns.1),
            ("classification", class.0, class.1),
        ];
        let (_, color, infrared) = FORMATS[usize::from(self.format)];
        if let Some(at) = color {
            fields.extend([("red", at, u16::MAX), ("green", at + 2, u16::MAX), ("blue", at + 4, u16::MAX)]);
        }
        fields.extend(infrared.map(|at| ("nir", at, u16::MAX)));
        fields
    }
}

pub fn read(mut source: Source<'_>) -> Result<PointCloud, Cause> {
    let header = Header::read(&mut source)?;
    let compression = header.is_compressed.then(|| header.compression(&mut source)).transpose()?;
    let gap = header.start.checked_sub(source.position());
    source.skip(gap.ok_or_else(|| damaged!("it is damaged: its points start within its header"))?)?;

    let fields = header.fields();
    let names = ["x", "y", "z"].into_iter().chain(fields.iter().map(|field| field.0));
    let mut builder = Builder::new(&names.map(String::from).collect::<Vec<_>>())?;
    if compression.is_none() {
        source.require(header.points, header.point_len)?;
        builder.reserve(header.points)?;
    }
    check_points(header.points)?;
    let push = |point: &[u8]| {
        builder.push(|column| match column.checked_sub(3) {
            None => {
                Scalar::I32.decode(&point[4 * column..], Order::Little) * header.scale[column]
                    + header.offset[column]
            }
            Some(field) => {
                let (_, at, mask) = fields[field];
                ((u16::from_le_bytes([point[at], point[at + 1]]) & mask) >> mask.trailing_zeros()).into()
            }
        })
    };
    match compression {
        Some(compression) => laz::for_each_point(&mut source, &header, &compression, push)?,
        None => source.for_each_record(header.points, header.point_len, push)?,
    }
    Ok(builder.finish())
}
