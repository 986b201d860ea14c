//! A bird's-eye view of a cloud, with a legend and a scale bar.

mod canvas;

use std::io::{self, Write};

use self::canvas::{Canvas, LETTER, SIDE};
use super::{Color, export::Rows};

const BACKGROUND: Color = [16, 18, 22];
const INK: Color = [225, 225, 225];
/// The pixels across a point's dot, and around the legend's and the bar's parts.
const DOT: usize = 2;
const GAP: usize = 8;

pub fn write(file: &mut dyn Write, rows: &mut Rows<'_>) -> io::Result<()> {
    // The few farthest points are left out, since they would make the rest a speck.
    const STRAYS: f64 = 0.005;
    let metres = rows.header().metres().ok();
    let stretch = metres.unwrap_or([1.0; 3]);
    let [(x_middle, width), (y_middle, height)] = [0, 1].map(|axis| {
        let [low, high] = [STRAYS, 1.0 - STRAYS].map(|share| rows.export.summary.quantile(axis, share));
        (low.midpoint(high), (high - low) * stretch[axis])
    });
    let scale = SIDE as f64 / Some(1.25 * width.max(height)).filter(|side| side.is_normal()).unwrap_or(1.0);
    let pixel = |distance: f64| {
        let pixel = distance * scale + (SIDE - DOT) as f64 / 2.0;
        (0.0..=(SIDE - DOT) as f64).contains(&pixel).then_some(pixel as usize)
    };

    // The highest point over a pixel is the one that shows.
    let (mut canvas, mut heights) = (Canvas::new(BACKGROUND), vec![f64::NEG_INFINITY; SIDE * SIDE]);
    rows.for_each(false, |point| {
        let [x, y, z] = point.point.position;
        if let Some((row, column)) =
            pixel((y_middle - y) * stretch[1]).zip(pixel((x - x_middle) * stretch[0]))
        {
            for at in (0..DOT * DOT).map(|part| (row + part / DOT) * SIDE + column + part % DOT) {
                if z > heights[at] {
                    (canvas.0[at], heights[at]) = (point.color, z);
                }
            }
        }
        Ok(())
    })?;

    draw_legend(&mut canvas, rows.export.legend);
    if metres.is_some() && rows.len(false) > 0 {
        draw_scale_bar(&mut canvas, scale);
    }
    canvas.encode(file)
}

/// Draws it in the top left corner.
fn draw_legend(canvas: &mut Canvas, legend: &[(String, Color)]) {
    const MOST_LINES: usize = 32;
    const MOST_LETTERS: usize = 20;
    let shown = if legend.len() > MOST_LINES { MOST_LINES - 1 } else { legend.len() };
    let entries = legend[..shown].iter().map(|(name, color)| (format!("{name:.MOST_LETTERS$}"), *color));
    let more = (shown < legend.len()).then(|| (format!("and {} more", legend.len() - shown), BACKGROUND));
    let lines = Vec::from_iter(entries.chain(more));
    let Some(letters) = lines.iter().map(|(name, _)| name.chars().count()).max() else { return };
    let step = LETTER + GAP;
    canvas.fill([0, 0], [step + letters * LETTER + 2 * GAP, lines.len() * step + GAP], BACKGROUND);
    for (line, (name, color)) in lines.iter().enumerate() {
        canvas.fill([GAP, GAP + line * step], [LETTER; 2], *color);
        canvas.text([GAP + step, GAP + line * step], name, INK);
    }
}

/// Draws it in the bottom left corner. Its length is 1, 2 or 5 times a power of ten, and up to a quarter of the side.
fn draw_scale_bar(canvas: &mut Canvas, pixels_per_metre: f64) {
    const THICKNESS: usize = 4;
    let most = SIDE as f64 / 4.0 / pixels_per_metre;
    let power = most.log10().floor();
    let digit = [5.0, 2.0].into_iter().find(|digit| digit * 10f64.powf(power) <= most).unwrap_or(1.0);
    let metres = digit * 10f64.powf(power);
    let text = match metres {
        1000.0.. => format!("{:.0} km", metres / 1000.0),
        _ => format!("{metres:.0$} m", -power.min(0.0) as usize),
    };
    let (len, top) = ((metres * pixels_per_metre).round() as usize, SIDE - 3 * GAP - LETTER - THICKNESS);
    canvas.fill([0, top], [len.max(text.len() * LETTER) + 2 * GAP, SIDE], BACKGROUND);
    canvas.text([GAP, top + GAP], &text, INK);
    canvas.fill([GAP, SIDE - GAP - THICKNESS], [len, THICKNESS], INK);
}
