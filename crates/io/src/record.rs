//! Points that are stored as binary records of one size.

use crate::{
    Axes, Cause, Field, Header, Scalar, Value,
    error::damaged,
    limits::{MAX_HEADER, check_columns},
    scalar::Order,
    source::Source,
    stream::Stream,
};

#[derive(Clone, Copy)]
pub struct Column {
    pub offset: usize,
    pub scalar: Scalar,
    pub order: Order,
}

impl Column {
    #[inline]
    pub fn value(self, record: &[u8]) -> Value {
        self.scalar.value(&record[self.offset..], self.order)
    }
}

/// Where each value of a point lies.
#[derive(Default)]
pub struct Record {
    pub fields: Vec<Field>,
    pub columns: Vec<Column>,
    pub len: usize,
    /// The names of what it holds beside numbers.
    pub unread: Vec<String>,
}

impl Record {
    /// Appends values of one type.
    pub fn extend(
        &mut self,
        names: impl IntoIterator<Item = String>,
        scalar: Scalar,
        order: Order,
    ) -> Result<(), Cause> {
        names.into_iter().try_for_each(|name| {
            self.fields.push(Field::new(name, scalar));
            self.columns.push(Column { offset: self.len, scalar, order });
            check_columns(self.fields.len())?;
            self.pad(scalar.len())
        })
    }

    /// Appends bytes that hold no number.
    pub fn pad(&mut self, bytes: usize) -> Result<(), Cause> {
        let len = self.len.checked_add(bytes).filter(|&len| len <= MAX_HEADER);
        self.len =
            len.ok_or_else(|| damaged!("its points are over {MAX_HEADER} bytes each; save fewer fields"))?;
        Ok(())
    }

    /// This many records, as a stream.
    pub fn stream<'a>(
        self,
        mut source: Source<'a>,
        points: u64,
        axes: Option<&Axes>,
    ) -> Result<Stream<'a>, Cause> {
        let Self { fields, columns, len, unread } = self;
        let header = Header { unread, ..Header::find(fields, axes)? };
        source.require(points, len)?;
        Ok(Stream::new(header.with_points(points), move |sink| {
            source.for_each_record(points, len, |record| sink.push(|column| columns[column].value(record)))
        }))
    }
}
