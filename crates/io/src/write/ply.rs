//! Binary PLY with colours.

use std::io::{self, Write};

use super::{
    columns::{Column, Source, word},
    export::Rows,
};
use crate::{Scalar, names::Distinct};

const COLORS: [&str; 3] = ["red", "green", "blue"];

pub fn write(file: &mut dyn Write, rows: &mut Rows<'_>) -> io::Result<()> {
    let all = rows.export.keeps_all;
    let colors = Vec::from_iter((0..3).map(|at| Column::new(COLORS[at], Scalar::U8, Source::Color(at))));
    let mut columns = if all {
        // The scan's own colours come before the labels'.
        let has_colors = rows.header().fields.iter().any(|field| COLORS.contains(&&*field.name));
        rows.all_numbers()
            .into_iter()
            .flat_map(narrowed)
            .chain(colors.into_iter().filter(|_| !has_colors))
            .collect()
    } else {
        let position = if rows.export.summary.fits_f32 { Scalar::F32 } else { Scalar::F64 };
        [rows.axes(Some(position)), colors, rows.added(Some(Scalar::F32))].concat()
    };
    rows.name(&mut columns, Distinct::default(), word);

    writeln!(file, "ply\nformat binary_little_endian 1.0\nelement vertex {}", rows.len(all))?;
    for Column { name, scalar, .. } in &columns {
        writeln!(file, "property {} {name}", type_name(*scalar))?;
    }
    writeln!(file, "end_header")?;
    rows.write_records(file, all, &columns)
}

/// A column in PLY's types. It has no integer of 64 bits, so such a field becomes two, and such an axis a `double`.
fn narrowed(column: Column) -> Vec<Column> {
    let (Scalar::I64 | Scalar::U64, Source::File(at)) = (column.scalar, column.source) else {
        return vec![column.without_f16()];
    };
    if ["x", "y", "z"].contains(&&*column.name) {
        return vec![Column { scalar: Scalar::F64, ..column }];
    }
    let high = if column.scalar == Scalar::I64 { Scalar::I32 } else { Scalar::U32 };
    vec![
        Column::new(&format!("{}_high", column.name), high, Source::High(at)),
        Column::new(&format!("{}_low", column.name), Scalar::U32, Source::Low(at)),
    ]
}

fn type_name(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::I8 => "char",
        Scalar::U8 => "uchar",
        Scalar::I16 => "short",
        Scalar::U16 => "ushort",
        Scalar::I32 => "int",
        Scalar::U32 => "uint",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
        Scalar::I64 | Scalar::U64 | Scalar::F16 => unreachable!("{scalar} has been narrowed"),
    }
}
