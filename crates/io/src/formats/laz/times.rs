//! Decodes the GPS times of point formats 1 to 5, in version 2 of their coding.
//!
//! The `laz` crate's own decoder recurses at each switch between sequences, so a run of damaged bytes overflows the
//! stack.

use std::io::{self, Read};

use laz::{
    decoders::ArithmeticDecoder,
    decompressors::{IntegerDecompressor, IntegerDecompressorBuilder},
    models::{ArithmeticModel, ArithmeticModelBuilder},
    record::FieldDecompressor,
};

/// What the coding of a sequence's next time depends on.
#[derive(Clone, Copy, Default)]
struct Sequence {
    /// The bits of its last time.
    time: i64,
    /// The usual difference between its times.
    step: i32,
    /// The differences that were far from that. The fourth takes its place.
    outliers: u8,
}

pub struct Times {
    /// The symbols of a sequence that has no step yet, and of one that has.
    unsteady: ArithmeticModel,
    steady: ArithmeticModel,
    integers: IntegerDecompressor,
    sequences: [Sequence; 4],
    current: usize,
    newest: usize,
}

impl Times {
    pub fn new() -> Self {
        Self {
            unsteady: ArithmeticModelBuilder::new(6).build(),
            steady: ArithmeticModelBuilder::new(516).build(),
            integers: IntegerDecompressorBuilder::new().bits(32).contexts(9).build_initialized(),
            sequences: Default::default(),
            current: 0,
            newest: 0,
        }
    }

    /// Takes one symbol and its operands. It is false if that only switched to another sequence.
    fn advance(&mut self, decoder: &mut ArithmeticDecoder<impl Read>) -> io::Result<bool> {
        let sequence = &mut self.sequences[self.current];
        let is_steady = sequence.step != 0;
        let (model, new_sequence) = if is_steady { (&mut self.steady, 512) } else { (&mut self.unsteady, 2) };
        // A difference is predicted as a multiple of the step, and the error is coded in the multiple's context.
        let (multiple, context): (i32, _) = match decoder.decode_symbol(model)? as i32 {
            symbol if symbol > new_sequence => {
                self.current = (self.current + (symbol - new_sequence) as usize) % 4;
                return Ok(false);
            }
            symbol if symbol == new_sequence => {
                let high = self.integers.decompress(decoder, (sequence.time >> 32) as i32, 8)?;
                let time = i64::from(high) << 32 | i64::from(decoder.read_int()?);
                self.newest = (self.newest + 1) % 4;
                self.current = self.newest;
                self.sequences[self.newest] = Sequence { time, ..Sequence::default() };
                return Ok(true);
            }
            // The time is unchanged.
            0 if !is_steady => return Ok(true),
            511 => return Ok(true),
            1 => (1, u32::from(is_steady)),
            0 => (0, 7),
            symbol @ 2..10 => (symbol, 2),
            symbol @ 10..500 => (symbol, 3),
            500 => (500, 4),
            510 => (-10, 6),
            symbol => (500 - symbol, 5),
        };
        let difference = self.integers.decompress(decoder, multiple.wrapping_mul(sequence.step), context)?;
        sequence.time = sequence.time.wrapping_add(difference.into());
        match multiple {
            1 => sequence.outliers = 0,
            0 | 500 | -10 => sequence.outliers += 1,
            _ => {}
        }
        if !is_steady || sequence.outliers > 3 {
            (sequence.step, sequence.outliers) = (difference, 0);
        }
        Ok(true)
    }
}

impl<R: Read> FieldDecompressor<R> for Times {
    fn size_of_field(&self) -> usize {
        size_of::<f64>()
    }

    fn decompress_first(&mut self, source: &mut R, time: &mut [u8]) -> io::Result<()> {
        source.read_exact(time)?;
        self.sequences[0].time = time.first_chunk().map_or(0, |&time| i64::from_le_bytes(time));
        Ok(())
    }

    fn decompress_with(&mut self, decoder: &mut ArithmeticDecoder<R>, time: &mut [u8]) -> io::Result<()> {
        for _ in 0..self.sequences.len() {
            if self.advance(decoder)? {
                time.copy_from_slice(&self.sequences[self.current].time.to_le_bytes());
                return Ok(());
            }
        }
        Err(io::Error::other("a time belongs to no sequence"))
    }
}
