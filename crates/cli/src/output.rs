//! What a command prints: text for people, or JSON.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::Serialize;

/// Prints a command's report.
pub fn print(report: &(impl Serialize + Display), as_json: bool) -> Result<()> {
    write(&if as_json { serde_json::to_string_pretty(report)? + "\n" } else { report.to_string() })
}

/// A reader that has closed the pipe is no failure, and the command's status still tells of its result.
pub fn write(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("could not write to standard output"),
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The middle one of some times, or the mean of the middle two. There must be at least one.
pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
}

/// The least of some times that is at or above this percentage of them. There must be at least one.
pub fn percentile(times: &[Duration], percent: usize) -> Duration {
    *times.to_vec().select_nth_unstable((times.len() * percent).div_ceil(100) - 1).1
}

pub fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// Lines of aligned columns under their headings. A heading that starts with `>` is aligned to the right.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let first = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<_> = [first].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(headings).map(|((cell, width), heading)| {
            if heading.starts_with('>') { format!("{cell:>width$}  ") } else { format!("{cell:width$}  ") }
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_time_of_the_nearest_rank() {
        let seconds = |count: u64, percent| {
            percentile(&Vec::from_iter((1..=count).rev().map(Duration::from_secs)), percent).as_secs()
        };
        assert_eq!(
            [seconds(1, 99), seconds(99, 99), seconds(1000, 99), seconds(1000, 100)],
            [1, 99, 990, 1000]
        );
    }
}
