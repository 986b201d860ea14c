//! Points as a sensor's driver holds them, and reading them from a file.

use std::{
    ffi::{c_char, c_void},
    io,
};

use sparsefold_core::{FieldKind, PointField, PointLayout, invalid};
use sparsefold_io::{Cause, OpenOptions};
use sparsefold_net::{Error, Result};

use crate::{
    Memory, SPARSEFOLD_HOST, Status,
    arguments::{array, create, destroy, text},
};

/// The type of a point's field, which is little-endian. The numbers are those of ROS's `PointField`.
pub type FieldType = i32;
/// `int8_t`.
pub const SPARSEFOLD_FIELD_INT8: FieldType = 1;
/// `uint8_t`.
pub const SPARSEFOLD_FIELD_UINT8: FieldType = 2;
/// `int16_t`.
pub const SPARSEFOLD_FIELD_INT16: FieldType = 3;
/// `uint16_t`.
pub const SPARSEFOLD_FIELD_UINT16: FieldType = 4;
/// `int32_t`.
pub const SPARSEFOLD_FIELD_INT32: FieldType = 5;
/// `uint32_t`.
pub const SPARSEFOLD_FIELD_UINT32: FieldType = 6;
/// `float`.
pub const SPARSEFOLD_FIELD_FLOAT32: FieldType = 7;
/// `double`, which is rounded to `float`.
pub const SPARSEFOLD_FIELD_FLOAT64: FieldType = 8;

/// Where one of a point's values lies. It need not be aligned.
#[repr(C)]
pub struct Field {
    /// The bytes before it.
    pub offset: usize,
    /// Its type.
    pub datatype: FieldType,
}

/// A scan whose points are records of one size, as those of a ROS `PointCloud2` are. The caller may fill one in.
#[repr(C)]
pub struct Cloud {
    /// `count` records of `stride` bytes.
    pub data: *const c_void,
    /// Where those lie.
    pub memory: Memory,
    /// The number of points.
    pub count: usize,
    /// The bytes from one to the next.
    pub stride: usize,
    /// The number of values that the model gets of each.
    pub columns: usize,
    /// The field of each of those, in host memory: x, y, z, and then the others in the model's order.
    pub fields: *const Field,
}

impl Cloud {
    /// # Safety
    ///
    /// `fields` must be null, or have `columns` entries.
    pub(crate) unsafe fn layout(&self) -> Result<PointLayout> {
        let field = |(column, &Field { offset, datatype }): (usize, &Field)| {
            let (kind, size) = match datatype {
                SPARSEFOLD_FIELD_INT8 => (FieldKind::Signed, 1),
                SPARSEFOLD_FIELD_UINT8 => (FieldKind::Unsigned, 1),
                SPARSEFOLD_FIELD_INT16 => (FieldKind::Signed, 2),
                SPARSEFOLD_FIELD_UINT16 => (FieldKind::Unsigned, 2),
                SPARSEFOLD_FIELD_INT32 => (FieldKind::Signed, 4),
                SPARSEFOLD_FIELD_UINT32 => (FieldKind::Unsigned, 4),
                SPARSEFOLD_FIELD_FLOAT32 => (FieldKind::Float, 4),
                SPARSEFOLD_FIELD_FLOAT64 => (FieldKind::Float, 8),
                _ => {
                    return Err(invalid!(
                        "field {column} has the datatype {datatype}; use one of SPARSEFOLD_FIELD_*"
                    ));
                }
            };
            Ok(PointField { offset, size, kind })
        };
        // SAFETY: the caller promises it.
        let fields = unsafe { array("fields", self.fields, self.columns) }?;
        PointLayout::new(self.stride, fields.iter().enumerate().map(field).collect::<Result<_>>()?)
    }
}

/// A cloud with what it points to. C sees only the start.
#[repr(C)]
struct OwnedCloud {
    cloud: Cloud,
    _memory: (Vec<f32>, Vec<Field>),
}

fn read(path: &str, columns: usize, origin: [f64; 3]) -> Result<Box<OwnedCloud>> {
    let mut options = OpenOptions::default();
    options.reader.columns = Some(columns).filter(|&columns| columns > 0);
    let refused = |error: sparsefold_io::Error| match error.cause {
        Cause::Layout(_) => invalid!("{error}; state its number of columns"),
        _ => invalid!("{error}"),
    };
    let file = options.open(path).map_err(refused)?;
    let (points, usual) = (file.read().map_err(refused)?, file.header().usual_fields());
    let number =
        |&field: &usize| points.fields().iter().position(|name| *name == file.header().fields[field].name);
    let fields = Vec::from_iter(usual.iter().filter_map(number));
    let values =
        points.select(&fields).and_then(|points| points.to_rows(origin)).map_err(|error| {
            match error.kind() {
                io::ErrorKind::OutOfMemory => Error::OutOfMemory {
                    device: sparsefold_net::Selector::CPU,
                    bytes: size_of_val(points.values()),
                },
                _ => invalid!("could not read {path}: {error}"),
            }
        })?;
    let (columns, size) = (3 + fields.len(), size_of::<f32>());
    let fields = Vec::from_iter(
        (0..columns).map(|column| Field { offset: column * size, datatype: SPARSEFOLD_FIELD_FLOAT32 }),
    );
    let (data, count) = (values.as_ptr().cast(), values.len() / columns);
    let cloud = Cloud {
        data,
        memory: SPARSEFOLD_HOST,
        count,
        stride: columns * size,
        columns,
        fields: fields.as_ptr(),
    };
    Ok(Box::new(OwnedCloud { cloud, _memory: (values, fields) }))
}

/// Reads a point-cloud file in any format that `sparsefold run` reads, and makes `*cloud`, which is null after a failure.
///
/// It has the finite points as rows of `float`: x, y and z in metres as seen from `origin`, and then the intensity, the
/// ring and any unnamed columns. `origin` is in the file's coordinates, or null for zero. `columns` is the number of
/// values that each point of a raw `.bin` file has, or 0 for KITTI's and nuScenes'.
///
/// # Safety
///
/// `path` is terminated, `origin` is null or has three values, and `cloud` is writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_cloud_read(
    path: *const c_char,
    columns: usize,
    origin: *const f64,
    cloud: *mut *mut Cloud,
) -> Status {
    // SAFETY: the caller promises it, and an owned cloud starts with a cloud.
    unsafe {
        create("cloud", cloud.cast(), || {
            let origin = if origin.is_null() { &[0.0; 3] } else { array("origin", origin, 3)? };
            read(text("path", path)?, columns, [origin[0], origin[1], origin[2]])
        })
    }
}

/// Frees a cloud that `sparsefold_cloud_read` made, unless it is null.
///
/// # Safety
///
/// No other call uses it now or later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparsefold_cloud_free(cloud: *mut Cloud) {
    // SAFETY: the caller promises that it is the start of an owned cloud.
    unsafe { destroy(cloud.cast::<OwnedCloud>()) }
}
