//! Comma-separated text. Each number has the fewest digits that read back as the same value of its type.

use std::io::{self, Write};

use super::{
    columns::{Column, Source},
    export::Rows,
};
use crate::{Scalar, Unit, Value, header::Kind, names::Distinct, stream::Original};

pub fn write(file: &mut dyn Write, rows: &mut Rows<'_>) -> io::Result<()> {
    // Positions are read as `f64`, and must come back in the same voxels.
    let mut columns = [rows.axes(Some(Scalar::F64)), rows.fields(true), rows.added(None)].concat();
    rows.name(&mut columns, Distinct::default(), |name| name.replace(char::is_control, ""));
    for (axis, unit) in columns.iter_mut().zip(rows.header().units) {
        axis.name.extend(unit.filter(|&unit| unit != Unit::METRE).map(|unit| format!(" ({unit})")));
    }
    writeln!(file, "{}", Vec::from_iter(columns.iter().map(|column| cell(&column.name))).join(","))?;

    let mut line = Vec::new();
    rows.for_each(true, |row| {
        line.clear();
        let mut texts = None;
        for column @ Column { scalar, kind, source, .. } in &columns {
            let value = if *kind == Kind::Words { Value::MISSING } else { column.value(row) };
            match (value, source, row.point.original) {
                // Whatever stood in a table in place of a number stays.
                (_, &Source::File(at), Original::Cells(split)) if value.to_f64().is_nan() => {
                    line.extend(cell(&texts.get_or_insert_with(split)[at]).bytes());
                }
                (Value::Float(value), ..) if *scalar == Scalar::F32 => write!(line, "{}", value as f32)?,
                _ => write!(line, "{value}")?,
            }
            line.push(b',');
        }
        line.pop();
        line.push(b'\n');
        file.write_all(&line)
    })
}

/// Text as a cell that stays text: an apostrophe keeps a spreadsheet from taking it for a formula.
fn cell(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@']) && text.len() > 1 && text.parse::<f64>().is_err();
    let text = if is_formula { format!("'{text}") } else { text.into() };
    if text.contains([',', ';', '"', '\t', '#']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}
