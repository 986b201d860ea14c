//! A policy's settings as text, which is how the environment and C give them.

use std::{fmt::Display, fs, str::FromStr, time::Duration};

use super::Policy;
use crate::{Result, invalid};

impl Policy {
    /// The settings that the environment gives under the same names, in upper case after `SPARSEFOLD_`.
    pub(crate) const VARIABLES: [&str; 14] = [
        "tf32",
        "sort_rows",
        "budget",
        "save",
        "database",
        "deterministic",
        "solvers",
        "compile",
        "constraints",
        "direct_table",
        "load_factor",
        "split_k",
        "workspace_limit",
        "failure_dir",
    ];

    /// Changes the setting with this name. An error says what the value must be, and changes nothing.
    #[doc(hidden)]
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let mut changed = self.clone();
        match name {
            "threads" => changed.threads = Some(parse(value)?),
            "search" => (changed.search, changed.search_locked) = (parse(value)?, true),
            "tf32" => changed.tf32 = switch(value)?,
            "sort_rows" => changed.sort_rows = Some(switch(value)?),
            "budget" => changed.budget = Some(seconds(value)?),
            "save" => changed.save = switch(value)?,
            "database" => changed.database = switch(value)?,
            "deterministic" => changed.deterministic = switch(value)?,
            "solvers" => changed.solvers = parse(value)?,
            "compile" => changed.compile = parse(value)?,
            "constraints" => {
                changed.constraints =
                    Some(fs::read_to_string(value).map_err(|error| invalid!("{error}"))?.parse()?)
            }
            "direct_table" => changed.direct_table = Some(switch(value)?),
            "load_factor" => changed.load_factor = parse(value)?,
            "split_k" => changed.split_k = Some(parse(value)?),
            "workspace_limit" => changed.workspace_limit = Some(parse(value)?),
            "failure_dir" => changed.failure_dir = Some(value.into()),
            _ => {
                return Err(invalid!(
                    "there is no such setting; use threads, search, {}",
                    Self::VARIABLES.join(", ")
                ));
            }
        }
        changed.validate().map(|()| *self = changed)
    }
}

fn parse<T: FromStr<Err: Display>>(value: &str) -> Result<T> {
    value.parse().map_err(|error| invalid!("{error}"))
}

pub(crate) fn switch(value: &str) -> Result<bool> {
    match value {
        "1" | "on" | "true" => Ok(true),
        "0" | "off" | "false" => Ok(false),
        _ => Err(invalid!("it must be on or off")),
    }
}

fn seconds(value: &str) -> Result<Duration> {
    let duration = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| invalid!("it must be a number of seconds"))
}
