//! A cloud as binary PLY with colours.

use std::io::{self, Write};

use super::Color;
use crate::PointCloud;

pub fn write(file: &mut dyn Write, cloud: &PointCloud, color: impl Fn(&[f32]) -> Color) -> io::Result<()> {
    let fits_float = cloud.positions().as_flattened().iter().all(|&value| f64::from(value as f32) == value);
    let axes = ["x", "y", "z"].map(|name| (if fits_float { "float" } else { "double" }, name));
    let colors = ["red", "green", "blue"].map(|name| ("uchar", name));
    let fields = cloud.fields().iter().map(|name| ("float", name.as_str()));
    writeln!(file, "ply\nformat binary_little_endian 1.0\nelement vertex {}", cloud.len())?;
    for (scalar, name) in axes.into_iter().chain(colors).chain(fields) {
        writeln!(file, "property {scalar} {}", name.replace(|letter: char| !letter.is_ascii_graphic(), "_"))?;
    }
    writeln!(file, "end_header")?;

    let mut record = Vec::new();
    cloud.points().try_for_each(|(position, values)| {
        record.clear();
        match fits_float {
            true => record.extend(position.map(|value| (value as f32).to_le_bytes()).as_flattened()),
            false => record.extend(position.map(f64::to_le_bytes).as_flattened()),
        }
        record.extend(color(values));
        record.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        file.write_all(&record)
    })
}
