//! A square of pixels, with boxes and text to draw on it.

use std::io::{self, Write};

use font8x8::{BASIC_FONTS, GREEK_FONTS, LATIN_FONTS, UnicodeFonts};

use crate::Color;

pub const SIDE: usize = 1024;
/// The pixels across one pixel of the font, and across a letter.
const ZOOM: usize = 2;
pub const LETTER: usize = 8 * ZOOM;

pub struct Canvas(pub Vec<Color>);

impl Canvas {
    pub fn new(background: Color) -> Self {
        Self(vec![background; SIDE * SIDE])
    }

    /// Fills a box, as far as it lies within the canvas.
    pub fn fill(&mut self, [left, top]: [usize; 2], [width, height]: [usize; 2], color: Color) {
        for row in self.0.chunks_mut(SIDE).skip(top).take(height) {
            row.iter_mut().skip(left).take(width).for_each(|pixel| *pixel = color);
        }
    }

    pub fn text(&mut self, [left, top]: [usize; 2], text: &str, color: Color) {
        for (place, letter) in text.chars().enumerate() {
            let glyph = BASIC_FONTS.get(letter).or(LATIN_FONTS.get(letter)).or(GREEK_FONTS.get(letter));
            let rows = glyph.or(BASIC_FONTS.get('?')).unwrap_or_default();
            for (y, x) in (0..64).map(|bit| (bit / 8, bit % 8)).filter(|&(y, x)| rows[y] >> x & 1 == 1) {
                self.fill([left + place * LETTER + x * ZOOM, top + y * ZOOM], [ZOOM; 2], color);
            }
        }
    }

    pub fn encode(&self, file: &mut dyn Write) -> io::Result<()> {
        let mut encoder = png::Encoder::new(file, SIDE as u32, SIDE as u32);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(self.0.as_flattened())?;
        Ok(writer.finish()?)
    }
}
