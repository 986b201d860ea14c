//! Constraints as TOML: a table for each selection of problems, with a table of limits for each subject.

use std::{fmt, str::FromStr};

use toml::{Table, Value};

use super::{Constraint, Constraints, Dimension, Limit, Subject};
use crate::{Error, Result, invalid};

type Level = fn(Dimension) -> Subject;

const DIMENSIONS: [(&str, Dimension); 6] = [
    ("rows", Dimension::Rows),
    ("columns", Dimension::Columns),
    ("depth", Dimension::Depth),
    ("sites", Dimension::Sites),
    ("input_channels", Dimension::InputChannels),
    ("output_channels", Dimension::OutputChannels),
];

fn subjects() -> impl Iterator<Item = (String, Subject)> {
    let tiles = DIMENSIONS.into_iter().flat_map(|(name, dimension)| {
        [
            (format!("block.{name}"), Subject::Block(dimension)),
            (format!("register.{name}"), Subject::Register(dimension)),
        ]
    });
    let kernel = [
        ("threads", Subject::Threads),
        ("blocks", Subject::Blocks),
        ("shared_memory_percent", Subject::SharedMemoryPercent),
    ];
    tiles.chain(kernel.map(|(name, subject)| (name.into(), subject)))
}

/// The values under a table that are no tables themselves, each with its dotted key.
fn leaves<'a>(prefix: &str, table: &'a Table) -> Vec<(String, &'a Value)> {
    let under = |(key, value): (&String, &'a Value)| match value {
        Value::Table(table) => leaves(&format!("{prefix}{key}."), table),
        _ => vec![(format!("{prefix}{key}"), value)],
    };
    table.iter().flat_map(under).collect()
}

/// None for a switch that allows what is allowed anyway.
fn limit(name: &str, value: &Value) -> Result<Option<Limit>, &'static str> {
    let number = |value: &Value| {
        value
            .as_integer()
            .and_then(|number| u32::try_from(number).ok())
            .ok_or("it must be a whole number, 0 or more")
    };
    let unless_allowed =
        |limit| value.as_bool().map(|allowed| (!allowed).then_some(limit)).ok_or("it must be true or false");
    Ok(Some(match name {
        "min" => Limit::Min(number(value)?),
        "max" => Limit::Max(number(value)?),
        "multiple_of" => Limit::MultipleOf(number(value)?),
        "fixed" => Limit::Fixed(number(value)?),
        "priority" => Limit::Priority(number(value)?),
        "candidates" => Limit::Candidates(
            value.as_array().ok_or("it must be a list")?.iter().map(number).collect::<Result<_, _>>()?,
        ),
        "remainder" => return unless_allowed(Limit::NoRemainder),
        "padding" => return unless_allowed(Limit::NoPadding),
        _ => {
            return Err(
                "it must end in min, max, multiple_of, fixed, candidates, remainder, padding or priority",
            );
        }
    }))
}

/// A subject's level and layout, if it is like `block.KRSC`.
fn template(subject: &str) -> Option<(Level, &str)> {
    match subject.split_once('.').filter(|(_, layout)| !layout.contains(char::is_lowercase))? {
        ("block", layout) => Some((Subject::Block, layout)),
        ("register", layout) => Some((Subject::Register, layout)),
        _ => None,
    }
}

/// A limit for each letter of a layout.
fn limits(name: &str, values: &Value) -> Result<Vec<Option<Limit>>, &'static str> {
    let values = values.as_array().ok_or("it must be a list with a value or \"*\" for each letter")?;
    values
        .iter()
        .map(|value| if value.as_str() == Some("*") { Ok(None) } else { limit(name, value) })
        .collect()
}

impl FromStr for Constraints {
    type Err = Error;

    /// Parses TOML such as `["forward/f16"]` followed by `block.rows = { min = 64, max = 128 }`.
    fn from_str(text: &str) -> Result<Self> {
        let tables: Table = text.parse().map_err(|error| invalid!("{}", format!("{error}").trim_end()))?;
        let mut constraints = Self::default();
        for (problems, table) in &tables {
            let table =
                table.as_table().ok_or_else(|| invalid!("{problems} needs a heading, such as [\"*\"]"))?;
            for (key, value) in leaves("", table) {
                let (subject, name) = key.rsplit_once('.').unwrap_or((&key, ""));
                let named = |fault| invalid!("[{problems:?}] {key}: {fault}");
                if let Some((level, layout)) = template(subject) {
                    let limits = limits(name, value).map_err(named)?;
                    constraints = constraints.with_layout(problems, level, layout, &limits)?;
                    continue;
                }
                let (_, subject) = subjects().find(|(known, _)| known == subject).ok_or_else(|| {
                    let known: Vec<_> = subjects().map(|(name, _)| name).collect();
                    invalid!("[{problems:?}] {key}: it must start with one of {}", known.join(", "))
                })?;
                if let Some(limit) = limit(name, value).map_err(named)? {
                    constraints = constraints.with(problems, subject, limit)?;
                }
            }
        }
        Ok(constraints)
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, _) = subjects().find(|&(_, subject)| subject == self.subject).ok_or(fmt::Error)?;
        write!(f, "[{:?}] {subject}.", self.problems)?;
        match &self.limit {
            Limit::Min(value) => write!(f, "min = {value}"),
            Limit::Max(value) => write!(f, "max = {value}"),
            Limit::MultipleOf(value) => write!(f, "multiple_of = {value}"),
            Limit::Fixed(value) => write!(f, "fixed = {value}"),
            Limit::Priority(value) => write!(f, "priority = {value}"),
            Limit::Candidates(values) => write!(f, "candidates = {values:?}"),
            Limit::NoRemainder => f.write_str("remainder = false"),
            Limit::NoPadding => f.write_str("padding = false"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_code_agree() {
        let built = Constraints::default().with("*/f16", Subject::Block(Dimension::Sites), Limit::Max(64));
        let text = "['*/f16']\nblock.sites.max = 64\nblock.columns = { padding = true }";
        assert_eq!(text.parse::<Constraints>().unwrap(), built.unwrap());
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("threads = 4", "heading"),
            ("['*']\nblock.height.min = 1", "block.height"),
            ("['*']\nthreads.most = 1", "threads.most"),
            ("['*']\nthreads.min = -1", "threads.min"),
            ("['*']\nthreads.padding = false", "channels"),
            ("['*']\nregister.depth.min = 1", "no depth"),
            ("['*']\nblock.NC.max = 1", "for each letter"),
            ("['*']\nblock.NC.max = [1]", "one a letter"),
            ("['*']\nblock.KRSC.max = [1, 1, '*', 1]", "that R"),
            ("['*']\nblock.NX.max = [1, '*']", "that X"),
            ("['backward']\nthreads.min = 1", "backward"),
            ("['*/*/*/*/*/*/*']\nthreads.min = 1", "no problem"),
        ] {
            assert!(text.parse::<Constraints>().unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
