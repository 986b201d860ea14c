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

pub fn read(mut source: Source<'_>, decimal: Option<char>) -> Result<PointCloud, Cause> {
    let layout = layout(source.head(), decimal)?;
    let mut builder = Builder::new(&layout.names)?;
    // A PTS file may hold several scans, each under its own count.
    let mut promised = layout.promised;
    source.require(promised.unwrap_or(0), "0 0 0".len())?;
    let mut values = vec![0.0; layout.names.len()];
    while let Some(line) = source.line()? {
        if line.number < layout.first_line {
            continue;
        }
        let is_note = || cells::comment(line.text).is_some() || cells::is_empty(line.text);
        if is_note() {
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

fn layout(head: &[u8], decimal: Option<char>) -> Result<Layout, Cause> {
    if head.trim_ascii_end().split(|&byte| byte == 0).filter(|part| !part.is_empty()).count() > 1 {
        reject!(
            "it holds zero bytes, as binary files and UTF-16 with no byte-order mark do; save it as UTF-8"
        );
    }
    let (mut source, mut lines) = (Source::new(head, head.len() as u64)?, Vec::new());
    while let Some(Line { text, number }) = source.line()? {
        lines.push((text.to_owned(), number));
    }
    // The last line of a full head may be cut short.
    lines.truncate(lines.len().saturating_sub(usize::from(head.len() == MAX_HEADER)));
    let lines = lines.iter().map(|(text, number)| Line { text, number: *number });
    Layout::of(&lines.filter(|line| !cells::is_empty(line.text)).collect::<Vec<_>>(), decimal)
}

fn parse_row(layout: &Layout, line: Line<'_>, values: &mut [f64]) -> Result<(), Cause> {
    let miscounted = |side| {
        let (columns, first) = (layout.names.len(), layout.first_line);
        line.fault(format!("has {side} cells than the {columns} of line {first}"))
    };
    let mut cells = layout.separator.split(cells::uncommented(line.text));
    for (name, value) in layout.names.iter().zip(values) {
        let cell = cells.next();
        if name.is_empty() {
            continue;
        }
        let cell = cell.ok_or_else(|| miscounted("fewer"))?;
        *value = match layout.notation.parse(cell) {
            Some(value) => value,
            None if Notation::is_missing(cell) => f64::NAN,
            None if Notation::is_number(cell) => return Err(Notation::doubt(line.number, cell)),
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
