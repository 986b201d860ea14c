//! Stanford's PLY: a header of text that lists elements and their properties, and then each element's rows.

use super::words::{Words, expect_end};
use crate::{
    Axes, Cause, Field, Header, Scalar, Value,
    error::{damaged, quoted, reject},
    header::Kind,
    record::Record,
    scalar::Order,
    source::Source,
    stream::Stream,
};

struct Property {
    name: String,
    scalar: Scalar,
    /// For a list, the type of its length.
    length: Option<Scalar>,
}

struct Element {
    name: String,
    rows: u64,
    properties: Vec<Property>,
}

/// The byte order of the rows, or none if they are text.
type Encoding = Option<Order>;

pub fn open<'a>(mut source: Source<'a>, axes: Option<&Axes>) -> Result<Stream<'a>, Cause> {
    let (encoding, elements) = header(&mut source)?;
    let Some(place) = elements.iter().position(|element| element.name.eq_ignore_ascii_case("vertex")) else {
        reject!("it has no element named vertex, and so no points");
    };
    // The last line of text needs no line end.
    let mut room = source.remaining() + u64::from(encoding.is_none());
    for element @ Element { name, rows, .. } in &elements {
        let left = rows.checked_mul(element.least_len(encoding)).and_then(|len| room.checked_sub(len));
        room = left.ok_or_else(|| {
            damaged!(
                "it is truncated: its header promises {rows} rows of {}, which it cannot hold",
                quoted(name)
            )
        })?;
    }

    let field = |Property { name, scalar, length }: &Property| {
        Field::new(name, *scalar).of_kind(if length.is_some() { Kind::Unread } else { Kind::Number })
    };
    let points = elements[place].rows;
    let mut header = Header::find(elements[place].properties.iter().map(field).collect(), axes)?;
    let others = elements.iter().enumerate().filter(|&(at, element)| at != place && element.rows > 0);
    header.unread.extend(others.map(|(_, element)| crate::names::tidy(&element.name)));

    Ok(Stream::new(header.with_points(points), move |sink| {
        for (at, element) in elements.iter().enumerate().filter(|(_, element)| !element.properties.is_empty())
        {
            match (at == place, element.record(encoding)?) {
                (true, Some(Record { columns, len, .. })) => {
                    source.for_each_record(points, len, |bytes| {
                        sink.push(|column| columns[column].value(bytes))
                    })?
                }
                (true, None) => element
                    .for_each_row(&mut source, encoding, |values| sink.push(|column| values[column]))?,
                // A mesh's faces in text need not be well formed. Binary ones are walked to find the file's end.
                (false, _) if at > place && encoding.is_none() && element.rows > 0 => return Ok(()),
                (false, _) => element.for_each_row(&mut source, encoding, |_| Ok(()))?,
            }
        }
        if encoding.is_none() { expect_end(&mut source, points) } else { source.expect_padding(points) }
    }))
}

fn header(source: &mut Source<'_>) -> Result<(Encoding, Vec<Element>), Cause> {
    if !source.header_line()?.text.trim().eq_ignore_ascii_case("ply") {
        reject!("it does not start with `ply`, as a PLY file does");
    }
    let (mut encoding, mut elements) = (None, Vec::<Element>::new());
    loop {
        let line = source.header_line()?;
        let scalar = |name: &str| scalar(name).ok_or_else(|| line.fault("has a type that PLY does not"));
        let text = line.text.to_ascii_lowercase();
        let spelled = |skipped| Vec::from_iter(line.text.split_ascii_whitespace().skip(skipped)).join(" ");
        let (length, value, name) = match text.split_ascii_whitespace().collect::<Vec<_>>()[..] {
            ["end_header"] => break,
            ["comment" | "obj_info", ..] => continue,
            ["format", name, ..] => {
                encoding = Some(match name {
                    "ascii" => None,
                    "binary_little_endian" => Some(Order::Little),
                    "binary_big_endian" => Some(Order::Big),
                    _ => return Err(line.fault("must give ascii, binary_little_endian or binary_big_endian")),
                });
                continue;
            }
            ["element", name, rows] => {
                let rows = rows.parse().map_err(|_| line.fault("must end in a number of rows"))?;
                elements.push(Element { name: name.into(), rows, properties: Vec::new() });
                continue;
            }
            ["property", "list", length, value, ..] => (Some(scalar(length)?), value, spelled(4)),
            ["property", value, _, ..] => (None, value, spelled(2)),
            _ => return Err(line.fault("is nothing that a PLY header holds")),
        };
        let element = elements.last_mut().ok_or_else(|| line.fault("comes before any element"))?;
        element.properties.push(Property { name, scalar: scalar(value)?, length });
    }
    Ok((encoding.ok_or_else(|| damaged!("its header has no `format` line"))?, elements))
}

fn scalar(name: &str) -> Option<Scalar> {
    Some(match name {
        "char" => Scalar::I8,
        "uchar" => Scalar::U8,
        "short" => Scalar::I16,
        "ushort" => Scalar::U16,
        "int" => Scalar::I32,
        "uint" => Scalar::U32,
        "float" => Scalar::F32,
        "double" => Scalar::F64,
        _ => return name.parse().ok(),
    })
}

impl Element {
    /// The bytes of a row whose lists are empty, and whose values as text are one digit each.
    fn least_len(&self, encoding: Encoding) -> u64 {
        let len =
            |property: &Property| encoding.map_or(2, |_| property.length.unwrap_or(property.scalar).len());
        self.properties.iter().map(len).sum::<usize>() as u64
    }

    /// The layout of its rows, if they are binary and of one size.
    fn record(&self, encoding: Encoding) -> Result<Option<Record>, Cause> {
        let has_lists = self.properties.iter().any(|property| property.length.is_some());
        let Some(order) = encoding.filter(|_| !has_lists) else { return Ok(None) };
        let mut record = Record::default();
        for Property { name, scalar, .. } in &self.properties {
            record.extend([name.clone()], *scalar, order)?;
        }
        Ok(Some(record))
    }

    /// Shows each row to `visit`, with a list's length in its place.
    fn for_each_row(
        &self,
        source: &mut Source<'_>,
        encoding: Encoding,
        mut visit: impl FnMut(&[Value]) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let mut values = vec![Value::MISSING; self.properties.len()];
        for row in 0..self.rows {
            let row_values = self.properties.iter().zip(&mut values);
            if let Some(order) = encoding {
                for (property, value) in row_values {
                    let (first, mut bytes) = (property.length.unwrap_or(property.scalar), [0; 8]);
                    source.fill(&mut bytes[..first.len()])?;
                    *value = first.value(&bytes, order);
                    source.skip(property.items(*value)? * property.scalar.len() as u64)?;
                }
            } else {
                let mut words = Words::of_row(source, row, self.rows)?;
                for (property, value) in row_values {
                    *value = property.scalar.round(words.value()?);
                    (0..property.items(*value)?).try_for_each(|_| words.word().map(drop))?;
                }
                words.finish()?;
            }
            visit(&values)?;
        }
        Ok(())
    }
}

impl Property {
    /// The number of items that follow this property's first value.
    fn items(&self, first: Value) -> Result<u64, Cause> {
        let first = first.to_f64();
        match self.length {
            None => Ok(0),
            Some(_) if f64::from(first as u32) == first => Ok(first as u64),
            Some(_) => reject!("it is damaged: a list {} has the length {first}", quoted(&self.name)),
        }
    }
}
