//! Tables of text with a point on each line, as instruments, scripts and spreadsheets write them.

mod cells;
mod layout;
mod notation;

use layout::Layout;
pub use notation::Notation;

use crate::{
    Cause, PointCloud,
    builder::Builder,
    error::{quoted, reject},
    limits::MAX_HEADER,
    source::{Line, Source},
};

/// The lines in which titles, the header and the first rows are looked for.
const SAMPLED_LINES: usize = 5000;

pub fn read(mut source: Source<'_>, decimal: Option<char>) -> Result<PointCloud, Cause> {
    let Some(layout) = layout(source.head(), decimal)? else { return Ok(PointCloud::default()) };
    let mut builder = Builder::new(&layout.names)?;
    // A PTS file may hold several scans, each under its own count.
    let mut promised = layout.promised;
    source.require(promised.unwrap_or(0), "0 0 0".len())?;
    let mut values = vec![0.0; layout.names.len()];
    let mut text = String::new();
    while let Some(line) = next_row(&mut source, &mut text)? {
        if line.number < layout.first_line || cells::comment(line.text).is_some() {
            continue;
        }
        let Err(fault) = parse_row(&layout, line, &mut values) else {
            builder.push(|column| values[column])?;
            continue;
        };
        match cells::count(line.text) {
            Some(more) if promised == Some(builder.rows()) => {
                promised = Some(builder.rows().saturating_add(more))
            }
            // Files that were joined end to end repeat their header.
            _ if layout::is_header(&line, &layout.names) => {}
            _ => return Err(fault),
        }
    }
    match (promised, builder.rows()) {
        (Some(promised), rows) if promised > rows => {
            reject!("it is truncated: the count above its rows promises {promised} points, and it has {rows}")
        }
        _ => Ok(builder.finish()),
    }
}

/// None for a header with no rows.
fn layout(head: &[u8], decimal: Option<char>) -> Result<Option<Layout>, Cause> {
    if head.trim_ascii_end().split(|&byte| byte == 0).filter(|part| !part.is_empty()).count() > 1 {
        reject!(
            "it holds zero bytes, as binary files and UTF-16 with no byte-order mark do; save it as UTF-8"
        );
    }
    let (mut source, mut text, mut rows) = (Source::new(head, head.len() as u64)?, String::new(), Vec::new());
    let is_cut = loop {
        match next_row(&mut source, &mut text) {
            // The last row of a full head may be cut short.
            _ if rows.len() == SAMPLED_LINES || head.len() == MAX_HEADER && source.remaining() == 0 => {
                break true;
            }
            Ok(Some(Line { text, number })) => rows.push((text.to_owned(), number)),
            Ok(None) => break false,
            Err(fault) => return Err(fault),
        }
    };
    let lines: Vec<_> = rows.iter().map(|(text, number)| Line { text, number: *number }).collect();
    (is_cut || !layout::is_only_a_header(&lines)).then(|| Layout::of(&lines, decimal)).transpose()
}

/// The next row that is not empty. It is one line, unless a quoted cell holds a line end.
fn next_row<'a>(source: &mut Source<'_>, text: &'a mut String) -> Result<Option<Line<'a>>, Cause> {
    let number = loop {
        let Some(line) = source.line()? else { return Ok(None) };
        if !cells::is_empty(line.text) {
            line.text.clone_into(text);
            break line.number;
        }
    };
    let mut is_open = cells::is_open(text);
    while is_open {
        let Some(next) = source.line()?.filter(|_| text.len() < MAX_HEADER) else {
            return Err(Line { text, number }.fault("has a quote that is never closed"));
        };
        text.extend([" ", next.text]);
        is_open = next.text.matches('"').count() % 2 == 0;
    }
    Ok(Some(Line { text, number }))
}

fn parse_row(layout: &Layout, line: Line<'_>, values: &mut [f64]) -> Result<(), Cause> {
    let miscounted = |side| {
        let (columns, first) = (layout.names.len(), layout.first_line);
        line.fault(format!("has {side} cells than the {columns} of line {first}"))
    };
    let mut cells = layout.separator.split(cells::uncommented(line.text));
    for (column, (name, value)) in layout.names.iter().zip(values).enumerate() {
        let cell = cells.next();
        if name.is_empty() {
            continue;
        }
        let cell = cell.ok_or_else(|| miscounted("fewer"))?;
        *value = match layout.notation.parse(cell) {
            Some(value) => value,
            None if Notation::is_number(cell) => return Err(Notation::doubt(line.number, cell)),
            None if Notation::is_missing(cell) || !layout.axes.contains(&column) => f64::NAN,
            None => {
                return Err(line.fault(format!("has {} in place of a number for {name:.60}", quoted(cell))));
            }
        };
    }
    // A last column of words may have separators of its own.
    let ends_in_words = layout.names.last().is_some_and(String::is_empty);
    if !ends_in_words && cells.any(|cell| !cell.is_empty()) {
        return Err(miscounted("more"));
    }
    Ok(())
}
