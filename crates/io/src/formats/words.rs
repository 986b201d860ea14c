//! Numbers between spaces, as PLY, PCD and OBJ write them.

use std::str::SplitAsciiWhitespace;

use super::text::Notation;
use crate::{
    Cause, Value,
    error::{damaged, quoted},
    source::{Line, Source},
};

pub struct Words<'a> {
    line: Line<'a>,
    words: SplitAsciiWhitespace<'a>,
}

impl<'a> Words<'a> {
    /// The next line, which is row `row` of the `rows` that the header promises.
    pub fn of_row(source: &'a mut Source<'_>, row: u64, rows: u64) -> Result<Self, Cause> {
        let truncated =
            || damaged!("it is truncated: it ends after {row} of the {rows} rows that its header promises");
        let line = source.line()?.ok_or_else(truncated)?;
        Ok(Self { line, words: line.text.split_ascii_whitespace() })
    }

    pub fn word(&mut self) -> Result<&'a str, Cause> {
        self.words.next().ok_or_else(|| self.line.fault("has fewer values than the header promises"))
    }

    pub fn value(&mut self) -> Result<Value, Cause> {
        let word = self.word()?;
        Ok(Value::of_text(word, number(self.line, word)?))
    }

    pub fn finish(mut self) -> Result<(), Cause> {
        self.words.next().map_or(Ok(()), |_| Err(self.line.fault("has more values than the header promises")))
    }
}

/// These formats never group digits, so a comma can only come from a writer whose locale has decimal commas.
pub fn number(line: Line<'_>, word: &str) -> Result<f64, Cause> {
    Notation::EITHER
        .parse(word)
        .ok_or_else(|| line.fault(format!("has {} in place of a number", quoted(word))))
}

/// Fails if rows follow the last that the header promises, because they would be lost.
pub fn expect_end(source: &mut Source<'_>, rows: u64) -> Result<(), Cause> {
    let fault = format!("follows the {rows} rows that the header promises; correct the count");
    source.line()?.map_or(Ok(()), |line| Err(line.fault(fault)))
}
