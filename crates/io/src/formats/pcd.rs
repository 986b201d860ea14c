//! The Point Cloud Library's PCD, from version 0.5, whose header may give only names and a count, to 0.7.

use std::{collections::HashMap, str::FromStr};

use super::{
    lzf,
    words::{Words, expect_end},
};
use crate::{
    Axes, Cause, Field, Header, Scalar, Value,
    error::{damaged, quoted, reject},
    header::Kind,
    limits::{check_columns, check_points},
    names,
    record::Record,
    scalar::Order,
    source::Source,
    stream::{Sink, Stream},
};

/// The name of a field that only aligns the next.
const PADDING: &str = "_";

/// What PCD calls a field: one value of a point, or an array of them.
struct Member {
    name: String,
    scalar: Scalar,
    count: usize,
}

impl Member {
    fn len(&self) -> usize {
        self.scalar.len() * self.count
    }

    /// Whether its bits are 0xAARRGGBB, whatever its type says.
    fn is_color(&self) -> bool {
        self.scalar.len() == 4 && ["rgb", "rgba"].iter().any(|name| name.eq_ignore_ascii_case(&self.name))
    }

    fn fields(&self) -> impl Iterator<Item = Field> {
        names::numbered(&self.name, self.count).enumerate().map(|(item, name)| match item {
            _ if self.name == PADDING => Field::new("", self.scalar).of_kind(Kind::Unread),
            _ if self.is_color() => {
                Field::new(name, Scalar::U32).of_kind(Kind::PackedColor { is_float: self.scalar.is_float() })
            }
            0 if self.count > 1 => Field::new(name, self.scalar)
                .of_kind(Kind::Array { name: self.name.clone(), len: self.count }),
            _ => Field::new(name, self.scalar),
        })
    }

    fn decode(&self, bytes: &[u8]) -> Value {
        if self.is_color() { Scalar::U32 } else { self.scalar }.value(bytes, Order::Little)
    }

    /// A colour's bits may be written as an integer, or as the float that has them.
    fn convert(&self, value: Value) -> Value {
        let number = value.to_f64();
        let color = match self.is_color() {
            true if f64::from(number as u32) == number => number as u32,
            true if self.scalar.is_float() => (number as f32).to_bits(),
            true => number as i32 as u32,
            false => return self.scalar.round(value),
        };
        Value::Unsigned(color.into())
    }
}

/// The words after each keyword.
struct Entries(HashMap<String, Vec<String>>);

impl Entries {
    fn read(source: &mut Source<'_>) -> Result<Self, Cause> {
        const KEYWORDS: &str = "version fields columns size type count width height viewpoint points data";
        let mut entries = HashMap::new();
        while !entries.contains_key("data") {
            let line = source.header_line()?;
            let mut words = line.text.split_ascii_whitespace().map(String::from);
            let Some(keyword) = words.next().filter(|word| !word.starts_with('#')) else { continue };
            let keyword = keyword.to_lowercase();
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

    fn members(&self) -> Result<Vec<Member>, Cause> {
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
            Ok(Member { name: name.clone(), scalar, count: counts[number] })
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

pub fn open<'a>(mut source: Source<'a>, axes: Option<&Axes>) -> Result<Stream<'a>, Cause> {
    let entries = Entries::read(&mut source)?;
    let (members, points) = (entries.members()?, entries.points()?);
    let mut record = Record::default();
    for Member { name, scalar, count } in &members {
        record.extend(names::numbered(name, *count), *scalar, Order::Little)?;
    }
    let mut header =
        Header::find(members.iter().flat_map(Member::fields).collect(), axes)?.with_points(points);
    let extent = |keyword| entries.values(keyword, 1).ok().flatten().map(|values| values[0]);
    header.image = extent("width").zip(extent("height")).map(Into::into);
    header.viewpoint =
        entries.values("viewpoint", 7).ok().flatten().and_then(|values| values.try_into().ok());

    Ok(match &*entries.0["data"].join(" ").to_lowercase() {
        "ascii" => {
            // Each value takes a digit and a separator, but for the very last.
            source.require(points, 2 * record.columns.len() - 1)?;
            Stream::new(header, move |sink| read_text(&mut source, &members, points, sink))
        }
        "binary" => {
            source.require(points, record.len)?;
            Stream::new(header, move |sink| {
                let owners = owners(&members);
                source.for_each_record(points, record.len, |bytes| {
                    sink.push(|column| owners[column].decode(&bytes[record.columns[column].offset..]))
                })?;
                source.expect_padding(points)
            })
        }
        "binary_compressed" => Stream::new(header, move |sink| {
            if points > 0 || source.remaining() >= 8 {
                read_compressed(&mut source, &members, points, sink)?;
            }
            source.expect_padding(points)
        }),
        other => {
            reject!("its header has DATA {}; it must be ascii, binary or binary_compressed", quoted(other))
        }
    })
}

/// The member that each column belongs to.
fn owners(members: &[Member]) -> Vec<&Member> {
    members.iter().flat_map(|member| std::iter::repeat_n(member, member.count)).collect()
}

fn read_text(
    source: &mut Source<'_>,
    members: &[Member],
    points: u64,
    sink: &mut Sink<'_>,
) -> Result<(), Cause> {
    let owners = owners(members);
    let mut values = vec![Value::MISSING; owners.len()];
    for row in 0..points {
        let mut words = Words::of_row(source, row, points)?;
        for (member, value) in owners.iter().zip(&mut values) {
            *value = member.convert(words.value()?);
        }
        words.finish()?;
        sink.push(|column| values[column])?;
    }
    expect_end(source, points)
}

/// Compressed data holds one field of every point, and then the next field.
fn read_compressed(
    source: &mut Source<'_>,
    fields: &[Member],
    points: u64,
    sink: &mut Sink<'_>,
) -> Result<(), Cause> {
    check_points(points)?;
    let [packed_len, len] =
        [source.array()?, source.array()?].map(|bytes| u64::from(u32::from_le_bytes(bytes)));
    // PCL leaves the padding out, and other writers keep it.
    let stored = |field: &Member, has_padding: bool| {
        if has_padding || field.name != PADDING { field.len() } else { 0 }
    };
    let fits = |has_padding| {
        fields.iter().map(|field| stored(field, has_padding) as u64).sum::<u64>() * points == len
    };
    let Some(has_padding) = [false, true].into_iter().find(|&has_padding| fits(has_padding)) else {
        reject!(
            "it is damaged: its data unpacks to {len} bytes, which is not the size of its {points} points"
        );
    };
    let bytes = lzf::unpack(&source.bytes(packed_len)?, len as usize)?;

    let (mut columns, mut start) = (Vec::new(), 0);
    for field in fields {
        columns.extend((0..field.count).map(|item| (field, start + item * field.scalar.len())));
        start += stored(field, has_padding) * points as usize;
    }
    (0..points as usize).try_for_each(|point| {
        sink.push(|column| {
            let (field, first) = columns[column];
            field.decode(&bytes[first + point * field.len()..])
        })
    })
}
