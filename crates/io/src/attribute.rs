//! One field of a cloud, in its own type.

use std::io;

use crate::{Scalar, Value, limits::reserve, scalar::Order};

/// A value for each point of a cloud, with every digit that its file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attribute {
    name: String,
    scalar: Scalar,
    bytes: Vec<u8>,
}

impl Attribute {
    pub(crate) fn new(name: &str, scalar: Scalar) -> Self {
        Self { name: name.into(), scalar, bytes: Vec::new() }
    }

    /// Adds a value. One that the type cannot hold, as text may have, makes the type `f64`.
    pub(crate) fn push(&mut self, value: Value) -> io::Result<()> {
        if self.scalar != Scalar::F64 && self.scalar.encode(value).is_none() {
            let mut wide = Self::new(&self.name, Scalar::F64);
            self.values().try_for_each(|value| wide.push(value))?;
            *self = wide;
        }
        let bytes = self.scalar.encode(value).unwrap_or_else(|| value.to_f64().to_le_bytes());
        reserve(&mut self.bytes, self.scalar.len())?;
        self.bytes.extend_from_slice(&bytes[..self.scalar.len()]);
        Ok(())
    }

    pub(crate) fn value(&self, point: usize) -> Value {
        self.scalar.value(&self.bytes[point * self.scalar.len()..], Order::Little)
    }

    /// Its name, in lower case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type.
    pub fn scalar(&self) -> Scalar {
        self.scalar
    }

    /// Each point's value.
    pub fn values(&self) -> impl ExactSizeIterator<Item = Value> {
        self.bytes.chunks_exact(self.scalar.len()).map(|bytes| self.scalar.value(bytes, Order::Little))
    }

    /// The values in that type, little-endian.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
