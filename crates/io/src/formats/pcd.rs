//! The Point Cloud Library's PCD, from version 0.5, whose header may give only names and a count, to 0.7.

use std::{collections::HashMap, str::FromStr};

use super::{
    lzf,
    words::{Words, expect_end},
};
use crate::{
    Cause, PointCloud, Scalar,
    builder::Builder,
    error::{damaged, quoted, reject},
    limits::{check_columns, check_points},
    names,
    record::Record,
    scalar::Order,
    source::Source,
};

/// The name of a field that only aligns the next.
const PADDING: &str = "_";

struct Field {
    name: String,
    scalar: Scalar,
    count: usize,
}

impl Field {
    fn len(&self) -> usize {
        self.scalar.len() * self.count
    }

    /// Whether its bits are 0xAARRGGBB, whatever its type says.
    fn is_color(&self) -> bool {
        self.scalar.len() == 4 && ["rgb", "rgba"].contains(&&*self.name)
    }

    fn decode(&self, bytes: &[u8]) -> f64 {
        match self.is_color() {
            true => without_alpha(Scalar::U32.decode(bytes, Order::Little) as u32),
            false => self.scalar.decode(bytes, Order::Little),
        }
    }

    /// A colour's bits may be written as an integer, or as the float that has them.
    fn convert(&self, value: f64) -> f64 {
        match self.is_color() {
            true if f64::from(value as u32) == value => without_alpha(value as u32),
            true if self.scalar.is_float() => without_alpha((value as f32).to_bits()),
            true => without_alpha(value as i32 as u32),
            false => self.scalar.round(value),
        }
    }
}

/// What is left fits a field's `f32` exactly.
fn without_alpha(color: u32) -> f64 {
    (color & 0xff_ffff).into()
}

/// The words after each keyword.
struct Header(HashMap<String, Vec<String>>);

impl Header {
    fn read(source: &mut Source<'_>) -> Result<Self, Cause> {
        const KEYWORDS: &str = "version fields columns size type count width height viewpoint points data";
        let mut entries = HashMap::new();
        while !entries.contains_key("data") {
            let line = source.header_line()?;
            let mut words = line.text.split_ascii_whitespace().map(str::to_lowercase);
            let Some(keyword) = words.next().filter(|word| !word.starts_with('#')) else { continue };
            if !KEYWORDS.split(' ').any(|known| known == keyword) {
                return Err(line.fault("is nothing that a PCD header holds"));
            }
            entries.insert(keyword, words.take_while(|word| !word.starts_with('#')).collect());
        }
        Ok(Self(entries))
    }

    /// The values of an entry, which must be `len` if it is there.
    fn values<T: FromStr>(&self, keyword: &str, len: usize) -> Result<Option<Vec<T>>, Cause> {
        let Some(words) = self.0.get(keyword) else { return Ok(None) };
        match words.iter().map(|word| word.parse().ok()).collect::<Option<Vec<_>>>() {
            Some(values) if values.len() == len => Ok(Some(values)),
            _ => {
                let (keyword, words) = (keyword.to_uppercase(), quoted(&words.join(" ")));
                reject!("its header has {keyword} {words}, where it needs {len} valid values")
            }
        }
    }

    fn fields(&self) -> Result<Vec<Field>, Cause> {
        let Some(names) = self.0.get("fields").or(self.0.get("columns")) else {
            reject!("its header has no FIELDS line");
        };
        let len = names.len();
        let sizes = self.values("size", len)?.unwrap_or(vec![4; len]);
        let letters = self.values("type", len)?.unwrap_or(vec!['f'; len]);
        let counts = self.values("count", len)?.unwrap_or(vec![1; len]);
        check_columns(counts.iter().copied().fold(0, usize::saturating_add).max(len))?;
        let field = |(number, name): (usize, &String)| {
            let (letter, size) = (letters[number], sizes[number]);
            let scalar = Scalar::new(letter, size).ok_or_else(|| {
                damaged!("its field {} has TYPE {letter:?} and SIZE {size}, which is no number", quoted(name))
            })?;
            Ok(Field { name: name.clone(), scalar, count: counts[number] })
        };
        names.iter().enumerate().map(field).collect()
    }

