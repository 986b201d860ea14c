//! NumPy's `.npy` format, versions 1 to 3.

mod literal;

use literal::Literal;

use crate::{
    Axes, Cause, Coords, Header, Scalar, Value,
    error::{damaged, quoted, reject},
    limits::{MAX_HEADER, check_columns, check_points, reserve},
    names,
    record::{Column, Record},
    scalar::Order,
    source::Source,
    stream::Stream,
};

pub const SIGNATURE: &[u8] = b"\x93NUMPY";

/// An array whose data has the size that its header gives.
struct Array {
    /// One item. That of a plain array is one number with no name.
    item: Record,
    is_structured: bool,
    is_column_major: bool,
    shape: Vec<u64>,
}

impl Array {
    /// Reads a header such as `{'descr': '<i4', 'fortran_order': False, 'shape': (3, 4), }`.
    fn read(source: &mut Source<'_>) -> Result<Self, Cause> {
        if !source.head().starts_with(SIGNATURE) {
            reject!("it does not start as a NumPy array does; write it with numpy.save");
        }
        let len = match source.array::<8>()? {
            [.., 1, _] => u16::from_le_bytes(source.array()?).into(),
            [.., 2 | 3, _] => u32::from_le_bytes(source.array()?),
            [.., version, _] => reject!("it has version {version} of the format; use version 1 to 3"),
        };
        if len as usize > MAX_HEADER {
            reject!("its header has {len} bytes, and the limit is {MAX_HEADER}");
        }
        let bytes = source.bytes(len.into())?;
        let text = String::from_utf8_lossy(&bytes);
        let header = Literal::parse(&text);
        let parts = header.as_ref().and_then(|header| {
            Some((header.get("descr")?, header.get("fortran_order")?, header.get("shape")?.shape()?))
        });
        let Some((dtype, &Literal::Word(order @ ("True" | "False")), shape)) = parts else {
            reject!("its header, {}, is damaged; write it with numpy.save", quoted(text.trim()));
        };
        let mut item = Record::default();
        describe(&mut item, "", dtype, 1)?;

        let held = source.remaining();
        match product(&shape).checked_mul(item.len as u64) {
            Some(promised) if promised == held => {}
            Some(promised) if promised < held => {
                reject!(
                    "it has {held} bytes of data, and its shape {shape:?} needs {promised}; save one array"
                )
            }
            _ => reject!("it is truncated: {held} bytes of data do not fill its shape {shape:?}"),
        }
        Ok(Self { item, is_structured: dtype.items().is_some(), is_column_major: order == "True", shape })
    }

    /// The type of a plain array of numbers.
    fn number(&self) -> Result<Column, Cause> {
        match self.item.columns[..] {
            [number] if !self.is_structured => Ok(number),
            _ => reject!("it holds records, text or truth values; save a plain array of numbers"),
        }
    }

    /// Reads a plain array as a table, and returns a function from a row and a column to their value.
    fn table(
        &self,
        source: &mut Source<'_>,
        rows: usize,
        columns: usize,
    ) -> Result<impl Fn(usize, usize) -> Value + use<>, Cause> {
        let (number, data) = (self.number()?, source.bytes(source.remaining())?);
        let [down, across] = if self.is_column_major { [1, rows] } else { [columns, 1] };
        Ok(move |row, column| number.value(&data[(row * down + column * across) * number.scalar.len()..]))
    }
}

fn product(shape: &[u64]) -> u64 {
    shape.iter().copied().fold(1, u64::saturating_mul)
}

