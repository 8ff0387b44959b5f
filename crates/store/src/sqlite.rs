//! One thread owns the connection. Statements that arrive while it is busy share the next commit.

use std::{
    path::{Path, PathBuf},
    sync::mpsc,
    time::{Duration, Instant},
};

use mcp_ferrule::{Error, create_private_dir, private_file};
use rusqlite::{Connection, ErrorCode, params_from_iter, types::Value};
use tokio::sync::oneshot;

use crate::{Done, Row};

/// Each takes the schema from one version to the next. A released one never changes.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];
/// How long we wait for another process to finish writing.
const LOCK_TIME: Duration = Duration::from_secs(10);
const MAX_BATCH: usize = 256;

/// A statement that only marks a place in the queue.
pub(crate) const NOTHING: &str = "SELECT NULL";

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// The queue is bounded by the calls in flight, as each waits for its statements.
#[derive(Clone)]
pub(crate) struct Worker(mpsc::Sender<Job>);

struct Job {
    sql: &'static str,
    values: Vec<Value>,
    reply: oneshot::Sender<Result<Done, Error>>,
}

impl Worker {
    pub fn start(path: PathBuf) -> Self {
        let (sender, jobs) = mpsc::channel();
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || work(&path, &jobs))
            .expect("a thread can be started");
        Worker(sender)
    }

    pub fn run(&self, sql: &'static str, values: Vec<Value>) -> impl Future<Output = Result<Done, Error>> + use<> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.0.send(Job { sql, values, reply });
        async { outcome.await.unwrap_or_else(|_| Err(Error::internal("The store has stopped"))) }
    }
}

fn work(path: &Path, jobs: &mpsc::Receiver<Job>) {
    let mut connection = None;
    while let Ok(first) = jobs.recv() {
        // On a busy core, this lets the calls that are about to queue a statement join this commit.
        std::thread::yield_now();
        let batch: Vec<_> = [first].into_iter().chain(jobs.try_iter()).take(MAX_BATCH).collect();
        if connection.is_none() && batch.iter().all(|job| job.sql == NOTHING) {
            continue;
        }
        let outcome = connection.take().map_or_else(|| open(path), Ok).and_then(|opened| {
            // After a failure the connection is dropped, which rolls back, and the next batch opens it afresh.
            let done = run_batch(&opened, &batch)?;
            connection = Some(opened);
            Ok(done)
        });
        match outcome {
            Ok(done) => batch.into_iter().zip(done).for_each(|(job, done)| drop(job.reply.send(Ok(done)))),
            Err(why) => {
                let error = Error::internal(format!("Cannot use the store {}: {why}", path.display()));
                batch.into_iter().for_each(|job| drop(job.reply.send(Err(error.clone()))));
            }
        }
    }
}

fn run_batch(connection: &Connection, batch: &[Job]) -> rusqlite::Result<Vec<Done>> {
    if let [job] = batch {
        return Ok(vec![run(connection, job.sql, &job.values)?]);
    }
    run(connection, "BEGIN IMMEDIATE", &[])?;
    let done = batch.iter().map(|job| run(connection, job.sql, &job.values)).collect::<Result<_, _>>()?;
    run(connection, "COMMIT", &[]).map(|_| done)
}

fn run(connection: &Connection, sql: &str, values: &[Value]) -> rusqlite::Result<Done> {
    let mut statement = connection.prepare_cached(sql)?;
    let columns = statement.column_count();
    let read = |row: &rusqlite::Row| {
        (0..columns).map(|index| row.get(index)).collect::<Result<Vec<_>, _>>().map(|it| Row(it.into_iter()))
    };
    let rows = statement.query_map(params_from_iter(values), read)?.collect::<Result<_, _>>()?;
    Ok(Done { rows, changes: connection.changes(), last_id: connection.last_insert_rowid() })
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
        Ok(MIGRATIONS.get(version as usize..).ok_or("it was written by a later version of Ferrule; upgrade")?)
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
