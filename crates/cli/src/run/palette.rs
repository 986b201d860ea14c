//! The colours of labels.

use sparsefold_io::Color;

/// That of a point with no label.
pub const UNLABELLED: Color = [70, 60, 80];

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
