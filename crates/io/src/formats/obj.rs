//! The vertices of a Wavefront OBJ mesh: `v x y z`, which a weight or a colour may follow.

use super::words::number;
use crate::{
    Cause, PointCloud,
    builder::Builder,
    error::{damaged, reject},
    limits::MAX_HEADER,
    source::{Line, Source},
};

const NAMES: [&str; 6] = ["x", "y", "z", "red", "green", "blue"];

pub fn read(mut source: Source<'_>) -> Result<PointCloud, Cause> {
    let (mut builder, mut statement, mut values) = (None, String::new(), Vec::new());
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
        values.clear();
        for word in line.text.split_ascii_whitespace().skip(1) {
            values.push(number(line, word)?);
        }
        let columns = match values.len() {
            3 | 4 => 3,
            6 | 7 => 6,
            _ => return Err(line.fault("must have x, y and z, and may add a weight or a colour")),
        };
        let builder = match &mut builder {
            Some(builder) => builder,
            None => builder.insert(Builder::new(&NAMES.map(String::from)[..columns])?),
        };
        builder.push(|column| values[..columns].get(column).copied().unwrap_or(f64::NAN))?;
        statement.clear();
    }
    if !statement.is_empty() {
        reject!("it is truncated within its last vertex");
    }
    builder
        .map(Builder::finish)
        .ok_or_else(|| damaged!("it has no vertices, which are lines that start with `v`"))
}
