//! What the readers return.

/// Points with the same number of values each: x, y, z, and then any others.
#[derive(Clone, Debug, PartialEq)]
pub struct PointCloud {
    pub(crate) values: Vec<f32>,
    pub(crate) columns: usize,
}

impl PointCloud {
    /// The number of points.
    pub fn len(&self) -> usize {
        self.values.len() / self.columns
    }

    /// Whether there are no points.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The number of values in a point, which is at least 3.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// All the values, point after point.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// Removes the points that have an infinite or NaN value, and returns their number.
    pub fn drop_non_finite(&mut self) -> usize {
        let (before, mut kept) = (self.len(), 0);
        for start in (0..self.values.len()).step_by(self.columns) {
            let point = start..start + self.columns;
            if self.values[point.clone()].iter().all(|value| value.is_finite()) {
                self.values.copy_within(point, kept);
                kept += self.columns;
            }
        }
        self.values.truncate(kept);
        before - self.len()
    }
}

impl From<Vec<[f32; 4]>> for PointCloud {
    /// Points of x, y, z and intensity.
    fn from(points: Vec<[f32; 4]>) -> Self {
        Self { values: points.into_flattened(), columns: 4 }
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
