//! The store in a file.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use mcp_ferrule::{create_private_dir, private_file};
use rusqlite::{Connection, ErrorCode, params_from_iter};

use super::{Engine, Fallible, Job, LATER_VERSION, LOCK_TIME, Refused};
use crate::Done;

/// Each takes the schema from one version to the next. A released one never changes.
const MIGRATIONS: [&str; 2] = [include_str!("migrations/sqlite-1.sql"), include_str!("migrations/sqlite-2.sql")];

pub(crate) struct Sqlite {
    path: PathBuf,
    connection: Option<Connection>,
}

impl Sqlite {
    pub fn new(path: PathBuf) -> Self {
        Sqlite { path, connection: None }
    }
}

impl fmt::Display for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

impl Engine for Sqlite {
    fn run(&mut self, batch: &[Job]) -> Fallible<Vec<Done>> {
        // After a failure the connection is dropped, which rolls back, and the next batch opens it afresh.
        let connection = self.connection.take().map_or_else(|| open(&self.path), Ok)?;
        let done = run_batch(&connection, batch).map_err(|why| -> Box<dyn std::error::Error> {
            match why.sqlite_error_code() {
                Some(
                    ErrorCode::ConstraintViolation | ErrorCode::TooBig | ErrorCode::TypeMismatch | ErrorCode::Unknown,
                ) => Refused(why.to_string()).into(),
                _ => why.into(),
            }
        })?;
        self.connection = Some(connection);
        Ok(done)
    }

    fn run_at_once(&mut self, job: &Job) -> Option<Done> {
        let connection = self.connection.as_ref()?;
        connection.busy_timeout(Duration::ZERO).ok()?;
        let done = run_batch(connection, std::slice::from_ref(job));
        let _ = connection.busy_timeout(LOCK_TIME);
        done.ok()?.pop()
    }
}

fn run_batch(connection: &Connection, batch: &[Job]) -> rusqlite::Result<Vec<Done>> {
    let is_transaction = batch.len() > 1 && batch.iter().any(Job::writes);
    if is_transaction {
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    }
    let mut done = Vec::with_capacity(batch.len());
    for alike in batch.chunk_by(|a, b| std::ptr::eq(a.sql, b.sql)) {
        let mut statement = connection.prepare_cached(alike[0].sql)?;
        let columns = statement.column_count();
        for job in alike {
            let read = |row: &rusqlite::Row| (0..columns).map(|index| row.get(index)).collect();
            let rows = statement.query_map(params_from_iter(&job.values), read)?.collect::<Result<_, _>>()?;
            done.push(Done { rows, changes: connection.changes(), last_id: connection.last_insert_rowid() });
        }
    }
    if is_transaction {
        connection.prepare_cached("COMMIT")?.execute([])?;
    }
    Ok(done)
}

fn open(path: &Path) -> Fallible<Connection> {
    create_private_dir(path.parent().unwrap_or(path))?;
    // SQLite gives its other files the rights of this one. An existing file is not opened here, as closing it would
    // drop the locks of any other connection in this process.
    match private_file().write(true).create_new(true).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    let connection = Connection::open(path)?;
    connection.busy_timeout(LOCK_TIME)?;
    connection.set_prepared_statement_cache_capacity(64);
    // A commit has reached the system when it returns, so it survives our death, though not a loss of power.
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")?;
    // Changing the journal mode does not wait for others that are doing the same.
    let started = Instant::now();
    while let Err(error) = connection.execute_batch("PRAGMA journal_mode = WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > LOCK_TIME {
            return Err(error.into());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    migrate(&connection).map(|()| connection)
}

fn migrate(connection: &Connection) -> Fallible<()> {
    let pending = || -> Fallible<_> {
        let version: u32 = connection.query_one("PRAGMA user_version", [], |row| row.get(0))?;
        Ok(MIGRATIONS.get(version as usize..).ok_or(LATER_VERSION)?)
    };
    if !pending()?.is_empty() {
        // Another process may have got there first, so look again under the lock.
        connection.execute_batch("BEGIN IMMEDIATE")?;
        connection.execute_batch(&format!(
            "{} PRAGMA user_version = {}; COMMIT",
            pending()?.concat(),
            MIGRATIONS.len()
        ))?;
    }
    Ok(())
}
