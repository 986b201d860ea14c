//! ASTM E57: scans in their scanners' frames, each with a pose and with fields of its own.

use std::{array, io::BufReader, iter};

use e57::{E57Reader, PointCloud as Scan, Quaternion, RecordDataType, RecordName, RecordValue, Transform};

use crate::{
    Cause, Crs, Field, Header, Scalar, Unit, Value,
    contents::Contents,
    error::{damaged, reject},
    limits::check_columns,
    stream::Stream,
};

pub const SIGNATURE: &[u8] = b"ASTM-E57";

pub fn open<'a>(contents: &'a Contents<'_>) -> Result<Stream<'a>, Cause> {
    let mut reader = E57Reader::new(BufReader::new(contents.cursor(0))).map_err(unreadable)?;
    let scans = reader.pointclouds();
    // A point takes at least a bit.
    let points = scans.iter().map(|scan| scan.records).fold(0, u64::saturating_add);
    if points / 8 > contents.len() {
        reject!("it is truncated: it promises {points} points, which {} bytes cannot hold", contents.len());
    }
    let fields = fields(&scans)?;
    let mut header = Header::after_position(fields.iter().cloned().chain([Field::new("scan", Scalar::U32)]));
    header.crs = reader.coordinate_metadata().and_then(Crs::parse);
    header.units = [Some(Unit::METRE); 3];
    header.unread.extend((!reader.images().is_empty()).then(|| "images".into()));

    Ok(Stream::new(header.with_points(points), move |sink| {
        for (number, scan) in (0..).zip(&scans).filter(|(_, scan)| scan.records > 0) {
            let geometry = Geometry::of(scan)?;
            let place = |field: &Field| {
                scan.prototype.iter().position(|record| name(&record.name) == Some(&field.spelling))
            };
            let places = Vec::from_iter(fields.iter().map(place));
            for values in reader.pointcloud_raw(scan).map_err(unreadable)? {
                let values = values.map_err(unreadable)?;
                let value = |place: usize| decode(&values[place], &scan.prototype[place].data_type);
                let position = geometry.position(|place| value(place).to_f64());
                sink.push(|column| match column.checked_sub(3).map(|field| places.get(field)) {
                    None => Value::Float(position[column]),
                    Some(Some(place)) => place.map_or(Value::MISSING, value),
                    Some(None) => Value::Unsigned(number),
                })?;
            }
        }
        Ok(())
    }))
}

/// The fields of all the scans. One that some scans lack, or hold in another type, is `f64`.
fn fields(scans: &[Scan]) -> Result<Vec<Field>, Cause> {
    let (mut fields, mut scans_before) = (Vec::<Field>::new(), 0);
    for scan in scans.iter().filter(|scan| scan.records > 0) {
        check_columns(fields.len().max(scan.prototype.len()))?;
        let own =
            scan.prototype.iter().filter_map(|record| Some((name(&record.name)?, scalar(&record.data_type))));
        let own = Vec::from_iter(own);
        for field in fields.iter_mut().filter(|field| !own.contains(&(&field.spelling, field.scalar))) {
            field.scalar = Scalar::F64;
        }
        for (name, scalar) in own {
            if fields.iter().all(|field| field.spelling != name) {
                fields.push(Field::new(name, if scans_before == 0 { scalar } else { Scalar::F64 }));
            }
        }
        scans_before += 1;
    }
    Ok(fields)
}

/// A field's name, unless it is a part of the position.
fn name(name: &RecordName) -> Option<&str> {
    use RecordName::*;
    Some(match name {
        CartesianX | CartesianY | CartesianZ | CartesianInvalidState => return None,
        SphericalRange | SphericalAzimuth | SphericalElevation | SphericalInvalidState => return None,
        Intensity => "intensity",
        IsIntensityInvalid => "intensity_invalid",
        ColorRed => "red",
        ColorGreen => "green",
        ColorBlue => "blue",
        IsColorInvalid => "color_invalid",
        RowIndex => "row_index",
        ColumnIndex => "column_index",
        ReturnCount => "return_count",
        ReturnIndex => "return_index",
        TimeStamp => "time",
        IsTimeStampInvalid => "time_invalid",
        Unknown { name, .. } => name,
    })
}

