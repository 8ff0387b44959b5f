//! SQLite: a file opened read-only, behind the engine's authorizer.

mod authorizer;
mod catalog;
mod math;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use futures_util::future::BoxFuture;
use mcp_ferrule_dburl::without_driver;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use rusqlite::{
    Connection, Error, ErrorCode, OpenFlags, Statement,
    config::DbConfig,
    hooks::{AuthContext, Authorization},
    limits::Limit,
    types::ValueRef,
};
use tokio::{sync::Semaphore, time::timeout};

use super::{Catalog, Dialect, Engine, Failure, Missing};
use crate::{
    Settings,
    lexer::{Kind, Rules, lex, single_statement},
    net::pool::QUEUE_TIME,
    rows::{Cell, Records, Sink, Table},
};

/// The largest value that a query may read or build.
const MAX_VALUE_BYTES: i32 = 128 << 20;
/// How many of its own instructions SQLite runs between looks at whether to stop.
const STEPS_BETWEEN_CHECKS: i32 = 500;
/// How long a query gets to notice that its time is up.
const STOP_TIME: Duration = Duration::from_millis(250);
/// A connection that stays busy for this many timeouts is not worth waiting for.
const MAX_TIMEOUTS_IN_QUEUE: u32 = 10;
/// SQLite counts and limits its memory only for the whole process. Queries are stopped well below the limit, which
/// leaves the rest to connections that are not ours.
const MAX_HEAP_BYTES: i64 = 512 << 20;
const MAX_HEAP_BYTES_FOR_QUERIES: i64 = 384 << 20;

pub(super) struct Sqlite {
    pool: Arc<Pool>,
    name: String,
    turns: Arc<Semaphore>,
    settings: Arc<Settings>,
}

struct Pool {
    path: PathBuf,
    lock_wait: Duration,
    idle: Mutex<Vec<Reader>>,
}

struct Reader {
    connection: Connection,
    /// The file as it was when opened. If it differs it may be another file, which this connection would not see.
    stamp: (u64, Option<SystemTime>),
    objection: Arc<Mutex<Option<String>>>,
}

fn path_of(source: &str) -> PathBuf {
    let is_scheme = |scheme: &str| matches!(without_driver(scheme).as_str(), "sqlite" | "file");
    let url = source.strip_prefix("jdbc:").unwrap_or(source).split_once(':');
    let Some((_, rest)) = url.filter(|(scheme, _)| is_scheme(scheme)) else { return source.into() };
    let rest = rest.strip_prefix("file:").unwrap_or(rest);
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let path = percent_decode_str(rest.split('?').next().unwrap_or(rest)).decode_utf8_lossy().into_owned();
    // `sqlite:///a.db` is absolute to most tools and relative to SQLAlchemy.
    let relative = path.strip_prefix('/').map(PathBuf::from).filter(|it| !Path::new(&path).exists() && it.exists());
    relative.unwrap_or(path.into())
}

impl Sqlite {
    pub fn open(source: &str, settings: Arc<Settings>) -> Result<Self, String> {
        let mut path = path_of(source);
        // A client's config is no shell, so nothing has expanded this.
        if let (Ok(rest), Some(home)) = (path.strip_prefix("~"), std::env::home_dir()) {
            path = home.join(rest);
        }
        let path = std::path::absolute(&path).unwrap_or(path);
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let pool = Pool { path, lock_wait: settings.timeout.mul_f32(0.9), idle: Mutex::default() };
        let reader = pool.take().map_err(|failure| failure.message)?;
        // Only reading shows whether this is a database. Another's lock is no reason not to start.
        let _ = reader.connection.busy_timeout(Duration::ZERO);
        match reader.connection.query_one("PRAGMA schema_version", [], |_| Ok(())) {
            Err(error) if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) => {
                return Err(format!("Cannot read {} as a SQLite database: {error}", pool.path.display()));
            }
            _ => {}
        }
        Ok(Sqlite { pool: Arc::new(pool), name, turns: Arc::new(Semaphore::new(settings.pool_size)), settings })
    }

    /// Runs `work` on a thread of its own, and stops it when time is up or the future is dropped.
    async fn with_reader<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let Settings { timeout: time, pool_size, .. } = *self.settings;
        let queue_time = QUEUE_TIME.min(time.saturating_mul(MAX_TIMEOUTS_IN_QUEUE));
        let turn = timeout(queue_time, self.turns.clone().acquire_owned()).await.map_err(|_| {
            Failure::new(format!(
                "All {pool_size} connections were busy for {queue_time:?}, so this did not run. An earlier query may \
                 still be in a function call that SQLite cannot interrupt; try again later."
            ))
        })?;
        let (pool, wanted) = (self.pool.clone(), Arc::new(AtomicBool::new(true)));
        let still_wanted = Arc::downgrade(&wanted);
        let mut running = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let mut reader = pool.take()?;
            reader.stop_unless(still_wanted).map_err(|error| reader.failure(error))?;
            let outcome = work(&reader);
            pool.idle.lock().push(reader);
            outcome
        });
        if let Ok(outcome) = timeout(time, &mut running).await {
            return outcome.map_err(|error| Failure::new(error.to_string()))?;
        }
        wanted.store(false, Ordering::Relaxed);
        Err(match timeout(STOP_TIME, running).await {
            Ok(_) => Failure::timed_out(time),
            Err(_) => Failure::new(format!(
                "The query timed out after {time:?} but is still running, and holds a connection: SQLite cannot \
                 interrupt a single function call. Do not repeat it; give functions smaller values."
            )),
        })
    }
}

