//! Tables of text with a point on each line, as instruments, scripts and spreadsheets write them.

mod cells;
mod headings;
mod layout;
mod notation;
mod unnamed;

use layout::Layout;
pub use notation::Notation;

use crate::{
    Cause, Header, OpenOptions, Value,
    error::{quoted, reject},
    header::Kind,
    limits::MAX_HEADER,
    source::{Line, Source},
    stream::{Original, Sink, Stream},
};

/// The lines in which titles, the header and the first rows are looked for.
const SAMPLED_LINES: usize = 5000;

pub fn open<'a>(source: Source<'a>, options: &OpenOptions) -> Result<Stream<'a>, Cause> {
    let Some(layout) = layout(source.head(), options)? else {
        return Ok(Stream::new(Header::after_position([]), |_| Ok(())));
    };
    source.require(layout.promised.unwrap_or(0), "0 0 0".len())?;
    let header = Header { units: layout.units, ..Header::new(layout.columns.clone(), layout.axes) };
    Ok(Stream::new(header, move |sink| read_rows(source, &layout, sink)))
}

fn read_rows(mut source: Source<'_>, layout: &Layout, sink: &mut Sink<'_>) -> Result<(), Cause> {
    // A PTS file may hold several scans, each under its own count.
    let mut promised = layout.promised;
    let mut values = vec![Value::MISSING; layout.columns.len()];
    let mut text = String::new();
    while let Some(line) = next_row(&mut source, &mut text)? {
        if line.number < layout.first_line || cells::comment(line.text).is_some() {
            continue;
        }
        let Err(fault) = parse_row(layout, line, &mut values) else {
            sink.push_original(Original::Cells(&|| texts(layout, line)), |column| values[column])?;
            continue;
        };
        match cells::count(line.text) {
            Some(more) if promised == Some(sink.rows) => promised = Some(sink.rows.saturating_add(more)),
            // Files that were joined end to end repeat their header.
            _ if layout.is_header(&line) => {}
            _ => return Err(fault),
        }
    }
    match (promised, sink.rows) {
        (Some(promised), rows) if promised > rows => {
            reject!("it is truncated: the count above its rows promises {promised} points, and it has {rows}")
        }
        _ => Ok(()),
    }
}

/// None for a header with no rows.
fn layout(head: &[u8], options: &OpenOptions) -> Result<Option<Layout>, Cause> {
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
    (is_cut || !layout::is_only_a_header(&lines, options.axes.as_ref()))
        .then(|| Layout::of(&lines, options))
        .transpose()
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

fn parse_row(layout: &Layout, line: Line<'_>, values: &mut [Value]) -> Result<(), Cause> {
    let miscounted = |side| {
        let (columns, first) = (layout.columns.len(), layout.first_line);
        line.fault(format!("has {side} cells than the {columns} of line {first}"))
    };
    let mut cells = layout.separator.split(cells::uncommented(line.text));
    for (column, (field, value)) in layout.columns.iter().zip(values).enumerate() {
        let cell = cells.next();
        if field.kind == Kind::Words {
            continue;
        }
        let cell = cell.ok_or_else(|| miscounted("fewer"))?;
        *value = match layout.notation.parse(cell) {
            Some(value) => Value::of_text(cell, value),
            None if Notation::is_number(cell) => return Err(Notation::doubt(line.number, cell)),
            None if Notation::is_missing(cell) || !layout.axes.contains(&column) => Value::MISSING,
            None => {
                return Err(line.fault(format!(
                    "has {} in place of a number for {:.60}",
                    quoted(cell),
                    field.name
                )));
            }
        };
    }
    // A last column of words may have separators of its own.
    let ends_in_words = layout.columns.last().is_some_and(|last| last.kind == Kind::Words);
    if !ends_in_words && cells.any(|cell| !cell.is_empty()) {
        return Err(miscounted("more"));
    }
    Ok(())
}

/// Each column's text in a row. The last column has all that is left of it.
fn texts(layout: &Layout, line: Line<'_>) -> Vec<String> {
    let cells = Vec::from_iter(layout.separator.split(cells::uncommented(line.text)));
    let (own, rest) = cells.split_at(cells.len().min(layout.columns.len() - 1));
    let rest = cells::filled(rest).join(&layout.separator.to_string());
    let mut texts =
        Vec::from_iter(own.iter().copied().chain([&*rest]).map(|cell| cell.replace("\"\"", "\"")));
    texts.resize(layout.columns.len(), String::new());
    texts
}