/// Appends `count` values of a type to a record. The type is one such as `'<f4'`, or a list of named fields.
fn describe(record: &mut Record, name: &str, dtype: &Literal<'_>, count: usize) -> Result<(), Cause> {
    let unknown =
        || damaged!("its header describes a type that NumPy does not have; write it with numpy.save");
    let Literal::Text(code) = dtype else {
        if count != 1 {
            reject!("its field {} is an array of records; save plain fields", quoted(name));
        }
        return dtype.items().ok_or_else(unknown)?.iter().try_for_each(|field| {
            let (own, dtype, shape) = match field.items().ok_or_else(unknown)? {
                [own, dtype] => (own, dtype, Vec::new()),
                [own, dtype, shape] => (own, dtype, shape.shape().ok_or_else(unknown)?),
                _ => return Err(unknown()),
            };
            // A field with a title has that before its name.
            let Literal::Text(own) = own.items().and_then(<[_]>::last).unwrap_or(own) else {
                return Err(unknown());
            };
            let own = if name.is_empty() { format!("{own:.64}") } else { format!("{name}.{own:.64}") };
            describe(record, &own, dtype, usize::try_from(product(&shape)).unwrap_or(usize::MAX))
        });
    };
    let order = if code.starts_with('>') { Order::Big } else { Order::Little };
    let mut letters = code.trim_start_matches(['<', '>', '|', '=']).chars();
    let letter = letters.next().ok_or_else(unknown)?;
    if letter == 'O' {
        reject!("it holds Python objects; save an array of numbers");
    }
    // A time's size is followed by its unit, and that of Unicode text counts characters.
    let size: usize =
        letters.as_str().split('[').next().and_then(|size| size.parse().ok()).ok_or_else(unknown)?;
    match Scalar::new(letter, size).filter(|_| letter.is_lowercase()) {
        Some(scalar) => record.extend(names::numbered(name, count), scalar, order),
        None => {
            record.unread.extend((!name.is_empty()).then(|| names::tidy(name)));
            record.pad(size.saturating_mul(if letter == 'U' { 4 } else { 1 }).saturating_mul(count))
        }
    }
}

pub fn open<'a>(mut source: Source<'a>, axes: Option<&Axes>) -> Result<Stream<'a>, Cause> {
    let array = Array::read(&mut source)?;
    let shape = &array.shape;
    if array.is_structured {
        return array.item.stream(source, product(shape), axes);
    }
    let number = array.number()?;
    let (points, columns) = match shape[..] {
        [3..=9, (33..)] => {
            reject!("its shape is {shape:?}, so each point seems to be a column; save its transpose")
        }
        [_, .., columns @ (3..)] => (product(&shape[..shape.len() - 1]), columns as usize),
        _ => reject!("its shape is {shape:?}; points need [points, 3 or more]: x, y, z, and then any others"),
    };
    check_columns(columns)?;
    let mut record = Record::default();
    record.extend(names::by_position(columns, axes), number.scalar, number.order)?;
    if !array.is_column_major {
        return record.stream(source, points, axes);
    }
    check_points(points)?;
    Ok(Stream::new(Header::find(record.fields, axes)?.with_points(points), move |sink| {
        let value = array.table(&mut source, points as usize, columns)?;
        (0..points as usize).try_for_each(|point| sink.push(|column| value(point, column)))
    }))
}

pub fn read_coords(mut source: Source<'_>) -> Result<Option<Coords>, Cause> {
    let array = Array::read(&mut source)?;
    if array.is_structured || array.number()?.scalar.is_float() {
        return Ok(None);
    }
    let shape = &array.shape;
    let [rows, columns @ 2..=5] = shape[..] else {
        reject!(
            "its shape is {shape:?}; coords need [rows, 2 to 5]: the batch index, then a cell on each axis"
        );
    };
    check_points(rows)?;
    let (rows, columns) = (rows as usize, columns as usize);
    let (table, mut values) = (array.table(&mut source, rows, columns)?, Vec::new());
    reserve(&mut values, rows * columns)?;
    for (row, value) in
        (0..rows * columns).map(|at| (at / columns, table(at / columns, at % columns).to_f64()))
    {
        if f64::from(value as i32) != value {
            reject!("row {row} holds {value}; coords must fit int32");
        }
        values.push(value as i32);
    }
    Ok(Some(Coords { values, columns }))
}
