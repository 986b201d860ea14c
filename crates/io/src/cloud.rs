//! What the readers return.

use std::io;

use crate::{
    Attribute, Cause, Field, Header, Scalar, Unit, Value,
    header::Kind,
    limits::{check_points, reserve},
    stream::Stream,
    summary::widen,
    units::{self, Units},
};

/// Points, each with a finite position and a value for each of the cloud's fields.
///
/// Positions are `f64`, because a survey's coordinates need more digits than `f32` has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PointCloud {
    positions: Vec<[f64; 3]>,
    fields: Vec<String>,
    values: Vec<f32>,
    /// It starts with one for each of `fields`.
    attributes: Vec<Attribute>,
    units: Units,
    dropped: usize,
    withheld: usize,
}

impl PointCloud {
    /// A cloud with these fields and no points yet.
    pub fn new(fields: Vec<String>) -> Self {
        let attributes = fields.iter().map(|name| Attribute::new(name, Scalar::F32)).collect();
        Self { fields, attributes, ..Self::default() }
    }

    pub(crate) fn collect(stream: Stream<'_>) -> Result<Self, Cause> {
        let Header { points, fields, units, .. } = &stream.header;
        check_points(points.unwrap_or(0))?;
        let rounded = fields.iter().take_while(|field| field.kind != Kind::Detail);
        let mut cloud = Self {
            fields: rounded.map(|field| field.name.clone()).collect(),
            attributes: fields.iter().map(|field| Attribute::new(&field.name, field.scalar)).collect(),
            units: *units,
            ..Self::default()
        };
        stream.for_each(|point| {
            if point.is_withheld {
                cloud.withheld += 1;
                return Ok(());
            }
            check_points(cloud.len() as u64 + 1)?;
            Ok(cloud.add(point.position, |field| point.rounded(field), |field, _| point.value(field))?)
        })?;
        Ok(cloud)
    }

    pub(crate) fn stream(&self) -> Stream<'_> {
        let fields = self.attributes.iter().map(|attribute| Field::new(attribute.name(), attribute.scalar()));
        let header = Header { units: self.units, ..Header::after_position(fields) };
        Stream::new(header.with_points(self.len() as u64), |sink| {
            self.positions.iter().enumerate().try_for_each(|(point, position)| {
                sink.push(|column| match position.get(column) {
                    Some(&coordinate) => Value::Float(coordinate),
                    None => self.attributes[column - 3].value(point),
                })
            })
        })
    }

    /// Adds a point, or counts it as dropped if its position is not finite.
    ///
    /// `value` gives its value for each field, by the field's number. The only error is exhausted memory.
    pub fn push(&mut self, position: [f64; 3], value: impl FnMut(usize) -> f32) -> io::Result<()> {
        self.add(position, value, |_, rounded| Value::Float(rounded.map_or(f64::NAN, f64::from)))
    }

    /// `exact` gives each attribute's value, by its number and the rounded value if it has one.
    fn add(
        &mut self,
        position: [f64; 3],
        rounded: impl FnMut(usize) -> f32,
        exact: impl Fn(usize, Option<f32>) -> Value,
    ) -> io::Result<()> {
        if !position.iter().all(|coordinate| coordinate.is_finite()) {
            self.dropped += 1;
            return Ok(());
        }
        let start = self.values.len();
        reserve(&mut self.positions, 1)?;
        reserve(&mut self.values, self.fields.len())?;
        self.positions.push(position);
        self.values.extend((0..self.fields.len()).map(rounded));
        let mut attributes = self.attributes.iter_mut().enumerate();
        attributes
            .try_for_each(|(at, attribute)| attribute.push(exact(at, self.values.get(start + at).copied())))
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

    /// The number of points that were left out because their LAS file marks them as withheld.
    pub fn withheld(&self) -> usize {
        self.withheld
    }

    /// The units of x, y and z, as far as they are known.
    pub fn units(&self) -> [Option<Unit>; 3] {
        self.units
    }

    /// Every field in its own type, and then those that have no `f32` form: a LAS file's time, flags and extra bytes.
    pub fn attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    /// The attribute with this name.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name() == name)
    }

    /// Each point's x, y and z, in the file's units.
    pub fn positions(&self) -> &[[f64; 3]] {
        &self.positions
    }

    /// The names of a point's other values, in lower case. An unnamed one is `column4`, `column5` and so on.
    pub fn fields(&self) -> &[String] {
        &self.fields
    }

    /// The fields' values, rounded to `f32`, point after point.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// The lowest and the highest x, y and z, unless there are no points.
    pub fn bounds(&self) -> Option<[[f64; 3]; 2]> {
        self.positions.iter().fold(None, |bounds, &position| Some(widen(bounds, position)))
    }

    /// Keeps only the fields with these numbers, in this order, and drops the points at which one is not finite.
    ///
    /// # Panics
    ///
    /// If there is no field with one of the numbers.
    pub fn select(&self, fields: &[usize]) -> io::Result<Self> {
        let names = fields.iter().map(|&field| self.fields[field].clone()).collect();
        let Self { units, dropped, withheld, .. } = *self;
        let empty = |&field: &usize| Attribute::new(&self.fields[field], self.attributes[field].scalar());
        let attributes = fields.iter().map(empty).collect();
        let mut selected = Self { attributes, units, dropped, withheld, ..Self::new(names) };
        for (point, (position, values)) in self.points().enumerate() {
            if fields.iter().all(|&field| values[field].is_finite()) {
                let exact = |number: usize, _| self.attributes[fields[number]].value(point);
                selected.add(position, |number| values[fields[number]], exact)?;
            } else {
                selected.dropped += 1;
            }
        }
        Ok(selected)
    }

    /// Rows for a voxeliser: each point's x, y and z in metres as seen from `origin`, and then its fields.
    ///
    /// The origin is subtracted before rounding, so the rows are precise wherever the cloud lies. It is in
    /// the file's units. Positions in degrees are an error.
    pub fn to_rows(&self, origin: [f64; 3]) -> io::Result<Vec<f32>> {
        let metres =
            units::metres(self.units).map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why))?;
        let mut rows = Vec::new();
        reserve(&mut rows, 3 * self.len() + self.values.len())?;
        for (position, values) in self.points() {
            rows.extend((0..3).map(|axis| ((position[axis] - origin[axis]) * metres[axis]) as f32));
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
