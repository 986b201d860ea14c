//! A NumPy array: a plain one, or a structured one that keeps every field.

use std::io::{self, Write};

use super::{
    columns::{Column, word},
    export::Rows,
};
use crate::{Scalar, formats::npy::SIGNATURE, names::Distinct};

pub fn write(file: &mut dyn Write, rows: &mut Rows<'_>) -> io::Result<()> {
    let all = rows.export.keeps_all;
    let (columns, dtype, shape) = if all {
        let mut columns = rows.all_numbers();
        rows.name(&mut columns, Distinct::default(), word);
        let field = |Column { name, scalar, .. }: &Column| {
            format!("('{name}', '<{}{}')", scalar.letter(), scalar.len())
        };
        let dtype = format!("[{}]", Vec::from_iter(columns.iter().map(field)).join(", "));
        (columns, dtype, format!("{},", rows.len(all)))
    } else {
        let columns = [rows.axes(Some(Scalar::F64)), rows.added(Some(Scalar::F64))].concat();
        let shape = format!("{}, {}", rows.len(all), columns.len());
        (columns, "'<f8'".into(), shape)
    };
    let header = format!("{{'descr': {dtype}, 'fortran_order': False, 'shape': ({shape}), }}");

    // Version 2 has four bytes for the header's length. The data starts at a multiple of 64.
    let (version, len_bytes) = if header.len() < 65_000 { (1, 2) } else { (2, 4) };
    let start = SIGNATURE.len() + 2 + len_bytes;
    let len = (start + header.len() + 1).next_multiple_of(64) - start;
    file.write_all(&[SIGNATURE, &[version, 0], &len.to_le_bytes()[..len_bytes]].concat())?;
    writeln!(file, "{header}{}", " ".repeat(len - header.len() - 1))?;
    rows.write_records(file, all, &columns)
}
