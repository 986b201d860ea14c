//! A table with no header that names x, y and z.

use super::{
    cells::{self, Separator, filled, is_numeric},
    headings::{self, DECIMAL_COMMAS},
};
use crate::{Axes, Cause, names, source::Line};

/// The columns' names, and whether the file gives them. A column of words may have an empty one.
///
/// Unless the caller has `chosen` others, the first three columns of numbers are x, y and z.
pub fn names(
    above: &[Line<'_>],
    line: &Line<'_>,
    table: &[Vec<&str>],
    separator: Separator,
    chosen: Option<&Axes>,
) -> Result<(Vec<String>, bool), Cause> {
    let width = table.iter().map(|row| filled(row).len()).max().unwrap_or(0).min(table[0].len());
    let is_title =
        |line: &&Line<'_>| cells::comment(line.text).is_none() && cells::count(line.text).is_none();
    let title = above.iter().rfind(is_title).map(|line| headings::split(line, separator));
    // The last title may really be a header, whose names leave the coordinates in doubt.
    if let Some(names) = title.filter(|names| headings::fits(names, &table[0])) {
        let has_choice = names.len() > 3 && separator != Separator::Space;
        let has_units = names.iter().any(|name| names::unit(name).is_some());
        if chosen.is_some() || has_choice || has_units || names.iter().any(|name| names::is_coordinate(name))
        {
            return Ok((names, true));
        }
    }

    let numeric: Vec<_> = (0..width).filter(|&number| is_numeric(table, number)).collect();
    if numeric.len() < 3 {
        return Err(line.fault("has fewer than three numbers; a point needs x, y and z"));
    }
    let is_pair = |part: &str| part.matches(',').count() == 1;
    if width >= 6 && !line.text.contains('.') && line.text.split(", ").all(is_pair) {
        return Err(line.fault(format!("has commas of two kinds{DECIMAL_COMMAS}")));
    }
    let mut names = vec![String::new(); width];
    for (&number, name) in numeric.iter().zip(names::by_position(numeric.len(), None)) {
        names[number] = if chosen.is_some() { names::unnamed(number) } else { name };
    }
    Ok((names, false))
}

/// Fails if the first of four columns of numbers is more like a point's number or its time than like x.
pub fn check_first_column(columns: &[Vec<f64>]) -> Result<(), Cause> {
    /// GPS and Unix times lie above this, and the coordinates of any map below.
    const LEAST_EPOCH: f64 = 1e8;
    /// So many values hardly rise by chance.
    const LONG_RUN: usize = 16;
    let [first, second, third, fourth] = columns else { return Ok(()) };
    let is_whole = |values: &[f64]| values.iter().all(|value| value.fract() == 0.0);
    let changes = |values: &[f64]| values.windows(2).filter(|pair| pair[0] != pair[1]).count();
    let mostly_changes = |values: &[f64]| 2 * (changes(values) + 1) > values.len();

    let is_number = is_whole(first) && mostly_changes(first) && !is_whole(second) && !is_whole(third);
    let is_epoch =
        first.iter().all(|&time| time > LEAST_EPOCH) && second.iter().all(|x| x.abs() < LEAST_EPOCH);
    // A fourth column of whole numbers, or of fractions of 1, is more likely an intensity than z.
    let may_be_z = !is_whole(fourth)
        && (fourth.iter().any(|z| z.abs() > 1.0) || fourth.len() >= LONG_RUN && changes(fourth) > 0);
    let rises = first.is_sorted() && changes(first) > 0 && (mostly_changes(first) || first.len() >= LONG_RUN);
    let is_grid = is_whole(first) && is_whole(second);
    let doubt = match () {
        _ if is_epoch => "is far larger than the next, so it may be a time or x",
        _ if is_number && (rises || may_be_z) => "counts up or is whole, so it may number the points or be x",
        _ if rises && may_be_z && !is_grid => "only rises, so it may be a time or x",
        _ => return Ok(()),
    };
    Err(Cause::Axes(format!(
        "it is ambiguous: it has no header such as `id x y z`, and its first column {doubt}"
    )))
}
