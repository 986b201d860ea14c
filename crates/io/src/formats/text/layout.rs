//! Works out from a table's first lines where its rows start, and what their cells are.

use super::{
    Notation, SAMPLED_LINES,
    cells::{self, Separator},
};
use crate::{
    Cause,
    error::reject,
    limits::{MAX_COLUMNS, MAX_HEADER, check_columns},
    names,
    source::Line,
};

/// The rows from which the separator is chosen, and those that show the notation and the columns' kinds.
const FEW_ROWS: usize = 32;
const MANY_ROWS: usize = 1000;

const DECIMAL_COMMAS: &str = "; if some commas are decimal marks, separate cells by `;`";

pub struct Layout {
    /// The number of the first row's line.
    pub first_line: u64,
    /// The number of points that a line above the rows promises.
    pub promised: Option<u64>,
    pub separator: Separator,
    pub notation: Notation,
    /// Each column's name, which is empty if it holds no numbers.
    pub names: Vec<String>,
    /// The columns of x, y and z.
    pub axes: [usize; 3],
}

impl Layout {
    pub fn of(lines: &[Line<'_>], decimal: Option<char>) -> Result<Self, Cause> {
        let Some(start) = first_row(lines) else {
            reject!(
                "it has no row of x, y and z where one is looked for: in its first {SAMPLED_LINES} lines, up to \
                 {MAX_HEADER} bytes"
            );
        };
        let (above, below) = lines.split_at(start);
        let rows: Vec<_> = below.iter().take(MANY_ROWS).filter(|line| is_row(line)).collect();
        let header = above.iter().rev().find(|line| headings(line).next().is_some());
        let separator = separator(&rows[..rows.len().min(FEW_ROWS)], header);
        let split = |line: &&Line<'_>| separator.split(cells::uncommented(line.text)).count();
        check_columns(rows.iter().map(split).max().unwrap_or(0))?;
        let table: Vec<Vec<_>> =
            rows.iter().map(|line| separator.split(cells::uncommented(line.text)).collect()).collect();

        let named =
            header.map(|header| names_in(header, rows[0], &table[0], separator)).transpose()?.flatten();
        let mut names = match named {
            Some(names) => names,
            None => {
                check_title(above, separator, filled(&table[0]).len())?;
                names_by_position(rows[0], &table)?
            }
        };
        let axes = names::axes(&names)?;
        for (number, name) in names.iter_mut().enumerate().filter(|(number, _)| !axes.contains(number)) {
            if !is_numeric(&table, number) {
                name.clear();
            }
        }

        let cells = rows.iter().zip(&table).flat_map(|(line, row)| {
            row.iter().zip(&names).filter(|(_, name)| !name.is_empty()).map(|(&cell, _)| (line.number, cell))
        });
        let notation = match decimal {
            Some(mark) => Notation::with_decimal(mark)?,
            // Semicolons are what spreadsheets use where the comma is taken.
            None => Notation::shown_by(&cells.collect::<Vec<_>>(), separator == Separator::Mark(';'))?,
        };
        // Below a header, whatever has a number and the cells of a row is one, though it may be damaged.
        let is_damaged = |line: &&Line<'_>| {
            let cells: Vec<_> = separator.split(line.text).collect();
            let is_below = header.is_some_and(|header| header.number < line.number);
            is_below && fits(&names, &cells) && Notation::is_number(cells[axes[0]])
        };
        let promised = above.iter().rev().find_map(|line| cells::count(line.text));
        let first =
            above.iter().filter(|line| cells::count(line.text).is_none()).find(is_damaged).unwrap_or(rows[0]);
        Ok(Self { first_line: first.number, promised, separator, notation, names, axes })
    }
}

/// The bytes of a line that are numbers, if it has at least `least` of them.
fn numeric_len(line: &Line<'_>, separator: Separator, least: usize) -> Option<usize> {
    let numbers = separator.split(cells::uncommented(line.text)).filter(|cell| Notation::is_number(cell));
    let (count, len) = numbers.fold((0, 0), |(count, len), cell| (count + 1, len + cell.len()));
    (count >= least).then_some(len)
}

/// Whether a line is a row, if perhaps a damaged one, and not a title that mentions some numbers.
fn is_row(line: &Line<'_>) -> bool {
    let is_row = |separator: Separator| {
        let cells: Vec<_> = separator.split(cells::uncommented(line.text)).collect();
        let cells = filled(&cells);
        let numbers = cells.iter().filter(|cell| Notation::is_number(cell)).count();
        let is_mostly_numbers = 2 * numbers > cells.len();
        numbers >= 2 && is_mostly_numbers || numbers >= 3 && separator != Separator::Space
    };
    cells::comment(line.text).is_none() && Separator::ALL.into_iter().any(is_row)
}

