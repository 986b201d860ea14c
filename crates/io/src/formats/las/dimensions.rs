//! Where each value lies in a point's record. The names are laspy's.

use super::header::{put, text};
use crate::{
    Field,
    Scalar::{self, *},
    Value,
    header::Kind,
    names::Distinct,
    scalar::Order,
};

/// The first format with the wider flags and classes of LAS 1.4.
pub const FIRST_WIDE: u8 = 6;

/// For each point format: its length with no extra bytes, and where its time, its colour, its near infrared and
/// its wave packet lie. 0 means that it has none.
const FORMATS: [[usize; 5]; 11] = [
    [20, 0, 0, 0, 0],
    [28, 20, 0, 0, 0],
    [26, 0, 20, 0, 0],
    [34, 20, 28, 0, 0],
    [57, 20, 0, 0, 28],
    [63, 20, 28, 0, 34],
    [30, 22, 0, 0, 0],
    [36, 22, 30, 0, 0],
    [38, 22, 30, 36, 0],
    [59, 22, 0, 0, 30],
    [67, 22, 30, 36, 38],
];

pub fn point_len(format: u8) -> Option<usize> {
    FORMATS.get(usize::from(format)).map(|&[len, ..]| len)
}

#[derive(Clone, Debug)]
pub struct Dimension {
    pub name: String,
    offset: usize,
    scalar: Scalar,
    coding: Coding,
    is_detail: bool,
}

#[derive(Clone, Copy, Debug)]
enum Coding {
    Plain,
    /// These bits of one byte.
    Masked(u8),
    Scaled {
        scale: f64,
        offset: f64,
    },
}

impl Dimension {
    fn plain(name: &str, offset: usize, scalar: Scalar) -> Self {
        Self { name: name.into(), offset, scalar, coding: Coding::Plain, is_detail: true }
    }

    fn masked(name: &str, offset: usize, mask: u8) -> Self {
        Self { coding: Coding::Masked(mask), ..Self::plain(name, offset, U8) }
    }

    pub fn classification(format: u8) -> Self {
        let (offset, mask) = if format < FIRST_WIDE { (15, 0x1f) } else { (16, 0xff) };
        Self::masked("classification", offset, mask)
    }

    pub fn withheld(format: u8) -> Self {
        Self::masked("withheld", 15, if format < FIRST_WIDE { 0x80 } else { 0x04 })
    }

    pub fn field(&self, names: &mut Distinct) -> Field {
        let scalar = if let Coding::Scaled { .. } = self.coding { F64 } else { self.scalar };
        Field::new(names.claim(&self.name), scalar).of_kind(if self.is_detail {
            Kind::Detail
        } else {
            Kind::Number
        })
    }

    #[inline]
    pub fn value(&self, record: &[u8]) -> Value {
        let bytes = &record[self.offset..];
        match self.coding {
            Coding::Plain => self.scalar.value(bytes, Order::Little),
            Coding::Masked(mask) => Value::Unsigned(((bytes[0] & mask) >> mask.trailing_zeros()).into()),
            Coding::Scaled { scale, offset } => {
                Value::Float(self.scalar.decode(bytes, Order::Little) * scale + offset)
            }
        }
    }

    /// Stores a value, if it fits exactly.
    pub fn store(&self, record: &mut [u8], value: Value) -> Option<()> {
        let bytes = self.scalar.encode(value)?;
        match self.coding {
            Coding::Plain => put(record, self.offset, &bytes[..self.scalar.len()]),
            Coding::Masked(mask) if bytes[0] <= mask >> mask.trailing_zeros() => {
                record[self.offset] = record[self.offset] & !mask | bytes[0] << mask.trailing_zeros();
            }
            _ => return None,
        }
        Some(())
    }
}

/// A format's dimensions beside x, y and z, with those first that a cloud also holds in `f32`.
pub fn of_format(format: u8) -> Vec<Dimension> {
    let (plain, masked) = (Dimension::plain, Dimension::masked);
    let [_, time, color, infrared, wave] = FORMATS[usize::from(format)];
    let run = |start: usize, parts: &[(&str, Scalar)]| {
        let mut end = start;
        let next = |&(name, scalar): &(&str, Scalar)| {
            end += scalar.len();
            plain(name, end - scalar.len(), scalar)
        };
        Vec::from_iter(parts.iter().filter(|_| start > 0).map(next))
    };
    let [number, returns] = if format < FIRST_WIDE { [0x07, 0x38] } else { [0x0f, 0xf0] };
    let mut dimensions = vec![
        plain("intensity", 12, U16),
        masked("return_number", 14, number),
        masked("number_of_returns", 14, returns),
        Dimension::classification(format),
    ];
    dimensions.extend(run(color, &[("red", U16), ("green", U16), ("blue", U16)]));
    dimensions.extend(run(infrared, &[("nir", U16)]));
    dimensions.iter_mut().for_each(|dimension| dimension.is_detail = false);

    dimensions.extend(run(time, &[("gps_time", F64)]));
    let (flags, [synthetic, key_point]) = if format < FIRST_WIDE { (14, [0x20, 0x40]) } else { (15, [1, 2]) };
    dimensions.extend([
        masked("synthetic", 15, synthetic),
        masked("key_point", 15, key_point),
        Dimension::withheld(format),
        masked("scan_direction_flag", flags, 0x40),
        masked("edge_of_flight_line", flags, 0x80),
    ]);
    if format < FIRST_WIDE {
        dimensions.extend(run(16, &[("scan_angle_rank", I8), ("user_data", U8), ("point_source_id", U16)]));
    } else {
        dimensions.extend([masked("overlap", 15, 0x08), masked("scanner_channel", 15, 0x30)]);
        dimensions.extend(run(17, &[("user_data", U8), ("scan_angle", I16), ("point_source_id", U16)]));
    }
    let packet = [("wavepacket_index", U8), ("wavepacket_offset", U64), ("wavepacket_size", U32)];
    let path = ["return_point_wave_location", "x_t", "y_t", "z_t"].map(|name| (name, F32));
    dimensions.extend(run(wave, &[&packet[..], &path].concat()));
    dimensions
}

