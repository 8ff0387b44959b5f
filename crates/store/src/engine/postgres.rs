//! The store in the schema `ferrule` of a PostgreSQL database. No state outlives a transaction, so a pooler may stand
//! in between.

use std::{fmt, time::Duration};

use mcp_ferrule_db::{Outcome, PostgresServer, PostgresSession};
use rusqlite::types::Value;
use tokio::{runtime::Runtime, time::timeout};

use super::{Engine, Fallible, Job, LATER_VERSION, LOCK_TIME, Refused};
use crate::{Done, Row};

/// Each takes the schema from one version to the next. A released one never changes.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/postgres-1.sql")];

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// A replica that freezes in a transaction must not hold up the others.
const SET_UP: &str = "SELECT set_config('search_path', 'ferrule', true), set_config('jit', 'off', true),
                             set_config('idle_in_transaction_session_timeout', '5s', true),
                             set_config('statement_timeout', '10s', true)";
/// With one writer at a time there are no deadlocks, and records appear in the order of their ids.
const LOCK: &str = "SELECT pg_advisory_xact_lock(x'66657272756c65'::bigint)";
/// After this long the network is at fault, as the server would have given up itself.
const ANSWER_TIME: Duration = LOCK_TIME.saturating_add(Duration::from_secs(2));

pub(crate) struct Postgres {
    server: PostgresServer,
    session: Option<PostgresSession>,
    /// The store's own, as its thread is not one of the caller's runtime.
    runtime: Option<Runtime>,
}

impl Postgres {
    pub fn new(server: PostgresServer) -> Self {
        Postgres { server, session: None, runtime: None }
    }
}

impl Drop for Postgres {
    /// The last handle to the store may be dropped in a task, where waiting for a runtime would panic.
    fn drop(&mut self) {
        self.session = None;
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(f)
    }
}

impl Engine for Postgres {
    fn run(&mut self, batch: &[Job]) -> Fallible<Vec<Done>> {
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => none.insert(tokio::runtime::Builder::new_current_thread().enable_all().build()?),
        };
        let (server, kept) = (&self.server, &mut self.session);
        let work = async {
            // The connection may have died while it was idle. Before the commit, starting over repeats nothing.
            let mut idle = kept.take();
            let (mut session, done) = loop {
                let was_idle = idle.is_some();
                let mut session = match idle.take() {
                    Some(session) => session,
                    None => connect(server).await?,
                };
                match begin(&mut session, batch).await {
                    Ok(done) => break (session, done),
                    // The batch comes back in halves. A lone statement gets a new connection, which looks at the schema.
                    Err(why)
                        if why.is::<Refused>()
                            && batch.len() > 1
                            && plain(&mut session, ["ROLLBACK"]).await.is_ok() =>
                    {
                        *kept = Some(session);
                        return Err(why);
                    }
                    Err(_) if was_idle => {}
                    Err(why) => return Err(why),
                }
            };
            plain(&mut session, ["COMMIT"]).await?;
            *kept = Some(session);
            Ok(done)
        };
        runtime
            .block_on(async { timeout(ANSWER_TIME, work).await })
            .unwrap_or_else(|_| Err("it does not answer".into()))
    }
}

async fn connect(server: &PostgresServer) -> Fallible<PostgresSession> {
    let mut session = server.connect().await?;
    migrate(&mut session).await.map(|()| session)
}

async fn plain<'a>(session: &mut PostgresSession, all: impl IntoIterator<Item = &'a str>) -> Fallible<Vec<Outcome>> {
    Ok(session.run(all.into_iter().map(|sql| (sql, &[][..]))).await??)
}

fn first_number(outcome: Option<&Outcome>) -> i64 {
    Row(outcome.and_then(|it| it.rows.first()).cloned().unwrap_or_default().into_iter()).number()
}

/// Runs the jobs in a transaction, which is left open.
async fn begin(session: &mut PostgresSession, batch: &[Job]) -> Fallible<Vec<Done>> {
    let opening = &[BEGIN, SET_UP, LOCK][..2 + usize::from(batch.iter().any(Job::writes))];
    // SQLite tells the id of a new record unasked, and is slower when it is asked.
    let is_record = |job: &Job| job.sql.starts_with("INSERT INTO audit");
    let translate = |job: &Job| job.sql.replace('?', "$") + if is_record(job) { " RETURNING id" } else { "" };
    let texts: Vec<_> = batch.iter().map(translate).collect();
    let own = texts.iter().zip(batch).map(|(sql, job)| (sql.as_str(), &job.values[..]));
    let outcomes = session.run(opening.iter().map(|sql| (*sql, &[] as &[Value])).chain(own)).await?.map_err(Refused)?;
    let done = |(outcome, job): (Outcome, &Job)| {
        let last_id = first_number(is_record(job).then_some(&outcome));
        Done { rows: outcome.rows, changes: outcome.changes, last_id }
    };
    Ok(outcomes.into_iter().skip(opening.len()).zip(batch).map(done).collect())
}

async fn migrate(session: &mut PostgresSession) -> Fallible<()> {
    // Looking first means that an account needs the right to create things only when there is something to create.
    let look = [
        "SELECT count(*) FROM pg_tables WHERE schemaname = 'ferrule' AND tablename = 'version'",
        "SELECT count(*) FROM pg_namespace WHERE nspname = 'ferrule'",
        "SELECT count(*) WHERE current_setting('server_encoding') = 'UTF8'",
    ];
    let found = plain(session, [BEGIN, SET_UP, LOCK].into_iter().chain(look)).await?;
    let is_missing = |place: usize| first_number(found.get(3 + place)) == 0;
    if is_missing(2) {
        return Err(
            "its encoding is not UTF8; make one with CREATE DATABASE ferrule ENCODING 'UTF8' TEMPLATE template0".into(),
        );
    }
    let schema = is_missing(1).then_some("CREATE SCHEMA ferrule");
    let table = is_missing(0).then_some("CREATE TABLE version AS SELECT 0 AS number");
    let version = plain(session, schema.into_iter().chain(table).chain(["SELECT number FROM version"])).await?;
    let pending = MIGRATIONS.get(first_number(version.last()) as usize..).ok_or(LATER_VERSION)?;
    let texts: Vec<_> = pending.iter().map(|text| text.replace('\r', "")).collect();
    let mark = (!pending.is_empty()).then(|| format!("UPDATE version SET number = {}", MIGRATIONS.len()));
    let statements = texts.iter().flat_map(|text| text.split("\n\n")).chain(mark.as_deref());
    plain(session, statements.chain(["COMMIT"])).await.map(drop)
}
