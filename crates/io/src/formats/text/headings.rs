//! A table's header. `wanted` is the caller's names for x, y and z, if those are not the usual ones.

use super::cells::{self, Separator, filled};
use crate::{Axes, Cause, limits::MAX_COLUMNS, names, source::Line};

pub const DECIMAL_COMMAS: &str = "; if some commas are decimal marks, separate cells by `;`";

/// A line's cells as names. What is in brackets stays with its name, though a separator be before or within it.
pub fn split(line: &Line<'_>, separator: Separator) -> Vec<String> {
    let cells =
        Vec::from_iter(separator.split(cells::comment(line.text).unwrap_or(line.text)).take(MAX_COLUMNS));
    let (mut names, mut depth) = (Vec::<String>::new(), 0usize);
    for &cell in filled(&cells) {
        let continues = depth > 0 || separator == Separator::Space && cell.starts_with(names::OPENING);
        match names.last_mut().filter(|_| continues) {
            Some(name) => *name += &format!("{separator}{cell}"),
            None => names.push(cell.trim_matches(['"', '\'']).into()),
        }
        depth = (depth + cell.matches(names::OPENING).count())
            .saturating_sub(cell.matches(names::CLOSING).count());
    }
    names
}

/// The ways to split a line into names that include x, y and z. A header's separator may differ from the rows'.
pub fn headings(line: &Line<'_>, wanted: Option<&Axes>) -> impl Iterator<Item = Vec<String>> {
    let ways = Separator::ALL.into_iter().map(|separator| split(line, separator));
    ways.filter(move |names| names::axes(names, wanted).is_ok())
}

pub fn fits(names: &[String], row: &[&str]) -> bool {
    (filled(row).len()..=row.len()).contains(&names.len())
}

/// The names in a header, or none if it is only a sentence that mentions x, y and z.
pub fn names_in(
    header: &Line<'_>,
    line: &Line<'_>,
    row: &[&str],
    separator: Separator,
    wanted: Option<&Axes>,
) -> Result<Option<Vec<String>>, Cause> {
    let own = Some(split(header, separator)).filter(|names| names::axes(names, wanted).is_ok());
    let ways: Vec<_> = own.into_iter().chain(headings(header, wanted)).collect();
    if let Some(names) = ways.iter().find(|names| fits(names, row)) {
        return Ok(Some(names.clone()));
    }
    let is_in_order =
        |names: &Vec<String>| names::axes(names, None).is_ok_and(|[x, y, z]| [y, z] == [x + 1, x + 2]);
    let is_sentence = |names: &Vec<String>| {
        is_in_order(names)
            && (cells::comment(header.text).is_some()
                || !names[..2].iter().any(|name| names::is_coordinate(name)))
    };
    if ways.iter().all(is_sentence) {
        return Ok(None);
    }
    let (cells, number, names) = (filled(row).len(), header.number, ways[0].len());
    let hint = if separator == Separator::Mark(',') && cells > names { DECIMAL_COMMAS } else { "" };
    Err(line.fault(format!("has {cells} cells, and the header on line {number} has {names}{hint}")))
}
