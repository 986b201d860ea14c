//! Works out from a table's first lines where its rows start, and what their cells are.

use super::{
    Notation, SAMPLED_LINES,
    cells::{self, Separator, column, is_numeric},
    headings::{self, fits, headings},
    unnamed,
};
use crate::{
    Axes, Cause, Field, OpenOptions, Scalar, Unit, Value,
    error::reject,
    header::Kind,
    limits::{MAX_HEADER, check_columns},
    names,
    source::Line,
    units::Units,
};

/// The rows from which the separator is chosen, and those that show the notation and the columns' kinds.
const FEW_ROWS: usize = 32;
const MANY_ROWS: usize = 1000;

pub struct Layout {
    /// The number of the first row's line.
    pub first_line: u64,
    /// The number of points that a line above the rows promises.
    pub promised: Option<u64>,
    pub separator: Separator,
    pub notation: Notation,
    pub columns: Vec<Field>,
    /// The columns of x, y and z.
    pub axes: [usize; 3],
    pub units: Units,
    /// The names by which a header is known.
    wanted: Option<Axes>,
}

impl Layout {
    pub fn of(lines: &[Line<'_>], options: &OpenOptions) -> Result<Self, Cause> {
        let chosen = options.axes.as_ref();
        let wanted = chosen.filter(|axes| axes.has_names());
        let Some(start) = first_row(lines, wanted) else {
            reject!(
                "it has no row of x, y and z where one is looked for: in its first {SAMPLED_LINES} lines, up to \
                 {MAX_HEADER} bytes"
            );
        };
        let (above, below) = lines.split_at(start);
        let rows: Vec<_> = below.iter().take(MANY_ROWS).filter(|line| is_row(line)).collect();
        let header = above.iter().rev().find(|line| headings(line, wanted).next().is_some());
        let separator = separator(&rows[..rows.len().min(FEW_ROWS)], header, wanted);
        let split = |line: &&Line<'_>| separator.split(cells::uncommented(line.text)).count();
        check_columns(rows.iter().map(split).max().unwrap_or(0))?;
        let table: Vec<Vec<_>> =
            rows.iter().map(|line| separator.split(cells::uncommented(line.text)).collect()).collect();

        let named = header.map(|header| headings::names_in(header, rows[0], &table[0], separator, wanted));
        let (names, has_names) = match named.transpose()?.flatten() {
            Some(names) => (names, true),
            None => unnamed::names(above, rows[0], &table, separator, chosen)?,
        };
        let axes = names::axes(&names, chosen)?;
        // A spreadsheet's index has numbers and no name.
        let has_numbers = |&at: &usize| axes.contains(&at) || is_numeric(&table, at) && !names[at].is_empty();
        let numeric = Vec::from_iter((0..names.len()).filter(has_numbers));

        let cells = rows
            .iter()
            .zip(&table)
            .flat_map(|(line, row)| numeric.iter().filter_map(|&at| Some((line.number, *row.get(at)?))));
        let notation = match options.reader.decimal {
            Some(mark) => Notation::with_decimal(mark)?,
            // Semicolons are what spreadsheets use where the comma is taken.
            None => Notation::shown_by(&cells.collect::<Vec<_>>(), separator == Separator::Mark(';'))?,
        };
        if !has_names && chosen.is_none() {
            let numbers = |&at: &usize| column(&table, at).filter_map(|cell| notation.parse(cell)).collect();
            unnamed::check_first_column(&Vec::from_iter(numeric.iter().take(4).map(numbers)))?;
        }
        let field = |(at, name): (usize, &String)| {
            let name = if name.is_empty() { format!("text{}", at + 1) } else { name.clone() };
            let kind = if numeric.binary_search(&at).is_ok() { Kind::Number } else { Kind::Words };
            let field = Field::new(&name, scalar(column(&table, at))).of_kind(kind);
            Field { name: names::tidy(&names::unbracketed(&name)), ..field }
        };
        let columns = names.iter().enumerate().map(field).collect();
        // Loggers give the units in a line of their own below the names.
        let below_header =
            above.last().filter(|line| header.is_some_and(|header| header.number < line.number));
        let unit_below = |at| {
            let cell = separator.split(below_header?.text).nth(at)?;
            Unit::named(cell.trim_matches(['(', ')', '[', ']']))
        };
        let units = axes.map(|axis| names::unit(&names[axis]).or_else(|| unit_below(axis)));

        // Below a header, whatever has a number and the cells of a row is one, though it may be damaged.
        let is_damaged = |line: &&Line<'_>| {
            let cells: Vec<_> = separator.split(line.text).collect();
            let is_below = header.is_some_and(|header| header.number < line.number);
            is_below && fits(&names, &cells) && Notation::is_number(cells[axes[0]])
        };
        let promised = above.iter().rev().find_map(|line| cells::count(line.text));
        let first =
            above.iter().filter(|line| cells::count(line.text).is_none()).find(is_damaged).unwrap_or(rows[0]);
        Ok(Self {
            first_line: first.number,
            promised,
            separator,
            notation,
            columns,
            axes,
            units,
            wanted: wanted.cloned(),
        })
    }

