//! PostgreSQL. All state is local to one transaction, so a pooler in transaction mode may stand in between.

mod catalog;
mod guard;
mod wire;

use std::time::Duration;

use parking_lot::Mutex;

use self::{
    guard::Hazards,
    wire::{ServerError, Wire},
};
use super::{Catalog, Failure, remote::Remote};
use crate::{
    lexer::{Rules, Token, lex},
    net::pool::{Connection, Pool, Site, Statement},
    rows::{Records, Sink},
};

/// Sets what the guard and exact values depend on, and says which transactions have ended.
const SET_UP: &str = "
    SELECT pg_catalog.txid_current_snapshot(), pg_catalog.current_setting('search_path'),
           pg_catalog.set_config('statement_timeout', $1, true), pg_catalog.set_config('standard_conforming_strings', 'on', true),
           pg_catalog.set_config('extra_float_digits', '3', true), pg_catalog.set_config('bytea_output', 'hex', true)";
/// With this the server notices within a second if we are killed. Not every version or system has it.
const WATCH_CLIENT: &str = "SET LOCAL client_connection_check_interval = 500";
/// A rollback does not release these, and a function that is wrongly marked STABLE can take them.
const UNLOCK: &str = "SELECT pg_catalog.pg_advisory_unlock_all()";

pub(super) struct Postgres {
    wire: Wire,
    can_watch_client: bool,
}

impl Connection for Postgres {
    type Shared = Mutex<Hazards>;

    const GRACE: Duration = Duration::from_secs(1);

    async fn open(site: &Site<Self>) -> Result<Self, Failure> {
        let mut this = Postgres { wire: Wire::connect(&site.address).await?, can_watch_client: false };
        this.wire.push("BEGIN READ ONLY", &[], None)?;
        this.wire.push(WATCH_CLIENT, &[], None)?;
        this.can_watch_client = this.wire.run(&mut Records::default()).await?.is_ok();
        this.roll_back().await.map(|()| this)
    }

    async fn run(&mut self, site: &Site<Self>, statement: Statement<'_>, sink: &mut dyn Sink) -> Result<(), Failure> {
        let (Statement::Guarded(sql) | Statement::Own(sql)) = statement;
        let tokens = if let Statement::Guarded(_) = statement { Some(lex(sql, Rules::POSTGRES)?) } else { None };
        let guarded = tokens.as_deref().map(guard::check_statement).transpose()?;
        let outcome = self.run_in_transaction(site, sql, guarded, sink).await;
        if self.wire.is_in_transaction && !self.wire.is_busy {
            self.roll_back().await?;
        }
        outcome
    }

    fn is_busy(&self) -> bool {
        self.wire.is_busy || self.wire.is_in_transaction
    }

    async fn close(mut self, site: &Site<Self>) {
        let _ = if self.wire.is_busy { self.wire.cancel(&site.address).await } else { self.wire.terminate().await };
    }
}

impl Postgres {
    async fn run_in_transaction(
        &mut self,
        site: &Site<Self>,
        sql: &str,
        guarded: Option<&[Token<'_>]>,
        sink: &mut dyn Sink,
    ) -> Result<(), Failure> {
        self.wire.push("BEGIN READ ONLY", &[], None)?;
        if self.can_watch_client {
            self.wire.push(WATCH_CLIENT, &[], None)?;
        }
        if let Some(path) = &site.address.search_path {
            self.wire.push("SELECT pg_catalog.set_config('search_path', $1, true)", &[path], None)?;
        }
        self.wire.push(SET_UP, &[&site.settings.timeout.as_millis().to_string()], guarded.map(|_| 0))?;
        match guarded {
            Some(statement) => self.check_names(site, statement).await?,
            None => self.wire.push("SET LOCAL jit = off", &[], None)?,
        }
        self.wire.push(sql, &[], Some(sink.wanted_rows().unwrap_or(0)))?;
        self.wire.push("ROLLBACK", &[], None)?;
        self.wire.push(UNLOCK, &[], None)?;
        self.wire.run(sink).await?.map_err(|error| explain(error, sql, site.settings.timeout))
    }

    /// Sends the pipeline so far, which ends with [`SET_UP`], and asks the catalog unless its answers still hold.
    async fn check_names(&mut self, site: &Site<Self>, statement: &[Token<'_>]) -> Result<(), Failure> {
        let state = self.records(site).await?.first().and_then(|row| row.get(..2)).unwrap_or_default().join(" ");
        if let Some(hazards) = Some(site.shared.lock()).filter(|hazards| hazards.cover(statement, &state)) {
            return hazards.check(statement);
        }
        let [names, pattern] = Hazards::lookup_parameters(statement);
        // Compiling the lookup would take far longer than running it.
        self.wire.push("SET LOCAL jit = off", &[], None)?;
        self.wire.push(guard::LOOKUP, &[&names, &pattern], Some(0))?;
        self.wire.push("SET LOCAL jit TO DEFAULT", &[], None)?;
        let rows = self.records(site).await?;
        let mut hazards = site.shared.lock();
        hazards.learn(statement, state, rows, &site.settings.allowed_functions);
        hazards.check(statement)
    }

    async fn records(&mut self, site: &Site<Self>) -> Result<Vec<Vec<String>>, Failure> {
        let mut records = Records::default();
        self.wire.run(&mut records).await?.map_err(|error| explain(error, "", site.settings.timeout))?;
        Ok(records.0)
    }

    async fn roll_back(&mut self) -> Result<(), Failure> {
        self.wire.push("ROLLBACK", &[], None)?;
        self.wire.push(UNLOCK, &[], None)?;
        self.wire
            .run(&mut Records::default())
            .await?
            .or_else(|error| if error.failure.is_fatal { Err(error.failure) } else { Ok(()) })
    }
}

fn explain(ServerError { code, failure }: ServerError, sql: &str, timeout: Duration) -> Failure {
    match code.as_str() {
        "57014" if !failure.message.contains("user request") => Failure::timed_out(timeout),
        "25006" => Failure::refused(failure.message),
        "08P01" if failure.message.contains("bind message") => Failure::placeholders(),
        _ => Failure { position: failure.position.and_then(|chars| Some(sql.char_indices().nth(chars)?.0)), ..failure },
    }
}

impl Remote for Postgres {
    async fn catalog(pool: &Pool<Self>, part: Catalog<'_>) -> Result<Vec<Vec<String>>, Failure> {
        pool.records(&catalog::sql(part)).await
    }

    fn reader_account(database: &str, schemas: &[&str]) -> String {
        catalog::reader_account(database, schemas)
    }
}
