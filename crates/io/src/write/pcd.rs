//! Binary PCD, version 0.7, with every point in its place.

use std::io::{self, Write};

use super::{
    columns::{Column, word},
    export::Rows,
};
use crate::{header::Kind, names::Distinct};

pub fn write(file: &mut dyn Write, rows: &mut Rows<'_>) -> io::Result<()> {
    let columns = Vec::from_iter(rows.all_numbers().into_iter().map(Column::without_f16));
    // An array is declared once, unless a part of it has become an axis.
    let (mut declared, mut counts, mut rest) = (Vec::new(), Vec::new(), &columns[..]);
    while let Some(first) = rest.first() {
        let (name, count) = match &first.kind {
            Kind::Array { name, len } if is_whole(rest, name, *len) => (name, *len),
            _ => (&first.name, 1),
        };
        declared.push(Column { name: name.clone(), ..first.clone() });
        counts.push(count.to_string());
        rest = &rest[count..];
    }
    rows.name(&mut declared, Distinct::default(), word);

    let listed = |part: fn(&Column) -> String| Vec::from_iter(declared.iter().map(part)).join(" ");
    let letter = |column: &Column| match column.kind {
        Kind::PackedColor { is_float: true } => "F".into(),
        _ => column.scalar.letter().to_uppercase().to_string(),
    };
    let (header, points) = (rows.header(), rows.len(true));
    let image = header.image.filter(|[width, height]| width.checked_mul(*height) == Some(points));
    let [width, height] = image.unwrap_or([points, 1]);
    let viewpoint =
        header.viewpoint.unwrap_or([0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]).map(|value| value.to_string());
    writeln!(file, "# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7")?;
    writeln!(file, "FIELDS {}", listed(|column| column.name.clone()))?;
    writeln!(file, "SIZE {}", listed(|column| column.scalar.len().to_string()))?;
    writeln!(file, "TYPE {}\nCOUNT {}", listed(letter), counts.join(" "))?;
    writeln!(file, "WIDTH {width}\nHEIGHT {height}\nVIEWPOINT {}", viewpoint.join(" "))?;
    writeln!(file, "POINTS {points}\nDATA binary")?;
    rows.write_records(file, true, &columns)
}

/// Whether the columns start with all the values of an array.
fn is_whole(columns: &[Column], name: &str, len: usize) -> bool {
    crate::names::numbered(name, len).eq(columns.iter().take(len).map(|column| column.name.clone()))
}
