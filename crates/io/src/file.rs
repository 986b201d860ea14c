//! A file whose points are read as a stream, as often as needed.

use std::{
    borrow::Cow,
    fmt,
    path::{Path, PathBuf},
};

use crate::{
    Axes, Cause, Error, Header, Point, PointCloud, Reader, Unit, contents::Contents, error::damaged, formats,
    stream::Stream,
};

/// Everything that a caller may state about a file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// The layout of a raw scan, and the decimal mark of a table of text.
    pub reader: Reader,
    /// The columns that are x, y and z, in any format but LAS, E57, PTX and OBJ.
    pub axes: Option<Axes>,
    /// The units of x, y and z, in place of any that the file states.
    pub units: Option<[Unit; 3]>,
}

impl OpenOptions {
    /// Reads the header of a file in any of the formats of [`Reader::read`].
    pub fn open(&self, path: impl AsRef<Path>) -> Result<PointFile<'static>, Error> {
        let path = path.as_ref();
        Contents::open(path).and_then(|contents| self.start(path, contents)).map_err(|cause| cause.of(path))
    }

    /// The same for the contents of a file with this name.
    pub fn parse<'a>(&self, name: impl AsRef<Path>, bytes: &'a [u8]) -> Result<PointFile<'a>, Error> {
        let name = name.as_ref();
        self.start(name, Contents::Memory(bytes.into())).map_err(|cause| cause.of(name))
    }

    fn start<'a>(&self, path: &Path, contents: Contents<'a>) -> Result<PointFile<'a>, Cause> {
        let mut header = formats::open(path, &contents, self)?.header;
        header.units = self.units.map_or(header.units, |units| units.map(Some));
        Ok(PointFile { path: path.into(), header, points: Points::File(contents, self.clone()) })
    }
}

impl From<Reader> for OpenOptions {
    fn from(reader: Reader) -> Self {
        Self { reader, ..Self::default() }
    }
}

/// A point cloud that need not fit in memory.
///
/// ```
/// use sparsefold_io::{OpenOptions, Value};
///
/// let file = OpenOptions::default().parse("a.csv", b"x,y,z,time\n1,2,3,300000001.125\n")?;
/// file.for_each(|point| {
///     assert_eq!((point.position, point.value(0)), ([1.0, 2.0, 3.0], Value::Float(300000001.125)));
///     Ok::<_, sparsefold_io::Error>(())
/// })?;
/// # Ok::<(), sparsefold_io::Error>(())
/// ```
pub struct PointFile<'a> {
    path: PathBuf,
    header: Header,
    points: Points<'a>,
}

enum Points<'a> {
    File(Contents<'a>, OpenOptions),
    Cloud(Cow<'a, PointCloud>),
}

impl<'a> PointFile<'a> {
    /// A cloud in the place of a file.
    #[doc(hidden)]
    pub fn of_cloud(cloud: Cow<'a, PointCloud>) -> Self {
        let header = cloud.stream().header;
        Self { path: PathBuf::new(), header, points: Points::Cloud(cloud) }
    }

    /// The same points, in the units and the reference system of another file.
    #[doc(hidden)]
    pub fn in_frame_of(mut self, other: &Header) -> Self {
        (self.header.units, self.header.crs) = (other.units, other.crs.clone());
        self
    }

    /// What it says of its points.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Shows every point to `visit`, in the file's order, and stops at the first error.
    ///
    /// That includes the points that are withheld or not finite. Damage is found when the reader comes to it.
    pub fn for_each<E: From<Error>>(
        &self,
        mut visit: impl FnMut(&Point<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut failure = None;
        let read = self.stream().and_then(|stream| {
            stream.for_each(|point| {
                visit(point).map_err(|error| {
                    failure = Some(error);
                    damaged!("the visitor failed")
                })
            })
        });
        failure.map_or_else(|| read.map_err(|cause| cause.of(&self.path).into()), Err)
    }

    /// Reads all the points into memory.
    pub fn read(&self) -> Result<PointCloud, Error> {
        self.stream().and_then(PointCloud::collect).map_err(|cause| cause.of(&self.path))
    }

    pub(crate) fn contents(&self) -> Option<&Contents<'a>> {
        if let Points::File(contents, _) = &self.points { Some(contents) } else { None }
    }

    fn stream(&self) -> Result<Stream<'_>, Cause> {
        let mut stream = match &self.points {
            Points::File(contents, options) => formats::open(&self.path, contents, options)?,
            Points::Cloud(cloud) => cloud.stream(),
        };
        if (&stream.header.fields, stream.header.points) != (&self.header.fields, self.header.points) {
            return Err(damaged!("it changed while it was being read"));
        }
        stream.header.units = self.header.units;
        Ok(stream)
    }
}

impl fmt::Debug for PointFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PointFile").field("path", &self.path).finish_non_exhaustive()
    }
}
