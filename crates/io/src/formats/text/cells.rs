//! Splits a line into cells.

use std::{fmt, iter};

use super::notation::{Notation, SPREADSHEET_ERRORS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Separator {
    Mark(char),
    /// Any run of spaces and tabs.
    Space,
}

impl Separator {
    /// Where several fit a file equally well, the first is the one that was meant.
    pub const ALL: [Self; 5] =
        [Self::Mark(';'), Self::Mark('|'), Self::Mark('\t'), Self::Space, Self::Mark(',')];

    /// The cells of a line, without their quotes or the spaces around them.
    pub fn split(self, line: &str) -> impl Iterator<Item = &str> {
        let is_space = |letter| letter == ' ' || letter == '\t';
        let separates =
            move |letter| if let Self::Mark(mark) = self { letter == mark } else { is_space(letter) };
        let is_padding = move |letter| is_space(letter) && self != Self::Mark(letter);
        let mut rest = Some(line.trim_end_matches(is_padding));
        iter::from_fn(move || {
            let text = rest?.trim_start_matches(is_padding);
            let quoted = quoted_len(text);
            let end = text[quoted..].find(separates).map(|len| quoted + len);
            rest = end.map(|end| &text[end + 1..]);
            let cell = text[..end.unwrap_or(text.len())].trim();
            Some(if quoted > 0 && quoted == cell.len() { cell[1..quoted - 1].trim() } else { cell })
        })
    }
}

impl fmt::Display for Separator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Mark(mark) = self { mark.fmt(f) } else { f.write_str(" ") }
    }
}

/// Cells without the empty ones at their end.
pub fn filled<'a, 'b>(cells: &'a [&'b str]) -> &'a [&'b str] {
    &cells[..cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)]
}

/// The cells of one column that hold anything.
pub fn column<'a>(table: &[Vec<&'a str>], number: usize) -> impl Iterator<Item = &'a str> {
    table.iter().filter_map(move |row| row.get(number).copied()).filter(|cell| !Notation::is_missing(cell))
}

pub fn is_numeric(table: &[Vec<&str>], number: usize) -> bool {
    let numbers = column(table, number).filter(|cell| Notation::is_number(cell)).count();
    numbers > 0 && 2 * numbers >= column(table, number).count()
}

/// The length of the quoted text at the start, if there is any. Within it, a quote is written twice.
fn quoted_len(text: &str) -> usize {
    let mut len = 0;
    while let Some(inner) = text[len..].strip_prefix('"').and_then(|rest| rest.find('"')) {
        len += inner + 2;
    }
    len
}

/// Whether a line ends within a quoted cell. A quote within a cell, as in `6" pipe`, starts none.
pub fn is_open(line: &str) -> bool {
    let mut rest = line;
    while let Some(at) = rest.find('"') {
        let len = quoted_len(&rest[at..]);
        let starts_cell = rest[..at].ends_with([',', ';', '|', '\t']) || at == 0 && rest.len() == line.len();
        if starts_cell && rest[at + len..].starts_with('"') {
            return comment(line).is_none();
        }
        rest = &rest[at + if starts_cell { len } else { 1 }..];
    }
    false
}

/// A comment's text, if the line is one. A spreadsheet may have put it in quotes.
pub fn comment(line: &str) -> Option<&str> {
    let line = line.trim_start().trim_start_matches('"');
    let is_comment = (line.starts_with(['#', '%']) || line.starts_with("//"))
        && !SPREADSHEET_ERRORS.iter().any(|error| line.starts_with(error));
    is_comment.then(|| line.trim_start_matches(['#', '%', '/']))
}

/// A line up to any comment at its end.
pub fn uncommented(line: &str) -> &str {
    match line.contains('#').then(|| line.split_once(" # ")).flatten() {
        Some((before, _)) if before.matches('"').count() % 2 == 0 => before,
        _ => line,
    }
}

/// Whether a line has only empty cells.
pub fn is_empty(line: &str) -> bool {
    line.chars().all(is_filler)
}

/// The number on a line that holds nothing else.
pub fn count(line: &str) -> Option<u64> {
    line.trim_end_matches(is_filler).trim_start_matches([' ', '\t', '"']).parse().ok()
}

fn is_filler(letter: char) -> bool {
    letter.is_whitespace() || [',', ';', '|', '"'].contains(&letter)
}
