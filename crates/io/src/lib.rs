//! Point-cloud files, in and out. A reader gives the values that the file holds, or an error that names the
//! cause. It never guesses between two readings, and allocates nothing on a header's word alone.
//!
//! ```
//! use sparsefold_io::Reader;
//!
//! // `read_points("survey.csv")` does the same for a file.
//! let cloud = Reader::default().parse("survey.csv", b"Z;Y;X;Class\n170,76;4320978,61;289814,15;2\n")?;
//! assert_eq!(cloud.positions(), [[289814.15, 4320978.61, 170.76]]);
//! assert_eq!(cloud.fields(), ["class"]);
//!
//! // Devices compute in `f32`, which is precise only near the origin.
//! assert_eq!(cloud.to_rows([289800.0, 4320900.0, 100.0])?, [14.15, 78.61, 70.76, 2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod attribute;
mod cloud;
mod contents;
mod crs;
mod error;
mod file;
mod formats;
mod header;
mod limits;
mod names;
mod reader;
mod record;
mod scalar;
mod source;
mod stream;
mod summary;
mod units;
mod value;
mod write;

pub use attribute::Attribute;
pub use cloud::{Coords, PointCloud};
pub use crs::Crs;
pub use error::{Cause, Error};
pub use file::{OpenOptions, PointFile};
pub use header::{Field, Header};
pub use names::Axes;
pub use reader::{Reader, read_coords, read_points};
pub use scalar::Scalar;
pub use stream::Point;
#[doc(hidden)]
pub use summary::Summary;
pub use units::Unit;
pub use value::Value;
#[doc(hidden)]
pub use write::Export;
pub use write::{Color, OutputFormat, write_atomically};