/// Where the rows start. A lone line of numbers above a header is a title.
fn first_row(lines: &[Line<'_>]) -> Option<usize> {
    let first = lines.iter().position(is_row)?;
    let is_header = |line: &Line<'_>| cells::comment(line.text).is_none() && headings(line).next().is_some();
    let second = lines[first + 1..].iter().position(is_row).map_or(first, |gap| first + 1 + gap);
    let is_title = lines[first..second].iter().any(is_header) && !lines[..first].iter().any(is_header);
    Some(if is_title { second } else { first })
}

/// The separator that gives the rows as many cells as their header, and makes most of their text numbers.
fn separator(rows: &[&Line<'_>], header: Option<&Line<'_>>) -> Separator {
    let merit = |&separator: &Separator| {
        let len: usize = rows.iter().filter_map(|line| numeric_len(line, separator, 3)).sum();
        let first: Vec<_> = separator.split(cells::uncommented(rows[0].text)).collect();
        let agrees = header.is_some_and(|header| headings(header).any(|names| fits(&names, &first)));
        (agrees, len, numeric_len(rows[0], separator, 2))
    };
    Separator::ALL.into_iter().rev().max_by_key(merit).unwrap_or(Separator::Space)
}

/// A line's cells as names, without any units in brackets.
fn split_names(line: &Line<'_>, separator: Separator) -> Vec<String> {
    let mut depth = 0usize;
    let is_outside = |&letter: &char| {
        depth += usize::from("([".contains(letter));
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(")]".contains(letter)));
        is_outside
    };
    let text: String = cells::comment(line.text).unwrap_or(line.text).chars().filter(is_outside).collect();
    filled(&separator.split(&text).take(MAX_COLUMNS).collect::<Vec<_>>())
        .iter()
        .map(|name| names::tidy(name))
        .collect()
}

/// The ways to split a line into names that include x, y and z. A header's separator may differ from the rows'.
fn headings(line: &Line<'_>) -> impl Iterator<Item = Vec<String>> {
    Separator::ALL
        .into_iter()
        .map(|separator| split_names(line, separator))
        .filter(|names| names::axes(names).is_ok())
}

pub fn is_only_a_header(lines: &[Line<'_>]) -> bool {
    lines.last().is_some_and(|last| headings(last).next().is_some()) && !lines.iter().any(is_row)
}

pub fn is_header(line: &Line<'_>, names: &[String]) -> bool {
    headings(line).any(|own| names::axes(&own).ok() == names::axes(names).ok())
}

/// Cells without the empty ones at their end.
fn filled<'a, 'b>(cells: &'a [&'b str]) -> &'a [&'b str] {
    &cells[..cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)]
}

fn fits(names: &[String], row: &[&str]) -> bool {
    (filled(row).len()..=row.len()).contains(&names.len())
}

/// The cells of one column that hold anything.
fn column<'a>(table: &[Vec<&'a str>], number: usize) -> impl Iterator<Item = &'a str> {
    table.iter().filter_map(move |row| row.get(number).copied()).filter(|cell| !Notation::is_missing(cell))
}

fn is_numeric(table: &[Vec<&str>], number: usize) -> bool {
    let numbers = column(table, number).filter(|cell| Notation::is_number(cell)).count();
    numbers > 0 && 2 * numbers >= column(table, number).count()
}

/// The names in a header, or none if it is only a sentence that mentions x, y and z.
fn names_in(
    header: &Line<'_>,
    line: &Line<'_>,
    row: &[&str],
    separator: Separator,
) -> Result<Option<Vec<String>>, Cause> {
    let own = Some(split_names(header, separator)).filter(|names| names::axes(names).is_ok());
    let ways: Vec<_> = own.into_iter().chain(headings(header)).collect();
    if let Some(names) = ways.iter().find(|names| fits(names, row)) {
        return Ok(Some(names.clone()));
    }
    let is_in_order =
        |names: &Vec<String>| names::axes(names).is_ok_and(|[x, y, z]| [y, z] == [x + 1, x + 2]);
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

/// Fails if the last title is really a header, whose names leave the coordinates in doubt.
fn check_title(above: &[Line<'_>], separator: Separator, columns: usize) -> Result<(), Cause> {
    let is_title =
        |line: &&Line<'_>| cells::comment(line.text).is_none() && cells::count(line.text).is_none();
    let names = above.iter().rfind(is_title).map(|line| split_names(line, separator)).unwrap_or_default();
    let has_choice = columns > 3 && separator != Separator::Space;
    if names.len() == columns && (has_choice || names.iter().any(|name| names::is_coordinate(name))) {
        names::axes(&names)?;
    }
    Ok(())
}

/// With no header, the first three columns of numbers are x, y and z.
fn names_by_position(line: &Line<'_>, table: &[Vec<&str>]) -> Result<Vec<String>, Cause> {
    let width = table.iter().map(|row| filled(row).len()).max().unwrap_or(0).min(table[0].len());
    let numeric: Vec<_> = (0..width).filter(|&number| is_numeric(table, number)).collect();
    if numeric.len() < 3 {
        return Err(line.fault("has fewer than three numbers; a point needs x, y and z"));
    }
    let integers =
        |number| column(table, number).map(|cell| cell.parse::<i64>().ok()).collect::<Option<Vec<_>>>();
    let counts_up = |values: Vec<i64>| {
        values.len() > 2 && values.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]))
    };
    if numeric.len() > 3
        && integers(numeric[0]).is_some_and(counts_up)
        && numeric[1..4].iter().all(|&next| integers(next).is_none())
    {
        reject!(
            "its first column counts up, so it may number the points or be x; add a header such as `id x y z`"
        );
    }
    let is_pair = |part: &str| part.matches(',').count() == 1;
    if width >= 6 && !line.text.contains('.') && line.text.split(", ").all(is_pair) {
        return Err(line.fault(format!("has commas of two kinds{DECIMAL_COMMAS}")));
    }
    let mut names = vec![String::new(); width];
    numeric.iter().zip(names::by_position(numeric.len())).for_each(|(&number, name)| names[number] = name);
    Ok(names)
}
