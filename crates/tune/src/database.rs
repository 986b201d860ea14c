//! The user's records, in SQLite.
//!
//! Each method opens its own connection and closes it, so none is shared between threads or inherited by a
//! forked child, and no lock outlasts a call. The journal is a rollback journal, because a write-ahead log
//! needs shared memory, which the machines that mount one home folder do not have.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row, TransactionBehavior, params};
use sparsefold_core::{DeviceInfo, Gemm, Problem, Result, invalid};

use crate::{AlgorithmRecord, Entry, Record};

const APPLICATION: i32 = i32::from_be_bytes(*b"spfd");
const VERSION: i32 = 3;
/// How long to wait for another process's lock: when the database is the job, and when it only speeds a job up.
const PATIENCE: Duration = Duration::from_secs(20);
const HASTE: Duration = Duration::from_secs(1);

const SCHEMA: &str = "CREATE TABLE records (
    backend TEXT NOT NULL, architecture TEXT NOT NULL, compute_units INTEGER NOT NULL,
    compiler TEXT NOT NULL, revision TEXT NOT NULL, problem TEXT NOT NULL,
    plan TEXT NOT NULL, workspace INTEGER NOT NULL, microseconds REAL NOT NULL,
    UNIQUE (backend, architecture, compute_units, compiler, problem, revision)
) STRICT;
CREATE TABLE algorithms (
    backend TEXT NOT NULL, architecture TEXT NOT NULL, compute_units INTEGER NOT NULL,
    library TEXT NOT NULL, product TEXT NOT NULL,
    algorithm INTEGER NOT NULL, tile INTEGER NOT NULL, stages INTEGER NOT NULL, split_k INTEGER NOT NULL,
    reduction INTEGER NOT NULL, swizzle INTEGER NOT NULL, options INTEGER NOT NULL,
    workspace INTEGER NOT NULL, microseconds REAL NOT NULL,
    UNIQUE (backend, architecture, compute_units, library, product)
) STRICT";

/// A record, whose fields are the columns of a table.
trait Stored: Sized {
    const TABLE: &str;

    fn read(row: &Row<'_>) -> rusqlite::Result<Self>;

    fn replace(&self, connection: &Connection) -> rusqlite::Result<usize>;
}

macro_rules! stored {
    ($type:ty, $table:literal: $($field:ident),+) => {
        impl Stored for $type {
            const TABLE: &str = $table;

            fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
                Ok(Self { $($field: row.get(stringify!($field))?),+ })
            }

            fn replace(&self, connection: &Connection) -> rusqlite::Result<usize> {
                let columns = [$(stringify!($field)),+];
                let [names, values] = [columns, columns.map(|_| "?")].map(|list| list.join(", "));
                let statement = format!("REPLACE INTO {} ({names}) VALUES ({values})", Self::TABLE);
                connection.execute(&statement, params![$(self.$field),+])
            }
        }
    };
}

stored!(Record, "records": backend, architecture, compute_units, compiler, revision, problem, plan, workspace, microseconds);
stored!(AlgorithmRecord, "algorithms": backend, architecture, compute_units, library, product, algorithm, tile, stages,
    split_k, reduction, swizzle, options, workspace, microseconds);

type Attempt<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A file of records that any number of processes may use at once. Only saving creates it.
#[derive(Debug)]
pub struct Database {
    path: PathBuf,
    patience: Duration,
}

impl Database {
    /// The database of a cache folder.
    pub fn in_folder(cache_dir: &Path) -> Self {
        Self { path: cache_dir.join("tuning.sqlite"), patience: PATIENCE }
    }