/// The descriptors of the bytes that follow those of a point's format. They account for every such byte.
#[derive(Clone, Debug, Default)]
pub struct ExtraBytes(pub Vec<[u8; 192]>);

/// The types from 1 to 10. Those up to 30, which are deprecated, are pairs and triples of them.
const TYPES: [Scalar; 10] = [U8, I8, U16, I16, U32, I32, U64, I64, F32, F64];

/// Where a descriptor's values lie.
const TYPE: usize = 2;
const OPTIONS: usize = 3;
const NAME: usize = 4;
const NO_DATA: usize = 40;
const SCALE: usize = 112;
const OFFSET: usize = 136;

impl ExtraBytes {
    pub const NAME_LEN: usize = 32;

    /// Those of a record's descriptors that fit into `len` bytes, and more for any bytes that are left.
    pub fn new<'a>(record: impl Iterator<Item = &'a u8>, mut len: usize) -> Self {
        let mut extra = Self::default();
        for descriptor in Vec::from_iter(record.copied()).as_chunks().0 {
            let Some(left) =
                shape(descriptor).and_then(|(scalar, count)| len.checked_sub(scalar.len() * count))
            else {
                break;
            };
            extra.0.push(*descriptor);
            len = left;
        }
        for (number, start) in (0..len).step_by(u8::MAX.into()).enumerate() {
            // laspy has this name for them too, so a program finds them under it once they are described.
            let name = if number == 0 { "ExtraBytes".into() } else { format!("ExtraBytes{number}") };
            extra.push(&name, 0, (len - start).min(u8::MAX.into()) as u8);
        }
        extra
    }

    /// Describes one more value, whose type must not be `f16`.
    pub fn add(&mut self, name: &str, scalar: Scalar, no_data: Option<i64>) {
        let code = TYPES.iter().take_while(|&&own| own != scalar).count() + 1;
        let descriptor = self.push(name, code as u8, no_data.is_some().into());
        put(descriptor, NO_DATA, no_data.unwrap_or(0).to_le_bytes());
    }

    fn push(&mut self, name: &str, code: u8, options: u8) -> &mut [u8] {
        let mut descriptor = [0; 192];
        put(&mut descriptor, TYPE, [code, options]);
        put(&mut descriptor, NAME, &name.as_bytes()[..name.len().min(Self::NAME_LEN)]);
        let last = self.0.len();
        self.0.push(descriptor);
        &mut self.0[last]
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .map(|descriptor| String::from_utf8_lossy(text(&descriptor[NAME..][..Self::NAME_LEN])).into())
    }

    /// The values of a point whose extra bytes lie at `start`.
    pub fn dimensions(&self, mut start: usize) -> Vec<Dimension> {
        let mut dimensions = Vec::new();
        for (descriptor, name) in self.0.iter().zip(self.names()) {
            let (scalar, count) = shape(descriptor).unwrap_or((U8, 0));
            let name = if crate::names::tidy(&name).is_empty() { "extra_bytes" } else { &name };
            for (item, name) in crate::names::numbered(name, count).enumerate() {
                let given = |bit: u8, at: usize| {
                    let is_given = descriptor[TYPE] != 0 && descriptor[OPTIONS] & 1 << bit != 0;
                    is_given.then(|| F64.decode(&descriptor[at + 8 * item..], Order::Little))
                };
                let coding = match (given(3, SCALE), given(4, OFFSET)) {
                    (None, None) => Coding::Plain,
                    (scale, offset) => {
                        Coding::Scaled { scale: scale.unwrap_or(1.0), offset: offset.unwrap_or(0.0) }
                    }
                };
                dimensions.push(Dimension { coding, ..Dimension::plain(&name, start, scalar) });
                start += scalar.len();
            }
        }
        dimensions
    }
}

/// The type and the number of a descriptor's values. Type 0 has its number of bytes in place of options.
fn shape(descriptor: &[u8; 192]) -> Option<(Scalar, usize)> {
    match usize::from(descriptor[TYPE]) {
        0 => Some((U8, descriptor[OPTIONS].into())),
        code @ ..=30 => Some((TYPES[(code - 1) % 10], (code - 1) / 10 + 1)),
        _ => None,
    }
}
