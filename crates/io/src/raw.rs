//! Scans that are nothing but little-endian `f32` values.
//!
//! With no header, any file parses. So the values are checked for the signs of another layout.

use crate::{Cause, PointCloud, error::reject, with_room};

/// The values of each point. The first four are x, y, z and intensity.
#[derive(Clone, Copy)]
pub struct Layout {
    name: &'static str,
    columns: usize,
}

pub const KITTI: Layout = Layout { name: "a KITTI scan (float32 x, y, z, intensity)", columns: 4 };
pub const NUSCENES: Layout =
    Layout { name: "a nuScenes scan (float32 x, y, z, intensity, ring)", columns: 5 };

/// How other files start that are sometimes given a scan's name.
const SIGNATURES: &[(&[u8], &str)] = &[
    (b"\x93NUMPY", "a NumPy array"),
    (b"\x1f\x8b\x08", "a gzip archive"),
    (b"PK\x03\x04", "a zip archive"),
    (b"LASF", "a LAS file"),
    (b"ply\n", "a PLY file"),
    (b"ply\r", "a PLY file"),
    (b"# .PCD", "a PCD file"),
];

pub fn parse(bytes: &[u8], Layout { name, columns }: Layout) -> Result<PointCloud, Cause> {
    let (len, point_len) = (bytes.len(), 4 * columns);
    if len == 0 {
        reject!("it is empty; it should be {name}");
    }
    if let Some((_, kind)) = SIGNATURES.iter().find(|(signature, _)| bytes.starts_with(signature)) {
        reject!("it is {kind}; convert it to {name}");
    }
    if str::from_utf8(bytes).is_ok_and(|text| text.chars().all(|c| c.is_whitespace() || !c.is_control())) {
        reject!("it holds text; convert it to {name}");
    }
    if len % point_len != 0 {
        reject!(
            "its {len} bytes are not a whole number of {point_len}-byte points; it is truncated, or is not {name}"
        );
    }
    let mut values = with_room(len / 4)?;
    values.extend(bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)));

    let finite = || values.chunks_exact(columns).filter(|point| point.iter().all(|value| value.is_finite()));
    let is_common = |is_odd: fn(&&[f32]) -> bool| finite().filter(is_odd).count() > finite().count() / 10;
    if finite().next().is_none() {
        reject!("none of its points is finite; check that it is {name}");
    }
    if is_common(|point| !point[..3].iter().all(is_a_length)) {
        reject!(
            "many of its coordinates are absurdly large or small, as with another value type; convert it to {name}"
        );
    }
    if let Some(likely) = other_period(&values, columns) {
        reject!(
            "its values repeat their pattern every {likely}, as with another number of columns; convert it to {name}"
        );
    }
    if is_common(|point| point[3] < 0.0) {
        reject!(
            "many of its intensities are negative, as with another number of columns; convert it to {name}"
        );
    }
    Ok(PointCloud { values, columns })
}

/// A number of columns that fits much better: values resemble those of their own column in the next point.
fn other_period(values: &[f32], columns: usize) -> Option<usize> {
    const LEAST_SAMPLE: usize = 256;
    let sample = &values[..values.len().min(1 << 16)];
    let roughness = |period: usize| {
        let steps = sample.iter().zip(&sample[period..]).map(|(a, b)| f64::from(a - b).abs());
        steps.filter(|step| step.is_finite()).sum::<f64>()
    };
    let own = (sample.len() >= LEAST_SAMPLE).then(|| roughness(columns))?;
    let others = (3..=9).filter(|period| period % columns != 0).map(|period| (period, roughness(period)));
    let (period, best) = others.min_by(|a, b| a.1.total_cmp(&b.1))?;
    (best < own / 4.0).then_some(period)
}

/// Whether a coordinate could be a measurement in any usual unit, or the rounding error of one that is zero.
fn is_a_length(value: &f32) -> bool {
    *value == 0.0 || (1e-24..1e12).contains(&value.abs())
}