    fn points(&self) -> Result<u64, Cause> {
        let value = |keyword| Ok::<_, Cause>(self.values::<u64>(keyword, 1)?.map(|values| values[0]));
        let height = value("height")?.unwrap_or(1);
        match (value("points")?, value("width")?.map(|width| width.saturating_mul(height))) {
            (Some(points), Some(area)) if area != points && area != 0 => {
                reject!("its header has POINTS {points}, but WIDTH times HEIGHT is {area}; correct one")
            }
            (Some(points), _) | (None, Some(points)) => Ok(points),
            (None, None) => reject!("its header has neither POINTS nor WIDTH"),
        }
    }
}

pub fn read(mut source: Source<'_>) -> Result<PointCloud, Cause> {
    let header = Header::read(&mut source)?;
    let (fields, points) = (header.fields()?, header.points()?);
    let mut record = Record::default();
    for Field { name, scalar, count } in &fields {
        let names =
            names::numbered(name, *count).map(|own| if name == PADDING { String::new() } else { own });
        record.extend(names, *scalar, Order::Little)?;
    }
    let owners: Vec<_> = fields.iter().flat_map(|field| std::iter::repeat_n(field, field.count)).collect();
    let mut builder = Builder::new(&record.names)?;

    match &*header.0["data"].join(" ") {
        "ascii" => {
            // Each value takes a digit and a separator, but for the very last.
            source.require(points, 2 * owners.len() - 1)?;
            builder.reserve(points)?;
            let mut values = vec![0.0; owners.len()];
            for row in 0..points {
                let mut words = Words::of_row(&mut source, row, points)?;
                for (field, value) in owners.iter().zip(&mut values) {
                    *value = field.convert(words.number()?);
                }
                words.finish()?;
                builder.push(|column| values[column])?;
            }
            expect_end(&mut source, points)?;
        }
        "binary" => {
            source.require(points, record.len)?;
            builder.reserve(points)?;
            source.for_each_record(points, record.len, |bytes| {
                builder.push(|column| owners[column].decode(&bytes[record.columns[column].offset..]))
            })?;
        }
        "binary_compressed" if points == 0 => {}
        "binary_compressed" => read_compressed(&mut source, &fields, points, &mut builder)?,
        other => {
            reject!("its header has DATA {}; it must be ascii, binary or binary_compressed", quoted(other))
        }
    }
    Ok(builder.finish())
}

/// Compressed data holds one field of every point, and then the next field.
fn read_compressed(
    source: &mut Source<'_>,
    fields: &[Field],
    points: u64,
    builder: &mut Builder,
) -> Result<(), Cause> {
    check_points(points)?;
    let [packed_len, len] =
        [source.array()?, source.array()?].map(|bytes| u64::from(u32::from_le_bytes(bytes)));
    // PCL leaves the padding out, and other writers keep it.
    let stored =
        |field: &Field, has_padding: bool| if has_padding || field.name != PADDING { field.len() } else { 0 };
    let fits = |has_padding| {
        fields.iter().map(|field| stored(field, has_padding) as u64).sum::<u64>() * points == len
    };
    let Some(has_padding) = [false, true].into_iter().find(|&has_padding| fits(has_padding)) else {
        reject!(
            "it is damaged: its data unpacks to {len} bytes, which is not the size of its {points} points"
        );
    };
    let bytes = lzf::unpack(&source.bytes(packed_len)?, len as usize)?;
    builder.reserve(points)?;

    let (mut columns, mut start) = (Vec::new(), 0);
    for field in fields {
        columns.extend((0..field.count).map(|item| (field, start + item * field.scalar.len())));
        start += stored(field, has_padding) * points as usize;
    }
    (0..points as usize).try_for_each(|point| {
        builder.push(|column| {
            let (field, first) = columns[column];
            field.decode(&bytes[first + point * field.len()..])
        })
    })
}
