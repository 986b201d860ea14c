//! What the readers return.

use std::{array, io};

use crate::limits::reserve;

/// Points, each with a finite position and a value for each of the cloud's fields.
///
/// Positions are `f64`, because a survey's coordinates need more digits than `f32` has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PointCloud {
    positions: Vec<[f64; 3]>,
    fields: Vec<String>,
    values: Vec<f32>,
    dropped: usize,
}

impl PointCloud {
    /// A cloud with these fields and no points yet.
    pub fn new(fields: Vec<String>) -> Self {
        Self { fields, ..Self::default() }
    }

    /// Adds a point, or counts it as dropped if its position is not finite.
    ///
    /// `value` gives its value for each field, by the field's number. The only error is exhausted memory.
    pub fn push(&mut self, position: [f64; 3], value: impl FnMut(usize) -> f32) -> io::Result<()> {
        if position.iter().all(|coordinate| coordinate.is_finite()) {
            self.reserve(1)?;
            self.positions.push(position);
            self.values.extend((0..self.fields.len()).map(value));
        } else {
            self.dropped += 1;
        }
        Ok(())
    }

    pub(crate) fn reserve(&mut self, points: usize) -> io::Result<()> {
        reserve(&mut self.positions, points)?;
        reserve(&mut self.values, points.saturating_mul(self.fields.len()))
    }

    /// The number of points.
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// Whether there are no points.
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    /// The number of points that were left out because they were not finite.
    pub fn dropped(&self) -> usize {
        self.dropped
    }

    /// Each point's x, y and z.
    pub fn positions(&self) -> &[[f64; 3]] {
        &self.positions
    }

    /// The names of a point's other values, in lower case. An unnamed one is `column4`, `column5` and so on.
    pub fn fields(&self) -> &[String] {
        &self.fields
    }

    /// The fields' values, point after point.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// The lowest and the highest x, y and z, unless there are no points.
    pub fn bounds(&self) -> Option<[[f64; 3]; 2]> {
        let widen = |[low, high]: [[f64; 3]; 2], point: &[f64; 3]| {
            [
                array::from_fn(|axis| low[axis].min(point[axis])),
                array::from_fn(|axis| high[axis].max(point[axis])),
            ]
        };
        Some(self.positions.iter().fold([*self.positions.first()?; 2], widen))
    }

    /// Keeps only the fields with these numbers, in this order, and drops the points at which one is not finite.
    ///
    /// # Panics
    ///
    /// If there is no field with one of the numbers.
    pub fn select(&self, fields: &[usize]) -> io::Result<Self> {
        let names = fields.iter().map(|&field| self.fields[field].clone()).collect();
        let mut selected = Self { dropped: self.dropped, ..Self::new(names) };
        selected.reserve(self.len())?;
        for (position, values) in self.points() {
            if fields.iter().all(|&field| values[field].is_finite()) {
                selected.push(position, |number| values[fields[number]])?;
            } else {
                selected.dropped += 1;
            }
        }
        Ok(selected)
    }

    /// Rows for a voxeliser: each point's x, y and z as seen from `origin`, and then its fields.
    ///
    /// The origin is subtracted before rounding, so the rows are precise wherever the cloud lies.
    pub fn to_rows(&self, origin: [f64; 3]) -> io::Result<Vec<f32>> {
        let mut rows = Vec::new();
        reserve(&mut rows, 3 * self.len() + self.values.len())?;
        for (position, values) in self.points() {
            rows.extend((0..3).map(|axis| (position[axis] - origin[axis]) as f32));
            rows.extend_from_slice(values);
        }
        Ok(rows)
    }

    pub(crate) fn points(&self) -> impl Iterator<Item = ([f64; 3], &[f32])> {
        let width = self.fields.len();
        let point = move |(number, &position)| (position, &self.values[number * width..][..width]);
        self.positions.iter().enumerate().map(point)
    }
}

/// Voxels as rows of integers: the batch index, then a cell on each of one to four axes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coords {
    /// All the values, row after row.
    pub values: Vec<i32>,
    /// The number of values in a row, from 2 to 5.
    pub columns: usize,
}
