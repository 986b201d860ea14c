//! Leica's PTX. Each scan has its numbers of columns and rows, its pose, and then a line for each ray.

use std::array;

use super::words::number;
use crate::{
    Cause, Field, Header, Scalar, Value,
    error::{damaged, reject},
    source::{Line, Source},
    stream::{Sink, Stream},
};

/// What a ray's line may hold: x, y, z, the intensity, and a colour.
const NAMES: [&str; 7] = ["x", "y", "z", "intensity", "red", "green", "blue"];

struct Scan {
    columns: u64,
    rows: u64,
    /// A position in the scanner's frame, as a row with a 1 at its end, times this is the registered position.
    matrix: [[f64; 4]; 4],
}

impl Scan {
    /// The next scan's header, unless the file ends.
    fn read(source: &mut Source<'_>) -> Result<Option<Self>, Cause> {
        let count = |line: Line<'_>| {
            let fault =
                |_| line.fault("must be the number of a scan's columns or rows; check the counts before it");
            line.text.trim().parse::<u32>().map(u64::from).map_err(fault)
        };
        let truncated = || damaged!("it is truncated within the header of a scan");
        let Some(columns) = source.line()?.map(count).transpose()? else { return Ok(None) };
        let rows = count(source.line()?.ok_or_else(truncated)?)?;
        // The scanner's position and its three axes come first. The matrix has all that is needed of them.
        let mut lines = [[0.0; 4]; 8];
        for (values, len) in lines.iter_mut().zip([3, 3, 3, 3, 4, 4, 4, 4]) {
            let line = source.line()?.ok_or_else(truncated)?;
            if numbers(line, values)? != len || !values.iter().all(|value| value.is_finite()) {
                return Err(line.fault(format!("must have {len} numbers of the scan's pose")));
            }
        }
        Ok(Some(Self { columns, rows, matrix: array::from_fn(|row| lines[4 + row]) }))
    }

    fn push_rays(
        &self,
        source: &mut Source<'_>,
        scan: u64,
        width: usize,
        sink: &mut Sink<'_>,
    ) -> Result<(), Cause> {
        let rays = self.columns * self.rows;
        for ray in 0..rays {
            let Some(line) = source.line()? else {
                reject!(
                    "it is truncated: its last scan ends after {ray} of the {rays} points that it promises"
                );
            };
            // A point with no colour has black.
            let mut values = [0.0; NAMES.len()];
            if ![3, 4, 7].contains(&numbers(line, &mut values[..width])?) {
                return Err(line.fault("must have x, y and z, and may add an intensity and then a colour"));
            }
            let ([x, y, z, ..], [along_x, along_y, along_z, shift]) = (values, &self.matrix);
            // A ray with no return is written as the scanner's own position.
            let has_return = [x, y, z] != [0.0; 3];
            sink.push(|column| match column {
                ..3 if has_return => Value::Float(
                    x * along_x[column] + y * along_y[column] + z * along_z[column] + shift[column],
                ),
                ..3 => Value::MISSING,
                _ if column < width => Value::Float(values[column]),
                _ => Value::Unsigned(scan),
            })?;
        }
        Ok(())
    }
}

/// Reads a line's numbers, and counts them.
fn numbers(line: Line<'_>, values: &mut [f64]) -> Result<usize, Cause> {
    let (mut len, most) = (0, values.len());
    for word in line.text.split_ascii_whitespace() {
        *values.get_mut(len).ok_or_else(|| line.fault(format!("has more than {most} values")))? =
            number(line, word)?;
        len += 1;
    }
    Ok(len)
}

pub fn open(mut source: Source<'_>) -> Result<Stream<'_>, Cause> {
    let lines = source.head().split(|byte| b"\r\n".contains(byte));
    let words = |line: &[u8]| line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).count();
    let width = if lines.map(words).any(|words| words > 4) { NAMES.len() } else { 4 };
    let first = Scan::read(&mut source)?.ok_or_else(|| damaged!("it is empty"))?;

    let fields = NAMES[3..width].iter().map(|&name| Field::new(name, Scalar::F64));
    let mut header = Header::after_position(fields.chain([Field::new("scan", Scalar::U32)]));
    // The rays come column by column.
    header.image = Some([first.rows, first.columns]);
    Ok(Stream::new(header, move |sink| {
        let (mut next, mut number) = (Some(first), 0);
        while let Some(scan) = next {
            scan.push_rays(&mut source, number, width, sink)?;
            (next, number) = (Scan::read(&mut source)?, number + 1);
        }
        Ok(())
    }))
}