fn scalar(kind: &RecordDataType) -> Scalar {
    use Scalar::*;
    match *kind {
        RecordDataType::Single { .. } => F32,
        RecordDataType::Double { .. } | RecordDataType::ScaledInteger { .. } => F64,
        RecordDataType::Integer { min, max } => {
            let holds =
                |scalar: &Scalar| [min, max].iter().all(|&end| scalar.encode(Value::Signed(end)).is_some());
            [U8, U16, I32, U32].into_iter().find(holds).unwrap_or(I64)
        }
    }
}

fn decode(value: &RecordValue, kind: &RecordDataType) -> Value {
    match *value {
        RecordValue::Integer(value) => Value::Signed(value),
        _ => value.to_f64(kind).map_or(Value::MISSING, Value::Float),
    }
}

/// How a scan's values give a position.
struct Geometry {
    coordinates: [usize; 3],
    is_spherical: bool,
    /// The value that is not 0 for a ray with no return.
    state: Option<usize>,
    rotation: [[f64; 3]; 3],
    shift: [f64; 3],
}

impl Geometry {
    fn of(scan: &Scan) -> Result<Self, Cause> {
        use RecordName::*;
        // The decoder would make such points without end.
        let is_constant = |kind: &RecordDataType| match *kind {
            RecordDataType::Integer { min, max } | RecordDataType::ScaledInteger { min, max, .. } => {
                min >= max
            }
            _ => false,
        };
        if scan.prototype.iter().all(|record| is_constant(&record.data_type)) {
            reject!("it has a scan whose points hold no data");
        }
        let place = |name| scan.prototype.iter().position(|record| record.name == name);
        let places = |[a, b, c]: [RecordName; 3]| Some([place(a)?, place(b)?, place(c)?]);
        let cartesian = places([CartesianX, CartesianY, CartesianZ]);
        let Some(coordinates) = cartesian.or(places([SphericalRange, SphericalAzimuth, SphericalElevation]))
        else {
            reject!("it has a scan with neither Cartesian nor spherical coordinates");
        };
        let state = place(if cartesian.is_some() { CartesianInvalidState } else { SphericalInvalidState });

        let Transform { rotation: Quaternion { w, x, y, z }, translation } =
            scan.transform.clone().unwrap_or_default();
        // A quaternion of zeros, which some writers leave, turns nothing.
        let twice =
            Some(2.0 / (w * w + x * x + y * y + z * z)).filter(|twice| twice.is_finite()).unwrap_or(0.0);
        let rotation = [
            [1.0 - twice * (y * y + z * z), twice * (x * y - z * w), twice * (x * z + y * w)],
            [twice * (x * y + z * w), 1.0 - twice * (x * x + z * z), twice * (y * z - x * w)],
            [twice * (x * z - y * w), twice * (y * z + x * w), 1.0 - twice * (x * x + y * y)],
        ];
        let shift = [translation.x, translation.y, translation.z];
        Ok(Self { coordinates, is_spherical: cartesian.is_none(), state, rotation, shift })
    }

    fn position(&self, value: impl Fn(usize) -> f64) -> [f64; 3] {
        if self.state.is_some_and(|state| value(state) != 0.0) {
            return [f64::NAN; 3];
        }
        let [x, y, z] = match self.coordinates.map(value) {
            [range, azimuth, elevation] if self.is_spherical => {
                let level = range * elevation.cos();
                [level * azimuth.cos(), level * azimuth.sin(), range * elevation.sin()]
            }
            cartesian => cartesian,
        };
        array::from_fn(|axis| {
            let [a, b, c] = self.rotation[axis];
            a * x + b * y + c * z + self.shift[axis]
        })
    }
}

fn unreadable(error: e57::Error) -> Cause {
    let causes = iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let text = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
    damaged!("it is truncated or damaged: {:.300}", text.replace(char::is_control, " "))
}
