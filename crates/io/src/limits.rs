//! The most that a reader accepts.

use crate::{Cause, error::reject};

/// The points that are held in memory at once. A stream may have any number.
pub const MAX_POINTS: u64 = 500_000_000;
/// The values of one point, x, y and z included.
pub const MAX_COLUMNS: usize = 4096;
/// The bytes of a header, and of any one line of text.
pub const MAX_HEADER: usize = 1 << 20;

pub fn check_points(points: u64) -> Result<(), Cause> {
    if points > MAX_POINTS {
        reject!("it has {points} points, and the limit is {MAX_POINTS} in memory; split it into tiles");
    }
    Ok(())
}

pub fn check_columns(columns: usize) -> Result<(), Cause> {
    if columns > MAX_COLUMNS {
        reject!("its points have {columns} values each, and the limit is {MAX_COLUMNS}; save fewer fields");
    }
    Ok(())
}

/// Makes room for more values. Exhausted memory is an error, where `Vec` alone would abort.
pub fn reserve<T>(values: &mut Vec<T>, more: usize) -> std::io::Result<()> {
    values.try_reserve(more).map_err(|_| std::io::ErrorKind::OutOfMemory.into())
}
