//! Unpacks LZF, a series of literal runs and of copies from earlier output.

use crate::{Cause, error::damaged, limits::reserve};

/// The longest copy takes 3 bytes and gives 264.
const MAX_RATIO: usize = 88;

/// Unpacks data that must give `len` bytes.
pub fn unpack(packed: &[u8], len: usize) -> Result<Vec<u8>, Cause> {
    let fault =
        || damaged!("its compressed data is damaged: it does not give the {len} bytes that it promises");
    if len / MAX_RATIO > packed.len() {
        return Err(fault());
    }
    let mut bytes = Vec::new();
    reserve(&mut bytes, len)?;
    expand(packed, len, &mut bytes).filter(|()| bytes.len() == len).ok_or_else(fault)?;
    Ok(bytes)
}

fn expand(mut packed: &[u8], limit: usize, bytes: &mut Vec<u8>) -> Option<()> {
    while let Some(&control) = packed.split_off_first() {
        let (kind, low_bits) = (usize::from(control >> 5), usize::from(control & 31));
        let mut byte = || packed.split_off_first().map(|&byte| usize::from(byte));
        let len = match kind {
            0 => low_bits + 1,
            7 => 9 + byte()?,
            _ => 2 + kind,
        };
        if bytes.len() + len > limit {
            return None;
        }
        if kind == 0 {
            bytes.extend_from_slice(packed.split_off(..len)?);
        } else {
            // A copy may overlap its own output.
            let start = bytes.len().checked_sub((low_bits << 8 | byte()?) + 1)?;
            (start..start + len).for_each(|at| bytes.push(bytes[at]));
        }
    }
    Some(())
}
