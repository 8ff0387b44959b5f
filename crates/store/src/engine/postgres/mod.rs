//! The store in the schema `ferrule` of a PostgreSQL database. No state outlives a transaction, so a pooler may stand
//! in between.

mod connect;
mod values;

use std::{fmt, pin::pin, time::Duration};

use futures_util::{TryStreamExt, future::join_all};
use mcp_ferrule_dburl::Address;
use rusqlite::types::Value;
use tokio::{runtime::Runtime, time::timeout};
use tokio_postgres::{Client, error::Severity};

use super::{Effect, Engine, Fallible, Job, LATER_VERSION, LOCK_TIME, Refused};
use crate::{Done, Row};

/// Each takes the schema from one version to the next. A released one never changes. A blank line ends a statement.
const MIGRATIONS: [&str; 2] =
    [include_str!("../migrations/postgres-1.sql"), include_str!("../migrations/postgres-2.sql")];

/// A replica that freezes in a transaction must not hold up the others.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
                     SELECT set_config('search_path', 'ferrule', true), set_config('jit', 'off', true),
                            set_config('idle_in_transaction_session_timeout', '5s', true),
                            set_config('statement_timeout', '10s', true);";
/// With one writer at a time there are no deadlocks, and records appear in the order of their ids.
const LOCK: &str = "SELECT pg_advisory_xact_lock(x'66657272756c65'::bigint);";
/// After this long the network is at fault, as the server would have given up itself.
const ANSWER_TIME: Duration = LOCK_TIME.saturating_add(Duration::from_secs(2));

pub(crate) struct Postgres {
    address: Address,
    client: Option<Client>,
    /// The store's own, as its thread is not one of the caller's runtime.
    runtime: Option<Runtime>,
}

impl Postgres {
    pub fn new(address: Address) -> Self {
        Postgres { address, client: None, runtime: None }
    }

    /// Ends the connection's task, and so its socket and any transaction that was left open.
    fn disconnect(&mut self) {
        self.client = None;
        // The last handle to the store may be dropped in a task, where waiting for a runtime would panic.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Engine for Postgres {
    fn run(&mut self, batch: &[Job]) -> Fallible<Vec<Done>> {
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => none.insert(tokio::runtime::Builder::new_current_thread().enable_all().build()?),
        };
        let work = transact(&self.address, &mut self.client, batch);
        let outcome = runtime.block_on(async { timeout(ANSWER_TIME, work).await });
        if self.client.is_none() {
            self.disconnect();
        }
        outcome.unwrap_or_else(|_| Err("it does not answer".into()))
    }

    fn close(&mut self) -> Fallible<()> {
        // Without its client, the connection's task says goodbye to the server.
        self.client = None;
        if let Some(runtime) = &self.runtime {
            runtime.block_on(tokio::task::yield_now());
        }
        self.disconnect();
        Ok(())
    }
}

/// Runs the jobs in one transaction. `kept` is left with the connection only if that can be used again.
async fn transact(address: &Address, kept: &mut Option<Client>, batch: &[Job]) -> Fallible<Vec<Done>> {
    // The connection may have died while it was idle. Before the commit, starting over repeats nothing.
    let mut idle = kept.take();
    let (client, done) = loop {
        let was_idle = idle.is_some();
        let client = match idle.take() {
            Some(client) => client,
            None => migrated(connect::connect(address).await?).await?,
        };
        match begin(&client, batch).await {
            Ok(done) => break (client, done),
            // The batch comes back in halves. A lone statement gets a new connection, which looks at the schema.
            Err(why) if why.is::<Refused>() && batch.len() > 1 && client.batch_execute("ROLLBACK").await.is_ok() => {
                *kept = Some(client);
                return Err(why);
            }
            Err(_) if was_idle => {}
            Err(why) => return Err(why),
        }
    };
    client.batch_execute("COMMIT").await.map_err(explained)?;
    *kept = Some(client);
    Ok(done)
}

/// The driver's own text says only "db error".
fn explained(error: tokio_postgres::Error) -> Box<dyn std::error::Error> {
    match error.as_db_error() {
        Some(server) if server.parsed_severity() == Some(Severity::Error) => Refused(server.message().into()).into(),
        Some(server) => server.message().into(),
        None => mcp_ferrule::root_cause(&error).to_string().into(),
    }
}

/// Sends the jobs in one pipeline, within a transaction that is left open.
async fn begin(client: &Client, batch: &[Job]) -> Fallible<Vec<Done>> {
    let opening = [BEGIN, if batch.iter().any(Job::writes) { LOCK } else { "" }].concat();
    // The driver sends statements in the order in which they are first polled.
    let (opened, outcomes) =
        tokio::join!(biased; client.batch_execute(&opening), join_all(batch.iter().map(|job| run_job(client, job))));
    opened.map_err(explained)?;
    outcomes.into_iter().collect()
}

async fn run_job(client: &Client, job: &Job) -> Fallible<Done> {
    let sql = job.sql.replace('?', "$");
    if job.effect != Effect::Insert {
        return query(client, &sql, &job.values).await;
    }
    // SQLite tells the id of a new row unasked, and is slower when it is asked.
    let new_id = query(client, &(sql + " RETURNING id"), &job.values).await?.one(Row::number)?;
    Ok(Done { rows: Vec::new(), changes: 1, new_id })
}

/// As an unnamed statement, which works through any pooler.
async fn query(client: &Client, sql: &str, values: &[Value]) -> Fallible<Done> {
    let mut stream = pin!(client.query_typed_raw(sql, values.iter().map(values::parameter)).await.map_err(explained)?);
    let mut rows = Vec::new();
    while let Some(row) = stream.try_next().await.map_err(explained)? {
        rows.push(values::of_row(&row)?);
    }
    Ok(Done { rows, changes: stream.rows_affected().unwrap_or(0), new_id: 0 })
}

async fn migrated(client: Client) -> Fallible<Client> {
    let run = async |sql: &str| client.batch_execute(sql).await.map_err(explained);
    let number = async |sql: &str| -> Fallible<i64> { Ok(query(&client, sql, &[]).await?.one(Row::number)?) };
    run(&[BEGIN, LOCK].concat()).await?;
    if number("SELECT count(*) WHERE current_setting('server_encoding') = 'UTF8'").await? == 0 {
        let advice = "make one with CREATE DATABASE ferrule ENCODING 'UTF8' TEMPLATE template0";
        return Err(format!("its encoding is not UTF8; {advice}").into());
    }
    // Looking first means that an account needs the right to create things only when there is something to create.
    if number("SELECT count(*) FROM pg_namespace WHERE nspname = 'ferrule'").await? == 0 {
        run("CREATE SCHEMA ferrule").await?;
    }
    if number("SELECT count(*) FROM pg_tables WHERE schemaname = 'ferrule' AND tablename = 'version'").await? == 0 {
        run("CREATE TABLE version AS SELECT 0 AS number").await?;
    }
    let pending = MIGRATIONS.get(number("SELECT number FROM version").await? as usize..).ok_or(LATER_VERSION)?;
    for migration in pending {
        run(&migration.replace('\r', "").replace("\n\n", "\n;\n")).await?;
    }
    if !pending.is_empty() {
        run(&format!("UPDATE version SET number = {}", MIGRATIONS.len())).await?;
    }
    run("COMMIT").await?;
    Ok(client)
}
