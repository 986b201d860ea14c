//! A bird's-eye view of a cloud.

use std::io::{self, Write};

use super::Color;
use crate::PointCloud;

const SIDE: usize = 1024;
const BACKGROUND: Color = [16, 18, 22];
/// The pixels across a point's dot.
const DOT: usize = 2;

pub fn write(file: &mut dyn Write, cloud: &PointCloud, color: impl Fn(&[f32]) -> Color) -> io::Result<()> {
    let [(x_middle, width), (y_middle, height)] = [0, 1].map(|axis| span(cloud.positions(), axis));
    let scale = SIDE as f64 / (1.25 * width.max(height)).max(1e-9);
    let pixel = |distance: f64| {
        let pixel = distance * scale + (SIDE - DOT) as f64 / 2.0;
        (0.0..=(SIDE - DOT) as f64).contains(&pixel).then_some(pixel as usize)
    };

    // The highest point over a pixel is the one that shows.
    let (mut pixels, mut heights) = (vec![BACKGROUND; SIDE * SIDE], vec![f64::NEG_INFINITY; SIDE * SIDE]);
    for ([x, y, z], values) in cloud.points() {
        let Some((row, column)) = pixel(y_middle - y).zip(pixel(x - x_middle)) else { continue };
        for at in (0..DOT * DOT).map(|part| (row + part / DOT) * SIDE + column + part % DOT) {
            if z > heights[at] {
                (pixels[at], heights[at]) = (color(values), z);
            }
        }
    }

    let mut encoder = png::Encoder::new(file, SIDE as u32, SIDE as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels.as_flattened())?;
    Ok(writer.finish()?)
}

/// The middle and the length of the points along an axis, without the few that would make the rest a speck.
fn span(positions: &[[f64; 3]], axis: usize) -> (f64, f64) {
    let mut sample: Vec<_> =
        positions.iter().step_by(positions.len() / 100_000 + 1).map(|point| point[axis]).collect();
    sample.sort_unstable_by(f64::total_cmp);
    let strays = sample.len() / 200;
    let ends = sample.get(strays).zip(sample.iter().nth_back(strays));
    ends.map_or((0.0, 0.0), |(&low, &high)| (low.midpoint(high), high - low))
}
