//! A network's output as points with labels and colours.

use std::array;

use anyhow::{Result, ensure};
use sparsefold::Device;
use sparsefold_io::{Color, PointCloud};
use sparsefold_net::Output;

use crate::scan::{Input, Scan};

/// The label of a point that lies in no voxel.
const NO_LABEL: f32 = -1.0;

const PALETTE: [(&str, Color); 10] = [
    ("grey", [150, 150, 150]),
    ("blue", [60, 130, 255]),
    ("orange", [255, 140, 40]),
    ("green", [70, 200, 90]),
    ("red", [230, 50, 60]),
    ("purple", [165, 100, 240]),
    ("yellow", [245, 220, 60]),
    ("cyan", [60, 215, 225]),
    ("pink", [250, 140, 200]),
    ("brown", [150, 100, 60]),
];

/// Labels past the palette get its colours again, darker each time.
pub fn color(label: usize) -> Color {
    let shade = 4 - label / PALETTE.len() % 3;
    PALETTE[label % PALETTE.len()].1.map(|value| (usize::from(value) * shade / 4) as u8)
}

pub fn color_name(label: usize) -> String {
    let [red, green, blue] = color(label);
    PALETTE.get(label).map_or_else(|| format!("#{red:02x}{green:02x}{blue:02x}"), |&(name, _)| name.into())
}

/// A point's label, by the values of its fields.
pub fn label(values: &[f32]) -> Option<usize> {
    (values[0] != NO_LABEL).then_some(values[0] as usize)
}

pub fn point_color(values: &[f32]) -> Color {
    label(values).map_or([70, 60, 80], color)
}

/// The scan's points if the output has a row for each input voxel, and otherwise the middle of each row's cell.
///
/// The first field is the label: the row's largest channel. The channels follow, if `with_channels`.
pub fn points(
    device: &Device,
    scan: &Scan,
    input: &Input,
    output: &Output,
    values: &[f32],
    with_channels: bool,
) -> Result<PointCloud> {
    let channels = output.features.columns();
    let kept = if with_channels { channels } else { 0 };
    let names = ["label".into()].into_iter().chain((0..kept).map(|channel| format!("channel{channel}")));
    let mut cloud = PointCloud::new(names.collect());
    let largest =
        |row: &[f32]| (0..channels).rev().max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap_or(0) as f32;
    let labels: Vec<_> = values.chunks(channels).map(largest).collect();
    let mut push = |position, row: Option<usize>| {
        cloud.push(position, |field| match (row, field) {
            (None, 0) => NO_LABEL,
            (None, _) => f32::NAN,
            (Some(row), 0) => labels[row],
            (Some(row), _) => values[row * channels + field - 1],
        })
    };

    let coords = device.download::<i32>(output.sites.coords())?;
    let [inner, outer] = [&input.sites, &output.sites].map(|sites| sites.grid().shape());
    if inner == outer && coords == device.download::<i32>(input.sites.coords())? {
        for (&position, id) in scan.cloud.positions().iter().zip(device.download::<i32>(&input.ids)?) {
            push(position, usize::try_from(id).ok())?;
        }
        return Ok(cloud);
    }
    ensure!(outer.len() <= 3, "the output's cells have {} axes, so they are not places", outer.len());
    let (low, size) = (scan.voxelizer().low(), scan.voxelizer().size());
    for (row, site) in coords.chunks(1 + outer.len()).enumerate() {
        // The output's grid spans the same box as the input's. Their axes are the points' in reverse.
        let offset = |axis: usize| {
            let Some(reverse) = outer.len().checked_sub(axis + 1) else { return 0.0 };
            let step = f64::from(size[axis]) * f64::from(inner[reverse]) / f64::from(outer[reverse]);
            f64::from(low[axis]) + (f64::from(site[1 + reverse]) + 0.5) * step
        };
        push(array::from_fn(|axis| scan.origin[axis] + offset(axis)), Some(row))?;
    }
    Ok(cloud)
}