    /// Whether a line repeats the header.
    pub fn is_header(&self, line: &Line<'_>) -> bool {
        let wanted = self.wanted.as_ref();
        let own = headings::split(line, self.separator);
        own.iter().eq(self.columns.iter().map(|column| &column.spelling))
            || headings(line, wanted).any(|own| names::axes(&own, wanted).ok() == Some(self.axes))
    }
}

/// The type of a column that starts with these cells.
fn scalar<'a>(cells: impl Iterator<Item = &'a str>) -> Scalar {
    let integers = cells.map(|cell| cell.parse().ok().map(Value::Signed)).collect::<Option<Vec<_>>>();
    let is_wide = |value: &Value| value.to_f64().abs() >= Value::EXACT_INTEGERS;
    if integers.is_some_and(|integers| integers.iter().any(is_wide)) { Scalar::I64 } else { Scalar::F64 }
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
        let cells = cells::filled(&cells);
        let numbers = cells.iter().filter(|cell| Notation::is_number(cell)).count();
        let is_mostly_numbers = 2 * numbers > cells.len();
        numbers >= 2 && is_mostly_numbers || numbers >= 3 && separator != Separator::Space
    };
    cells::comment(line.text).is_none() && Separator::ALL.into_iter().any(is_row)
}

/// Where the rows start. A lone line of numbers above a header is a title.
fn first_row(lines: &[Line<'_>], wanted: Option<&Axes>) -> Option<usize> {
    let first = lines.iter().position(is_row)?;
    let is_header =
        |line: &Line<'_>| cells::comment(line.text).is_none() && headings(line, wanted).next().is_some();
    let second = lines[first + 1..].iter().position(is_row).map_or(first, |gap| first + 1 + gap);
    let is_title = lines[first..second].iter().any(is_header) && !lines[..first].iter().any(is_header);
    Some(if is_title { second } else { first })
}

/// The separator that gives the rows as many cells as their header, and makes most of their text numbers.
fn separator(rows: &[&Line<'_>], header: Option<&Line<'_>>, wanted: Option<&Axes>) -> Separator {
    let merit = |&separator: &Separator| {
        let len: usize = rows.iter().filter_map(|line| numeric_len(line, separator, 3)).sum();
        let first: Vec<_> = separator.split(cells::uncommented(rows[0].text)).collect();
        let agrees = header.is_some_and(|header| headings(header, wanted).any(|names| fits(&names, &first)));
        (agrees, len, numeric_len(rows[0], separator, 2))
    };
    Separator::ALL.into_iter().rev().max_by_key(merit).unwrap_or(Separator::Space)
}

pub fn is_only_a_header(lines: &[Line<'_>], chosen: Option<&Axes>) -> bool {
    lines.last().is_some_and(|last| headings(last, chosen).next().is_some()) && !lines.iter().any(is_row)
}