impl Pool {
    fn take(&self) -> Result<Reader, Failure> {
        let cannot = |why: &dyn std::fmt::Display| {
            Failure::new(format!("Cannot open the SQLite file {}: {why}. Check the path.", self.path.display()))
        };
        let file = std::fs::metadata(&self.path).map_err(|why| cannot(&why))?;
        if !file.is_file() {
            return Err(cannot(&"it is not a file"));
        }
        let stamp = (file.len(), file.modified().ok());
        let idle = self.idle.lock().pop().filter(|reader| reader.stamp == stamp);
        idle.map_or_else(|| self.connect(stamp).map_err(|why| cannot(&why)), Ok)
    }

    fn connect(&self, stamp: (u64, Option<SystemTime>)) -> rusqlite::Result<Reader> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(self.lock_wait)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        // Otherwise a misspelled "name" is a string, and the result is wrong without a word.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        connection.pragma_update(None, "hard_heap_limit", MAX_HEAP_BYTES)?;
        math::register(&mut connection)?;
        let objection = Arc::new(Mutex::new(None));
        let record = objection.clone();
        connection.authorizer(Some(move |context: AuthContext| match authorizer::objection(&context.action) {
            None => Authorization::Allow,
            Some(objection) => {
                record.lock().get_or_insert(objection);
                Authorization::Deny
            }
        }))?;
        Ok(Reader { connection, stamp, objection })
    }
}

#[allow(unsafe_code)]
fn heap_bytes() -> i64 {
    // SAFETY: It takes no arguments, and reads a counter under SQLite's own mutex.
    unsafe { rusqlite::ffi::sqlite3_memory_used() }
}

impl Reader {
    fn stop_unless(&mut self, wanted: Weak<AtomicBool>) -> rusqlite::Result<()> {
        let should_stop = move || {
            !wanted.upgrade().is_some_and(|wanted| wanted.load(Ordering::Relaxed))
                || heap_bytes() > MAX_HEAP_BYTES_FOR_QUERIES
        };
        self.connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(should_stop))
    }

    fn run(&self, sql: &str, sink: &mut dyn Sink) -> Result<(), Failure> {
        self.objection.lock().take();
        match self.run_strictly(sql, sink) {
            // Old views write their strings in double quotes. They may, once we know that the query itself does not.
            Err(Failure { missing: Some(Missing::Column(name)), .. })
                if name.starts_with('"') && !sql.contains(&name) =>
            {
                let allow = |is_on| {
                    self.connection
                        .set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, is_on)
                        .map_err(|error| self.failure(error))
                };
                allow(true)?;
                let checked =
                    self.connection.prepare(&with_backticks(sql)).map(drop).map_err(|error| self.failure(error));
                let outcome = checked.and_then(|()| self.run_strictly(sql, sink));
                allow(false).and(outcome)
            }
            outcome => outcome,
        }
    }

    fn run_strictly(&self, sql: &str, sink: &mut dyn Sink) -> Result<(), Failure> {
        let mut statement = self.connection.prepare(sql).map_err(|error| self.failure(error))?;
        // The pragma that reports the journal mode counts as writing, because it can also set it.
        let is_pragma = || {
            statement.column_name(0) == Ok("journal_mode")
                && lex(sql, Rules::SQLITE)
                    .is_ok_and(|tokens| single_statement(&tokens).is_ok_and(|it| it[0].is("pragma")))
        };
        if statement.column_count() == 0 || !(statement.readonly() || is_pragma()) {
            return Err(Failure::refused("a statement that writes, or returns no rows"));
        }
        fetch(&mut statement, sink).map_err(|error| self.failure(error))
    }

    fn failure(&self, error: Error) -> Failure {
        if let Some(objection) = self.objection.lock().take() {
            return Failure::refused(objection);
        }
        // Nobody is waiting for a query that was interrupted for another reason.
        if matches!(error.sqlite_error_code(), Some(ErrorCode::OutOfMemory | ErrorCode::OperationInterrupted)) {
            return Failure::new(format!(
                "The query was stopped, as SQLite needed more than the {} MiB of memory that all queries share. Work \
                 on fewer or smaller values.",
                MAX_HEAP_BYTES_FOR_QUERIES >> 20
            ));
        }
        let (message, position) = match error {
            Error::MultipleStatement => return Failure::refused("more than one statement"),
            Error::InvalidParameterCount(..) => {
                return Failure::placeholders();
            }
            Error::SqlInputError { msg, offset, .. } => (msg, usize::try_from(offset).ok()),
            other => (other.to_string(), None),
        };
        let name_after =
            |prefix| message.strip_prefix(prefix).map(|rest: &str| rest.split(" - ").next().unwrap_or(rest).to_owned());
        let missing =
            name_after("no such table: ").map(Missing::Table).or(name_after("no such column: ").map(Missing::Column));
        Failure { position, missing, ..Failure::new(message) }
    }
}

