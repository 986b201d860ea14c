//! From a file's rows, whose columns come in any order, to a cloud.

use crate::{
    Cause, PointCloud,
    limits::{check_columns, check_points},
    names,
};

pub struct Builder {
    /// The columns of x, y and z, and those of the cloud's fields.
    axes: [usize; 3],
    fields: Vec<usize>,
    cloud: PointCloud,
}

impl Builder {
    /// For rows with these columns. Those with an empty name are left out.
    pub fn new(names: &[String]) -> Result<Self, Cause> {
        check_columns(names.len())?;
        let axes = names::axes(names)?;
        let is_field = |column: &usize| !axes.contains(column) && !names[*column].is_empty();
        let fields: Vec<_> = (0..names.len()).filter(is_field).collect();
        let cloud = PointCloud::new(fields.iter().map(|&column| names::tidy(&names[column])).collect());
        Ok(Self { axes, fields, cloud })
    }

    /// Makes room for points that the file has been found large enough to hold.
    pub fn reserve(&mut self, points: u64) -> Result<(), Cause> {
        check_points(points)?;
        Ok(self.cloud.reserve(points as usize)?)
    }

    /// Adds a row, of which `value` gives each column.
    pub fn push(&mut self, value: impl Fn(usize) -> f64) -> Result<(), Cause> {
        check_points(self.rows() + 1)?;
        Ok(self.cloud.push(self.axes.map(&value), |field| value(self.fields[field]) as f32)?)
    }

    pub fn rows(&self) -> u64 {
        (self.cloud.len() + self.cloud.dropped()) as u64
    }

    pub fn finish(self) -> PointCloud {
        self.cloud
    }
}
