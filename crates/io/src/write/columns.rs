//! The columns of a file that is being written, and where their values come from.

use std::io::{self, Write};

use super::{
    export::{Row, Rows},
    refusal,
};
use crate::{Field, Scalar, Value, header::Kind, names::Distinct};

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub scalar: Scalar,
    pub kind: Kind,
    pub source: Source,
}

#[derive(Clone, Copy)]
pub enum Source {
    /// A column of the file that is being read.
    File(usize),
    /// The upper and the lower 32 bits of one.
    High(usize),
    Low(usize),
    Added(usize),
    Color(usize),
}

impl Column {
    pub fn new(name: &str, scalar: Scalar, source: Source) -> Self {
        Self { name: name.into(), scalar, kind: Kind::Number, source }
    }

    fn of(field: &Field) -> Self {
        Self {
            kind: field.kind.clone(),
            ..Self::new(&field.spelling, field.scalar, Source::File(field.column))
        }
    }

    /// The same in a type that every format has.
    pub fn without_f16(self) -> Self {
        Self { scalar: if self.scalar == Scalar::F16 { Scalar::F32 } else { self.scalar }, ..self }
    }

    #[inline]
    pub fn value(&self, row: &Row<'_>) -> Value {
        let part = |column, part: fn(i128) -> i128| {
            let integer = row.point.column(column).to_integer();
            integer.map_or(Value::MISSING, |integer| Value::Signed(part(integer) as i64))
        };
        match self.source {
            Source::File(column) => row.point.column(column),
            Source::High(column) => part(column, |integer| integer >> 32),
            Source::Low(column) => part(column, |integer| integer & 0xffff_ffff),
            Source::Added(value) => Value::Float(row.added[value].into()),
            Source::Color(channel) => Value::Unsigned(row.color[channel].into()),
        }
    }

    /// Appends its value as little-endian bytes.
    #[inline]
    pub fn append(&self, row: &Row<'_>, record: &mut Vec<u8>) -> io::Result<()> {
        let (Self { name, scalar, .. }, value) = (self, self.value(row));
        let misfit =
            || refusal(format!("the {scalar} field {name:?} has the value {value}; write a .csv instead"));
        record.extend_from_slice(&scalar.encode(value).ok_or_else(misfit)?[..scalar.len()]);
        Ok(())
    }
}

impl Rows<'_> {
    /// x, y and z, in this type or else in their own.
    pub fn axes(&self, scalar: Option<Scalar>) -> Vec<Column> {
        let axis = |(field, name): (&Field, _)| {
            Column::new(name, scalar.unwrap_or(field.scalar), Source::File(field.column))
        };
        self.header().axes.iter().zip(["x", "y", "z"]).map(axis).collect()
    }

    /// The file's other columns, in its order.
    pub fn fields(&mut self, with_words: bool) -> Vec<Column> {
        let header = self.header();
        self.leave_out(&header.unread, "which sparsefold does not read");
        if !with_words {
            self.leave_out(header.words.iter().map(|field| &field.name), "since only a .csv holds words");
        }
        let mut fields =
            Vec::from_iter(header.fields.iter().chain(header.words.iter().filter(|_| with_words)));
        fields.sort_by_key(|field| field.column);
        fields.into_iter().map(Column::of).collect()
    }

    /// The added values, in this type or else in their own.
    pub fn added(&self, scalar: Option<Scalar>) -> Vec<Column> {
        let added = self.export.added.iter().enumerate();
        added.map(|(at, (name, own))| Column::new(name, scalar.unwrap_or(*own), Source::Added(at))).collect()
    }

    /// x, y, z, the file's other columns of numbers, and the added values.
    pub fn all_numbers(&mut self) -> Vec<Column> {
        [self.axes(None), self.fields(false), self.added(None)].concat()
    }

    /// Gives the columns names that are not `taken`, after `spell` has made them fit the format.
    pub fn name(&mut self, columns: &mut [Column], mut taken: Distinct, spell: impl Fn(&str) -> String) {
        for column in columns {
            let wanted = spell(&column.name);
            column.name = taken.claim(&wanted);
            if column.name != wanted {
                self.notes.push(format!("the name {wanted:?} is taken, so that field is {:?}", column.name));
            }
        }
    }

    /// Writes all the points, or the kept ones, as packed records.
    pub fn write_records(&mut self, file: &mut dyn Write, all: bool, columns: &[Column]) -> io::Result<()> {
        let mut record = Vec::new();
        self.for_each(all, |row| {
            record.clear();
            columns.iter().try_for_each(|column| column.append(row, &mut record))?;
            file.write_all(&record)
        })
    }
}

/// A name as one word of ASCII that starts no comment or string in a header.
pub fn word(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_graphic() || "#'\\".contains(letter), "_")
}
