//! Opens, migrates and closes the file, and notices when it is no longer where it should be.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use mcp_ferrule::{create_private_dir, private_file};
use rusqlite::{Connection, ErrorCode};

use super::space;
use crate::engine::{Fallible, LATER_VERSION, LOCK_TIME};

/// Each takes the schema from one version to the next. A released one never changes.
const MIGRATIONS: [&str; 3] = [
    include_str!("../migrations/sqlite-1.sql"),
    include_str!("../migrations/sqlite-2.sql"),
    include_str!("../migrations/sqlite-3.sql"),
];
/// SQLite's own pauses grow to 100 ms, and would miss the short gaps that a process leaves while it prunes.
const LOCK_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct StoreFile {
    pub connection: Connection,
    /// The database, its log and the log's index, each with the file that its path led to when we opened it.
    parts: [(PathBuf, Option<FileId>); 3],
}

type FileId = (u64, u64);

fn file_id(path: &Path) -> Option<FileId> {
    let found = path.metadata().ok()?;
    std::cfg_select! {
        unix => Some((std::os::unix::fs::MetadataExt::dev(&found), std::os::unix::fs::MetadataExt::ino(&found))),
        // Windows lets no open file be deleted or moved.
        _ => found.is_file().then_some((0, 0)),
    }
}

fn wait_for_lock(attempts: i32) -> bool {
    std::thread::sleep(LOCK_PAUSE);
    LOCK_PAUSE * attempts.unsigned_abs() < LOCK_TIME
}

impl StoreFile {
    pub fn open(path: &Path) -> Fallible<Self> {
        create_private_dir(path.parent().unwrap_or(path))?;
        // SQLite gives its other files the rights of this one. An existing file is not opened here, as closing it would
        // drop the locks of any other connection in this process.
        match private_file().write(true).create_new(true).open(path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let connection = connect(path).map_err(|why| space::check_room(path).err().unwrap_or(why))?;
        space::keep_reserve(path);
        // SQLite puts its other files beside the target of a link.
        let real_path = connection.path().map_or(path.to_owned(), PathBuf::from);
        let parts = ["", "-wal", "-shm"].map(|suffix| {
            let mut part = real_path.clone().into_os_string();
            part.push(suffix);
            let id = file_id(part.as_ref());
            (part.into(), id)
        });
        Ok(StoreFile { connection, parts })
    }

    /// Whether another process would see what we have written.
    pub fn is_in_place(&self) -> bool {
        self.parts[..2].iter().all(|(path, id)| file_id(path) == *id)
    }

    /// Disconnects from a store that has gone. What is left of its files would be taken for part of the next one.
    pub fn abandon(self) {
        // If only the log has gone, this saves what it held.
        let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        for (path, id) in &self.parts[1..] {
            if file_id(path) == *id {
                let _ = std::fs::remove_file(path);
            }
        }
    }

    /// Runs `work` such that it fails at once if another process is writing.
    pub fn without_waiting<T>(&mut self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        self.connection.busy_handler(None::<fn(i32) -> bool>)?;
        let outcome = work(&self.connection);
        self.connection.busy_handler(Some(wait_for_lock)).and(outcome)
    }

    /// SQLite empties its log into the file only when the last process leaves, so we do it for our own records.
    pub fn close(self) -> Fallible<()> {
        let started = Instant::now();
        while self.connection.total_changes() > 0 && started.elapsed() < Duration::from_secs(1) {
            let is_whole =
                |row: &rusqlite::Row| Ok(!row.get::<_, bool>(0)? && row.get::<_, i64>(1)? == row.get::<_, i64>(2)?);
            if self.connection.query_one("PRAGMA wal_checkpoint(PASSIVE)", [], is_whole)? {
                break;
            }
            std::thread::sleep(5 * LOCK_PAUSE);
        }
        Ok(())
    }
}

fn connect(path: &Path) -> Fallible<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_handler(Some(wait_for_lock))?;
    connection.set_prepared_statement_cache_capacity(64);
    // A commit has reached the system when it returns, so it survives our death, though not a loss of power.
    connection
        .execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608")?;
    if version(&connection)? == 0 {
        // It must be chosen before the first page is written.
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    use_log(&connection)?;
    migrate(&connection)?;
    Ok(connection)
}

/// Changing the journal mode does not wait for others that are doing the same.
pub(super) fn use_log(connection: &Connection) -> Fallible<()> {
    let started = Instant::now();
    while let Err(error) = connection.execute_batch("PRAGMA journal_mode = WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > LOCK_TIME {
            return Err(error.into());
        }
        std::thread::sleep(5 * LOCK_PAUSE);
    }
    Ok(())
}

fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.query_one("PRAGMA user_version", [], |row| row.get(0))
}

fn migrate(connection: &Connection) -> Fallible<()> {
    let pending = || -> Fallible<_> { Ok(MIGRATIONS.get(version(connection)? as usize..).ok_or(LATER_VERSION)?) };
    if !pending()?.is_empty() {
        // Another process may have got there first, so look again under the lock.
        connection.execute_batch("BEGIN IMMEDIATE")?;
        let (statements, latest) = (pending()?.concat(), MIGRATIONS.len());
        connection.execute_batch(&format!("{statements} PRAGMA user_version = {latest}; COMMIT"))?;
    }
    Ok(())
}
