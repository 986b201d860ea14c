//! Points one after another, as every format's reader gives them.

use crate::{Cause, Header, Value, header::Kind};

/// One point of a file. Its fields are decoded when they are asked for.
pub struct Point<'a> {
    /// Its x, y and z, in the file's units. They need not be finite.
    pub position: [f64; 3],
    /// Whether a LAS file marks it as withheld, which means that it must not be processed.
    pub is_withheld: bool,
    header: &'a Header,
    column: &'a dyn Fn(usize) -> Value,
    pub(crate) original: Original<'a>,
}

/// A point as its file has it, for a writer of the same format.
#[derive(Clone, Copy)]
pub(crate) enum Original<'a> {
    None,
    Las {
        record: &'a [u8],
        is_withheld: bool,
    },
    /// Splits a table's row into the text of each column.
    Cells(&'a dyn Fn() -> Vec<String>),
}

impl Point<'_> {
    /// Whether x, y and z are all finite.
    #[inline]
    pub fn is_finite(&self) -> bool {
        self.position.iter().all(|coordinate| coordinate.is_finite())
    }

    /// The value of one of the [header's fields](Header::fields), by its number.
    #[inline]
    pub fn value(&self, field: usize) -> Value {
        self.column(self.header.fields[field].column)
    }

    /// The same as a network gets it. A packed colour loses its alpha, so that the rest fits.
    #[inline]
    pub fn rounded(&self, field: usize) -> f32 {
        match (&self.header.fields[field].kind, self.value(field)) {
            (Kind::PackedColor { .. }, Value::Unsigned(color)) => (color & 0xff_ffff) as f32,
            (_, value) => value.to_f64() as f32,
        }
    }

    #[inline]
    pub(crate) fn column(&self, column: usize) -> Value {
        (self.column)(column)
    }
}

type Visitor<'a> = dyn FnMut(&Point<'_>) -> Result<(), Cause> + 'a;

/// Takes a file's rows, and shows them to a visitor as points.
pub(crate) struct Sink<'a> {
    header: &'a Header,
    visit: &'a mut Visitor<'a>,
    pub rows: u64,
}

impl Sink<'_> {
    /// Takes a row, of which `column` gives each value.
    pub fn push(&mut self, column: impl Fn(usize) -> Value) -> Result<(), Cause> {
        self.push_original(Original::None, column)
    }

    pub fn push_original(
        &mut self,
        original: Original<'_>,
        column: impl Fn(usize) -> Value,
    ) -> Result<(), Cause> {
        let header = self.header;
        let position = [0, 1, 2].map(|axis| column(header.axes[axis].column).to_f64());
        let is_withheld = matches!(original, Original::Las { is_withheld: true, .. });
        self.rows += 1;
        (self.visit)(&Point { position, is_withheld, header, column: &column, original })
    }
}

type Rows<'a> = dyn FnOnce(&mut Sink<'_>) -> Result<(), Cause> + 'a;

/// A file whose header has been read, and whose rows come next.
pub(crate) struct Stream<'a> {
    pub header: Header,
    rows: Box<Rows<'a>>,
}

impl<'a> Stream<'a> {
    pub fn new(header: Header, rows: impl FnOnce(&mut Sink<'_>) -> Result<(), Cause> + 'a) -> Self {
        Self { header, rows: Box::new(rows) }
    }

    pub fn for_each(self, mut visit: impl FnMut(&Point<'_>) -> Result<(), Cause>) -> Result<(), Cause> {
        (self.rows)(&mut Sink { header: &self.header, visit: &mut visit, rows: 0 })
    }
}
