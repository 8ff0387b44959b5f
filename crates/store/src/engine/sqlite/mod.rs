//! The store in a file.

mod file;
mod space;

use std::{fmt, path::PathBuf};

use rusqlite::{Connection, ErrorCode, params_from_iter};

use self::file::StoreFile;
use super::{Engine, Fallible, Job, Refused};
use crate::Done;

pub(crate) struct Sqlite {
    path: PathBuf,
    open: Option<StoreFile>,
}

impl Sqlite {
    pub fn new(path: PathBuf) -> Self {
        Sqlite { path, open: None }
    }

    /// Runs `work`, and runs it again in a new store if ours turns out to have been deleted or moved: nobody would ever
    /// see what was written to that.
    fn with_file<T>(&mut self, mut work: impl FnMut(&Connection) -> Fallible<T>) -> Fallible<T> {
        for _ in 0..2 {
            // After a failure the connection is dropped, which rolls back, and the next use opens it afresh.
            let file = self.open.take().map_or_else(|| StoreFile::open(&self.path), Ok)?;
            let outcome = work(&file.connection);
            if file.is_in_place() {
                self.open = outcome.is_ok().then_some(file);
                return outcome;
            }
            tracing::warn!("The store {self} was deleted or moved, so the record goes on in a new one");
            file.abandon();
        }
        Err("it is deleted as soon as it is made".into())
    }
}

impl fmt::Display for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

impl Engine for Sqlite {
    fn run(&mut self, batch: &[Job]) -> Fallible<Vec<Done>> {
        self.with_file(|connection| {
            run_batch(connection, batch).map_err(|why| match why.sqlite_error_code() {
                Some(
                    ErrorCode::ConstraintViolation | ErrorCode::TooBig | ErrorCode::TypeMismatch | ErrorCode::Unknown,
                ) => Refused(why.to_string()).into(),
                Some(ErrorCode::DiskFull) => space::FULL.into(),
                _ => why.into(),
            })
        })
    }

    fn run_at_once(&mut self, job: &Job) -> Option<Done> {
        let file = self.open.as_mut()?;
        let done = file.without_waiting(|connection| run_batch(connection, std::slice::from_ref(job))).ok()?.pop();
        // A read is followed by the write of its call's record, which looks too.
        done.filter(|_| !job.writes() || file.is_in_place())
    }

    fn check_room(&mut self) -> Fallible<()> {
        space::check_room(&self.path)
    }

    fn make_room(&mut self) -> Fallible<()> {
        if space::give_up_reserve_if_full(&self.path) {
            self.with_file(space::delete_frugally)?;
        }
        Ok(())
    }

    fn return_free_space(&mut self) -> Fallible<bool> {
        self.with_file(space::return_free_pages)
    }

    fn compact(&mut self) -> Fallible<bool> {
        let is_compact = self.with_file(space::compact)?;
        space::keep_reserve(&self.path);
        Ok(is_compact)
    }

    fn close(&mut self) -> Fallible<()> {
        self.open.take().map_or(Ok(()), StoreFile::close)
    }
}

fn run_batch(connection: &Connection, batch: &[Job]) -> rusqlite::Result<Vec<Done>> {
    let is_transaction = batch.len() > 1 && batch.iter().any(Job::writes);
    if is_transaction {
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
    }
    let mut done: Vec<Done> = Vec::with_capacity(batch.len());
    for alike in batch.chunk_by(|a, b| std::ptr::eq(a.sql, b.sql)) {
        let mut statement = connection.prepare_cached(alike[0].sql)?;
        let columns = statement.column_count();
        for (place, job) in alike.iter().enumerate() {
            // Both were queued before the first ran, so its answer is new enough for the second.
            if place > 0 && !job.writes() && job.values == alike[place - 1].values {
                done.extend_from_within(done.len() - 1..);
                continue;
            }
            let read = |row: &rusqlite::Row| (0..columns).map(|index| row.get(index)).collect();
            let rows = statement.query_map(params_from_iter(&job.values), read)?.collect::<Result<_, _>>()?;
            done.push(Done { rows, changes: connection.changes(), new_id: connection.last_insert_rowid() });
        }
    }
    if is_transaction {
        connection.prepare_cached("COMMIT")?.execute([])?;
    }
    Ok(done)
}
