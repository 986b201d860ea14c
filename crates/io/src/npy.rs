//! NumPy's `.npy` format, versions 1 to 3, for arrays of one plain type.

use crate::{Cause, Coords, error::reject, with_room};

const SIGNATURE: &[u8] = b"\x93NUMPY";

/// An array whose data has the size that its header gives.
struct Array<'a> {
    /// NumPy's letter for the type: `i`, `u`, `f` and so on.
    kind: u8,
    item_len: usize,
    is_big_endian: bool,
    is_column_major: bool,
    shape: Vec<usize>,
    data: &'a [u8],
}

impl<'a> Array<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Cause> {
        let Some(rest) = bytes.strip_prefix(SIGNATURE) else {
            reject!("it does not start as a NumPy array does; write it with numpy.save");
        };
        let (header_len, rest) = match *rest {
            [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
            [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
            [version @ (0 | 4..), ..] => {
                reject!("it has version {version} of the format; use version 1 to 3")
            }
            _ => reject!("it is truncated within its header"),
        };
        let Some((header, data)) = rest.split_at_checked(header_len as usize) else {
            reject!("it is truncated within its header");
        };
        let Some(array) = str::from_utf8(header).ok().and_then(|header| Self::describe(header, data)) else {
            reject!("its header is damaged, or describes records or objects; save a plain array of numbers");
        };
        let (shape, len) = (&array.shape, data.len());
        match shape.iter().try_fold(array.item_len, |len, &extent| len.checked_mul(extent)) {
            Some(promised) if promised == len => Ok(array),
            Some(promised) if promised < len => {
                reject!(
                    "it has {len} bytes of data, and its shape {shape:?} needs {promised}; save one array"
                )
            }
            _ => reject!("it is truncated: {len} bytes of data do not fill its shape {shape:?}"),
        }
    }

    /// Reads a header such as `{'descr': '<i4', 'fortran_order': False, 'shape': (3, 4), }`.
    fn describe(header: &str, data: &'a [u8]) -> Option<Self> {
        const QUOTES: [char; 2] = ['\'', '"'];
        let value = |key| {
            let rest = header.split_once(key)?.1.strip_prefix(QUOTES)?;
            Some(rest.trim_start().strip_prefix(':')?.trim_start())
        };
        let dtype = value("descr")?.strip_prefix(QUOTES)?.split_once(QUOTES)?.0;
        let &[order @ (b'<' | b'>' | b'|'), kind, ..] = dtype.as_bytes() else { return None };
        let extents = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split(',').map(str::trim);
        // Python 2 wrote its long integers with a suffix.
        let extents = extents.filter(|extent| !extent.is_empty()).map(|extent| extent.trim_end_matches('L'));
        Some(Self {
            kind,
            item_len: dtype.get(2..)?.parse().ok()?,
            is_big_endian: order == b'>',
            is_column_major: value("fortran_order")?
                .split([',', '}', ' '])
                .next()?
                .to_lowercase()
                .parse()
                .ok()?,
            shape: extents.map(|extent| extent.parse().ok()).collect::<Option<_>>()?,
            data,
        })
    }

    /// One item of an array of integers.
    fn integer(&self, number: usize) -> i128 {
        let bytes = self.data[number * self.item_len..][..self.item_len].iter();
        let append = |value: i128, &byte| value << 8 | i128::from(byte);
        let value = if self.is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) };
        let unused = if self.kind == b'i' { 128 - 8 * self.item_len } else { 0 };
        value << unused >> unused
    }
}

pub fn parse_coords(bytes: &[u8]) -> Result<Coords, Cause> {
    let array = Array::parse(bytes)?;
    let Array { kind, item_len, ref shape, .. } = array;
    if !matches!((kind, item_len), (b'i' | b'u', 1 | 2 | 4 | 8)) {
        reject!("its type is {}{item_len}, but coords are integers; save them as int32", kind.escape_ascii());
    }
    let [rows, columns @ 2..=5] = shape[..] else {
        reject!(
            "its shape is {shape:?}; coords need [rows, 2 to 5]: the batch index, then a cell on each axis"
        );
    };
    let mut values = with_room(rows * columns)?;
    for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        let value =
            array.integer(if array.is_column_major { column * rows + row } else { row * columns + column });
        let Ok(value) = i32::try_from(value) else {
            reject!("row {row} holds {value}; coords must fit int32")
        };
        values.push(value);
    }
    Ok(Coords { values, columns })
}
