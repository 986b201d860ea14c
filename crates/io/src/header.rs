//! What is known of a file before its points are read.

use crate::{
    Axes, Cause, Crs, Scalar,
    formats::las,
    limits::check_columns,
    names,
    units::{self, Units},
};

/// One of the values that each point of a file has.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Field {
    /// Its name in lower case. An unnamed one is `column4`, `column5` and so on.
    pub name: String,
    /// Its type. That of a table of text is `f64`, or a 64-bit integer where that would lose digits.
    pub scalar: Scalar,
    /// Its name as the file spells it.
    pub(crate) spelling: String,
    /// Its place in the file's rows.
    pub(crate) column: usize,
    pub(crate) kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Number,
    /// A number that a cloud holds only in its own type, and not among its rows of `f32`.
    Detail,
    /// PCD's `0xAARRGGBB`. Its value is that integer, though the file may call it a float.
    PackedColor {
        is_float: bool,
    },
    /// The first of a run of numbers that the file declares as one array.
    Array {
        name: String,
        len: usize,
    },
    /// A column of a table that holds words.
    Words,
    /// Something that is not read, such as a list, or padding if it has no name.
    Unread,
}

impl Field {
    pub(crate) fn new(spelling: impl Into<String>, scalar: Scalar) -> Self {
        let spelling = spelling.into();
        Self { name: names::tidy(&spelling), scalar, spelling, column: 0, kind: Kind::Number }
    }

    pub(crate) fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }
}

/// What a file says of its points.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Header {
    /// Their number, if it is known before they are read.
    pub points: Option<u64>,
    /// The numbers that each has beside x, y and z.
    pub fields: Vec<Field>,
    /// The units of x, y and z, as far as the file or the caller states them.
    pub units: Units,
    /// Their reference system.
    pub crs: Option<Crs>,
    pub(crate) axes: [Field; 3],
    /// The columns of words, which only a table can hold.
    pub(crate) words: Vec<Field>,
    /// The names of whatever else the file holds, such as a mesh's faces.
    pub(crate) unread: Vec<String>,
    /// The width and the height of an organised cloud.
    pub(crate) image: Option<[u64; 2]>,
    /// PCD's translation and quaternion.
    pub(crate) viewpoint: Option<[f64; 7]>,
    pub(crate) las: Option<Box<las::Preamble>>,
}

impl Header {
    /// For rows with these columns, among which x, y and z are `chosen` or else have their usual names.
    pub(crate) fn find(columns: Vec<Field>, chosen: Option<&Axes>) -> Result<Self, Cause> {
        check_columns(columns.len())?;
        let name = |field: &Field| if field.kind == Kind::Unread { "" } else { &*field.spelling }.to_owned();
        let names = Vec::from_iter(columns.iter().map(name));
        let axes = names::axes(&names, chosen)?;
        Ok(Self { units: axes.map(|axis| names::unit(&names[axis])), ..Self::new(columns, axes) })
    }

    /// For rows with these columns, of which `axes` are x, y and z.
    pub(crate) fn new(mut columns: Vec<Field>, axes: [usize; 3]) -> Self {
        columns.iter_mut().enumerate().for_each(|(column, field)| field.column = column);
        let (mut fields, mut words, mut unread) = (Vec::new(), Vec::new(), Vec::new());
        for field in columns.iter().filter(|field| !axes.contains(&field.column) && !field.name.is_empty()) {
            match field.kind {
                Kind::Words => words.push(field.clone()),
                Kind::Unread => unread.push(field.name.clone()),
                _ => fields.push(field.clone()),
            }
        }
        let (axes, units) = (axes.map(|axis| columns[axis].clone()), [None; 3]);
        Self {
            points: None,
            fields,
            units,
            crs: None,
            axes,
            words,
            unread,
            image: None,
            viewpoint: None,
            las: None,
        }
    }

    /// For rows that start with x, y and z in `f64`.
    pub(crate) fn after_position(fields: impl IntoIterator<Item = Field>) -> Self {
        let axes = ["x", "y", "z"].map(|name| Field::new(name, Scalar::F64));
        Self::new(axes.into_iter().chain(fields).collect(), [0, 1, 2])
    }

    pub(crate) fn with_points(self, points: u64) -> Self {
        Self { points: Some(points), ..self }
    }

    /// The metres in one unit of x, of y and of z. An axis with no unit has that of the others, or else the metre.
    ///
    /// It is an error if the positions are in degrees.
    pub fn metres(&self) -> Result<[f64; 3], Cause> {
        units::metres(self.units).map_err(Cause::Format)
    }

    /// The numbers of the fields that a network gets unless others are named: the intensity, the ring, and unnamed columns.
    #[doc(hidden)]
    pub fn usual_fields(&self) -> Vec<usize> {
        let find = |name: &str| self.fields.iter().position(|field| field.name == name);
        let intensity = ["intensity", "scalar_intensity", "reflectance"].into_iter().find_map(find);
        let unnamed = (0..self.fields.len()).filter(|&field| self.fields[field].name.starts_with("column"));
        intensity.into_iter().chain(find("ring")).chain(unnamed).collect()
    }

    /// The scale and the offset that make positions of a LAS file's integers.
    pub fn scale_and_offset(&self) -> Option<[[f64; 3]; 2]> {
        self.las.as_ref().map(|las| [las.header.scale, las.header.offset])
    }
}
