//! Points that are stored as binary records of one size.

use crate::{
    Cause, PointCloud, Scalar,
    builder::Builder,
    error::damaged,
    limits::{MAX_HEADER, check_columns},
    scalar::Order,
    source::Source,
};

#[derive(Clone, Copy)]
pub struct Column {
    pub offset: usize,
    pub scalar: Scalar,
    pub order: Order,
}

impl Column {
    pub fn decode(self, record: &[u8]) -> f64 {
        self.scalar.decode(&record[self.offset..], self.order)
    }
}

/// Where each value of a point lies.
#[derive(Default)]
pub struct Record {
    pub names: Vec<String>,
    pub columns: Vec<Column>,
    pub len: usize,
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
            self.names.push(name);
            self.columns.push(Column { offset: self.len, scalar, order });
            check_columns(self.names.len())?;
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

    /// Reads this many records.
    pub fn read(&self, source: &mut Source<'_>, points: u64) -> Result<PointCloud, Cause> {
        let mut builder = Builder::new(&self.names)?;
        source.require(points, self.len)?;
        builder.reserve(points)?;
        source.for_each_record(points, self.len, |record| {
            builder.push(|column| self.columns[column].decode(record))
        })?;
        Ok(builder.finish())
    }
}
