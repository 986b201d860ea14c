//! The vertices of a Wavefront OBJ mesh: `v x y z`, which a weight or a colour may follow.

use super::words::number;
use crate::{
    Cause, Field, Header, Scalar, Value,
    error::reject,
    limits::MAX_HEADER,
    source::{Line, Source},
    stream::Stream,
};

pub fn open(mut source: Source<'_>) -> Result<Stream<'_>, Cause> {
    let Some(first) = next_vertex(&mut source)? else {
        reject!("it has no vertices, which are lines that start with `v`");
    };
    let colors = ["red", "green", "blue"].map(|name| Field::new(name, Scalar::F64));
    let header = Header::after_position(colors.into_iter().take(first.len() - 3));
    Ok(Stream::new(header, move |sink| {
        let mut next = Some(first);
        while let Some(values) = next {
            sink.push(|column| values.get(column).copied().map_or(Value::MISSING, Value::Float))?;
            next = next_vertex(&mut source)?;
        }
        Ok(())
    }))
}

/// The position and any colour of the next vertex.
fn next_vertex(source: &mut Source<'_>) -> Result<Option<Vec<f64>>, Cause> {
    let mut statement = String::new();
    while let Some(Line { text, number: line_number }) = source.line()? {
        let text = text.split('#').next().unwrap_or_default().trim_end();
        // A backslash continues a statement. Only vertices are joined, since a path may end in one too.
        if statement.is_empty() && text.split_ascii_whitespace().next() != Some("v") {
            continue;
        }
        statement.extend([text.trim_end_matches('\\'), " "]);
        if text.ends_with('\\') && statement.len() < MAX_HEADER {
            continue;
        }
        let line = Line { text: statement.trim(), number: line_number };
        let words = line.text.split_ascii_whitespace().skip(1);
        let mut values = words.map(|word| number(line, word)).collect::<Result<Vec<_>, _>>()?;
        values.truncate(match values.len() {
            3 | 4 => 3,
            6 | 7 => 6,
            _ => return Err(line.fault("must have x, y and z, and may add a weight or a colour")),
        });
        return Ok(Some(values));
    }
    if !statement.is_empty() {
        reject!("it is truncated within its last vertex");
    }
    Ok(None)
}
