//! The user's database and the search, as far as the policy and the environment allow them.

use std::sync::atomic::{AtomicBool, Ordering};

use sparsefold_core::{Config, Error, ExecutionContext, Policy, Result, Search};

use crate::{Database, Entry, Origin};

pub(crate) struct Store {
    database: Option<Database>,
    least_search: Search,
    /// Set by a failure to read, after which the database is left alone.
    unreadable: AtomicBool,
    /// Set by a failure to save in haste, after which only a search that was asked for tries again.
    unwritable: AtomicBool,
}

impl Store {
    pub(crate) fn new() -> Result<Self> {
        let config = Config::get()?;
        let database = config.cache_dir.as_deref().map(Database::in_folder);
        Ok(Self { database, least_search: config.search, unreadable: false.into(), unwritable: false.into() })
    }

    /// Whether a call should search before it settles for a choice from this origin.
    pub(crate) fn wants_search(&self, context: &ExecutionContext, origin: Origin) -> bool {
        let policy = context.policy();
        let needed = match origin {
            Origin::Forced | Origin::Search | Origin::Bundle => return false,
            Origin::Database => Search::Always,
            _ => Search::OnMiss,
        };
        let forced = !policy.search_locked && self.least_search >= needed;
        (forced || policy.search >= needed) && !policy.deterministic && !context.is_capturing()
    }

    pub(crate) fn read<T>(&self, policy: &Policy, find: impl FnOnce(&Database) -> Result<Vec<T>>) -> Vec<T> {
        let Some(database) = self.database(policy) else { return Vec::new() };
        find(&database.in_haste()).unwrap_or_else(|error| {
            self.unreadable.store(true, Ordering::Relaxed);
            warn_once(&error);
            Vec::new()
        })
    }

    pub(crate) fn save(&self, policy: &Policy, entries: &[Entry]) {
        let Some(database) = self.database(policy).filter(|_| policy.save) else { return };
        let saved = match policy.search {
            // The caller has asked for this very search, so its result is worth a wait.
            Search::Always => database.save(entries),
            _ if self.unwritable.load(Ordering::Relaxed) => return,
            _ => database.in_haste().save(entries),
        };
        saved.unwrap_or_else(|error| {
            self.unwritable.store(true, Ordering::Relaxed);
            warn_once(&error);
        });
    }

    fn database(&self, policy: &Policy) -> Option<&Database> {
        let wanted = policy.database && !policy.deterministic;
        self.database.as_ref().filter(|_| wanted && !self.unreadable.load(Ordering::Relaxed))
    }
}

/// Without its database a process only runs slower, or forgets what it found.
fn warn_once(error: &Error) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if !WARNED.swap(true, Ordering::Relaxed) {
        sparsefold_core::warn!("{error}");
    }
}