/// `sql` with its names in backticks, which SQLite never takes for strings. It is compiled, but not run.
fn with_backticks(sql: &str) -> String {
    let mut copy = sql.to_owned();
    for token in lex(sql, Rules::SQLITE).unwrap_or_default().iter().rev().filter(|token| token.kind == Kind::Quoted) {
        copy.replace_range(token.span.clone(), &Dialect::Mysql.quoted(&token.text));
    }
    copy
}

fn fetch(statement: &mut Statement, sink: &mut dyn Sink) -> rusqlite::Result<()> {
    sink.columns(&mut statement.column_names());
    let mut numbers = vec![String::new(); statement.column_count()];
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let mut cells = numbers.iter_mut().enumerate().map(|(index, number)| cell(row.get_ref_unwrap(index), number));
        if !sink.row(&mut cells) {
            break;
        }
    }
    Ok(())
}

/// A real has the fewest digits that give the same number back.
fn cell<'a>(value: ValueRef<'a>, number: &'a mut String) -> Cell<'a> {
    use std::fmt::Write;
    number.clear();
    match value {
        ValueRef::Null => return Cell::Null,
        ValueRef::Text(bytes) => return Cell::Text(bytes, 0),
        ValueRef::Blob(bytes) => return Cell::Binary(bytes, 0),
        ValueRef::Integer(integer) => number.push_str(itoa::Buffer::new().format(integer)),
        ValueRef::Real(real) if real.is_infinite() => number.push_str(if real > 0.0 { "Inf" } else { "-Inf" }),
        ValueRef::Real(real) => _ = write!(number, "{real:?}"),
    }
    Cell::Text(number.as_bytes(), 0)
}

impl Engine for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn database(&self) -> &str {
        &self.name
    }

    fn location(&self) -> String {
        self.pool.path.display().to_string()
    }

    fn password(&self) -> Option<&str> {
        None
    }

    fn query<'a>(&'a self, sql: &'a str, mut table: Table) -> BoxFuture<'a, Result<Table, Failure>> {
        let sql = sql.to_owned();
        Box::pin(self.with_reader(move |reader| reader.run(&sql, &mut table).map(|()| table)))
    }

    fn catalog<'a>(&'a self, part: Catalog<'a>) -> BoxFuture<'a, Result<Vec<Vec<String>>, Failure>> {
        let (statements, is_essential) = (catalog::statements(part), matches!(part, Catalog::Tables(_)));
        Box::pin(self.with_reader(move |reader| {
            let mut rows = Vec::new();
            for sql in statements {
                let mut records = Records::default();
                match reader.run(&sql, &mut records) {
                    Err(failure) if is_essential => return Err(failure),
                    Err(failure) => tracing::debug!("part of the catalog cannot be read: {failure}"),
                    Ok(()) => rows.append(&mut records.0),
                }
            }
            Ok(rows)
        }))
    }

    fn reader_account(&self, _: &[&str]) -> String {
        String::new()
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.pool.idle.lock().clear();
        Box::pin(async {})
    }
}