    /// The same file, for a caller that would rather do without it than wait.
    pub(crate) fn in_haste(&self) -> Self {
        Self { path: self.path.clone(), patience: HASTE }
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Every record of an algorithm, the oldest first.
    pub fn algorithms(&self) -> Result<Vec<AlgorithmRecord>> {
        self.select("", [])
    }

    /// A device's record of one product under a library, if it has one.
    pub(crate) fn find_algorithm(
        &self,
        device: &DeviceInfo,
        library: &str,
        gemm: &Gemm,
    ) -> Result<Vec<AlgorithmRecord>> {
        let DeviceInfo { selector, architecture, compute_units, .. } = device;
        self.select(
            "WHERE (lower(backend), lower(architecture), compute_units, lower(library), lower(product))
                = (?, lower(?), ?, lower(?), lower(?))",
            params![selector.backend.name(), architecture, compute_units, library, gemm.to_string()],
        )
    }

    /// Every record of a plan, the oldest first.
    pub fn records(&self) -> Result<Vec<Record>> {
        self.select("", [])
    }

    /// A device's records of one problem under its compiler, the oldest first.
    pub(crate) fn find(&self, device: &DeviceInfo, problem: &Problem) -> Result<Vec<Record>> {
        let DeviceInfo { selector, architecture, compute_units, compiler, .. } = device;
        let compiler = compiler.as_deref().unwrap_or_default();
        self.select(
            "WHERE (lower(backend), lower(architecture), compute_units, lower(compiler), problem)
                = (?, lower(?), ?, lower(?), ?)",
            params![selector.backend.name(), architecture, compute_units, compiler, problem.to_string()],
        )
    }

    /// Stores all of the records or none. Each replaces the one with its key.
    pub fn save(&self, entries: &[Entry]) -> Result<()> {
        self.change(|connection| {
            entries.iter().try_for_each(|entry| match entry {
                Entry::Plan(record) => record.replace(connection).map(drop),
                Entry::Algorithm(record) => record.replace(connection).map(drop),
            })
        })
    }

    /// Deletes every record, and returns their number.
    pub fn clear(&self) -> Result<usize> {
        if !self.path.exists() {
            return Ok(0);
        }
        self.change(|connection| {
            Ok(connection.execute("DELETE FROM records", [])?
                + connection.execute("DELETE FROM algorithms", [])?)
        })
    }

    fn select<T: Stored>(&self, condition: &str, parameters: impl Params) -> Result<Vec<T>> {
        if !self.path.exists() {
            return Ok(Vec::new());
        }
        // Even a reader asks to write, so that it can roll back what a killed writer left.
        self.connect("read", OpenFlags::empty(), |connection| {
            let transaction = connection.transaction()?;
            if !has_schema(&transaction)? {
                return Ok(Vec::new());
            }
            let mut select =
                transaction.prepare(&format!("SELECT * FROM {} {condition} ORDER BY rowid", T::TABLE))?;
            let records = select.query_map(parameters, T::read)?;
            Ok(records.collect::<rusqlite::Result<_>>()?)
        })
    }

    fn change<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        // If this fails, so does the opening, which reports it.
        _ = self.path.parent().map(fs::create_dir_all);
        self.connect("write", OpenFlags::SQLITE_OPEN_CREATE, |connection| {
            // The system would let the superuser write regardless.
            if fs::metadata(&self.path)?.permissions().readonly() {
                return Err("it is read-only".into());
            }
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if !has_schema(&transaction)? {
                transaction.execute_batch(&format!(
                    "{SCHEMA}; PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {VERSION}"
                ))?;
            }
            if transaction.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? != "ok" {
                return Err("it is damaged".into());
            }
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }

    fn connect<T>(
        &self,
        verb: &str,
        flags: OpenFlags,
        work: impl FnOnce(&mut Connection) -> Attempt<T>,
    ) -> Result<T> {
        let attempt = || {
            let mut connection =
                Connection::open_with_flags(&self.path, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.busy_timeout(self.patience)?;
            work(&mut connection)
        };
        attempt().map_err(|error| {
            let path = self.path.display();
            let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
            let remedy = if code == Some(ErrorCode::DatabaseBusy) {
                "end the process that holds it"
            } else {
                "move it away"
            };
            invalid!("could not {verb} {path}: {error}; {remedy}, or change SPARSEFOLD_CACHE_DIR")
        })
    }
}

/// Whether the file has been set up. It is an error if it is anything but ours or empty.
fn has_schema(connection: &Connection) -> Attempt<bool> {
    let number = |query| connection.query_row(query, [], |row| row.get::<_, i32>(0));
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (APPLICATION, VERSION) => Ok(true),
        (APPLICATION, version) => {
            Err(format!("its schema has version {version}, and this sparsefold knows {VERSION}").into())
        }
        (0, 0) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(false),
        _ => Err("it is not a tuning database".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(rows: usize, plan: &str) -> Record {
        Record::sample(132, rows, plan, 1.5)
    }

    #[test]
    fn only_saving_creates_the_file_and_a_key_has_one_record() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::in_folder(&folder.path().join("new"));
        assert_eq!((database.records().unwrap(), database.clear().unwrap()), (vec![], 0));
        assert!(!folder.path().join("new").exists());
        database.save(&[record(1, "a/a"), record(2, "b/b"), record(1, "c/c")].map(Entry::Plan)).unwrap();
        assert_eq!(database.records().unwrap(), [record(2, "b/b"), record(1, "c/c")]);
        assert_eq!((database.clear().unwrap(), database.records().unwrap()), (2, vec![]));
    }

    #[test]
    fn a_file_that_cannot_be_trusted_is_never_changed() {
        fn execute(path: &Path, statement: &str) {
            Connection::open(path).unwrap().execute_batch(statement).unwrap();
        }
        let harms: [fn(&Path); 5] = [
            |path| fs::write(path, "not a database").unwrap(),
            |path| fs::write(path, [&fs::read(path).unwrap()[..4096], &[0x55; 8192]].concat()).unwrap(),
            |path| execute(path, "PRAGMA user_version = 99"),
            |path| execute(path, "PRAGMA user_version = 0; PRAGMA application_id = 0"),
            |path| {
                let mut permissions = fs::metadata(path).unwrap().permissions();
                permissions.set_readonly(true);
                fs::set_permissions(path, permissions).unwrap();
            },
        ];
        for harm in harms {
            let folder = tempfile::tempdir().unwrap();
            let database = Database::in_folder(folder.path());
            database.save(&[Entry::Plan(record(1, "a/a"))]).unwrap();
            harm(database.path());
            let before = fs::read(database.path()).unwrap();
            assert!(
                database
                    .save(&[Entry::Plan(record(2, "b/b"))])
                    .unwrap_err()
                    .to_string()
                    .contains("tuning.sqlite")
            );
            assert!(database.clear().is_err());
            assert_eq!(fs::read(database.path()).unwrap(), before);
        }
    }

    #[test]
    fn a_write_that_was_cut_short_is_rolled_back() {
        let (folder, crashed) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let database = Database::in_folder(folder.path());
        database.save(&[Entry::Plan(record(1, "a/a"))]).unwrap();
        let writer = Connection::open(database.path()).unwrap();
        writer.execute_batch("BEGIN; DELETE FROM records").unwrap();
        writer.cache_flush().unwrap();
        for name in ["tuning.sqlite", "tuning.sqlite-journal"] {
            fs::copy(folder.path().join(name), crashed.path().join(name)).unwrap();
        }
        assert_eq!(Database::in_folder(crashed.path()).records().unwrap(), [record(1, "a/a")]);
    }
}
