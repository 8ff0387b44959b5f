//! MySQL and MariaDB. The session is reset after every statement.

mod catalog;
mod guard;
mod wire;

use std::time::Duration;

use self::{
    guard::Guard,
    wire::{ServerError, Wire},
};
use super::{Catalog, Dialect, Failure, remote::Remote};
use crate::{
    lexer::{Rules, lex},
    net::pool::{Connection, Pool, Site, Statement},
    rows::{Records, Sink},
    schema::fields,
};

/// The server's own timer is only for when we are killed: it makes `SLEEP` return as if nothing had happened.
const SERVER_TIMER_DELAY: Duration = Duration::from_millis(500);
/// How deeply views and stored functions may build on each other.
const MAX_DEFINITION_DEPTH: usize = 16;
const MAX_WARNINGS_SHOWN: usize = 3;
/// The defaults cut `GROUP_CONCAT` and recursion short; the timeout bounds both. Notes would crowd out warnings.
const WHOLE_ANSWERS: &str = "SESSION group_concat_max_len = 67108864, SESSION sql_notes = 0
    /*M!100202 , SESSION max_recursive_iterations = 4294967295 */ /*!80003 , SESSION cte_max_recursion_depth = 4294967295 */";

pub(super) struct Mysql {
    wire: Wire,
    /// The functions that have been loaded into the server, if we may see them.
    loadable: Vec<String>,
    has_state: bool,
}

impl Connection for Mysql {
    type Shared = ();

    const GRACE: Duration = Duration::ZERO;

    async fn open(site: &Site<Self>) -> Result<Self, Failure> {
        let mut this = Mysql { wire: Wire::connect(&site.address).await?, loadable: Vec::new(), has_state: false };
        this.loadable = this.records("SELECT LOWER(name) FROM mysql.func").await.unwrap_or_default().concat();
        Ok(this)
    }

    async fn run(&mut self, site: &Site<Self>, statement: Statement<'_>, sink: &mut dyn Sink) -> Result<(), Failure> {
        self.has_state = true;
        let outcome = self.run_in_transaction(site, statement, sink).await;
        if !self.wire.is_busy && !outcome.as_ref().is_err_and(|failure| failure.is_fatal) {
            self.wire.reset().await?;
            self.has_state = false;
        }
        outcome
    }

    fn is_busy(&self) -> bool {
        self.wire.is_busy || self.has_state
    }

    async fn close(mut self, site: &Site<Self>) {
        if !self.wire.is_busy {
            return drop(self.wire.quit().await);
        }
        if let Ok(mut other) = Wire::connect(&site.address).await {
            let _ = other.query(&format!("KILL {}", self.wire.id), &mut Records::default()).await;
            let _ = other.quit().await;
        }
    }
}

impl Mysql {
    async fn run_in_transaction(
        &mut self,
        site: &Site<Self>,
        statement: Statement<'_>,
        sink: &mut dyn Sink,
    ) -> Result<(), Failure> {
        let time = site.settings.timeout + SERVER_TIMER_DELAY;
        let timer = match self.wire.is_mariadb {
            true => format!("max_statement_time = {}", time.as_secs_f64()),
            false => format!("max_execution_time = {}", time.as_millis()),
        };
        self.records(&format!(
            "SET NAMES utf8mb4, SESSION {timer}, {WHOLE_ANSWERS}, SESSION lock_wait_timeout = {}",
            time.as_secs() + 1
        ))
        .await?;
        // Without the first, a statement that commits implicitly would run outside the second.
        self.records("SET SESSION TRANSACTION READ ONLY").await?;
        self.records("START TRANSACTION READ ONLY").await?;
        let (Statement::Guarded(sql) | Statement::Own(sql)) = statement;
        if let Statement::Guarded(_) = statement {
            self.check(site, sql).await?;
        }
        if let Some(rows) = sink.wanted_rows() {
            self.records(&format!("SET SESSION sql_select_limit = {rows}")).await?;
        }
        self.wire.query(sql, sink).await?.map_err(|ServerError { code, failure }| match code {
            1792 => Failure::refused("a statement that writes"),
            1969 | 3024 => Failure::timed_out(site.settings.timeout),
            _ => failure,
        })?;
        if self.wire.warnings > 0 && matches!(statement, Statement::Guarded(_)) {
            self.pass_on_warnings(sink).await?;
        }
        Ok(())
    }

    /// A warning is often the only sign that a value was cut, or taken for zero or NULL.
    async fn pass_on_warnings(&mut self, sink: &mut dyn Sink) -> Result<(), Failure> {
        let count = usize::from(self.wire.warnings);
        let first = self.records(&format!("SHOW WARNINGS LIMIT {MAX_WARNINGS_SHOWN}")).await?;
        let left_out = count.saturating_sub(first.len());
        for [_, code, message] in fields(first) {
            sink.notice(&format!("warning {code}: {message}"));
        }
        if left_out > 0 {
            sink.notice(&format!("{left_out} more warning(s)"));
        }
        Ok(())
    }

    async fn check(&mut self, site: &Site<Self>, sql: &str) -> Result<(), Failure> {
        let (guard, mode) = (
            Guard { allowed: &site.settings.allowed_functions },
            self.records("SELECT @@SESSION.sql_mode").await?.concat().concat(),
        );
        let mut names = guard.check_statement(sql, &lex(sql, Rules::mysql(&mode))?, &self.loadable)?;
        for _ in 0..MAX_DEFINITION_DEPTH {
            let Some(lookup) = names.lookup() else { return Ok(()) };
            let mut definitions = self.records(&lookup).await?;
            for definition in &mut definitions {
                if let [kind, schema, name, .., text] = &mut definition[..]
                    && kind == "function"
                    && !text.is_empty()
                    && let Some(code) = self.code_of_function(schema, name).await?
                {
                    *text = code;
                }
            }
            guard.check_definitions(definitions, &mut names, &self.loadable)?;
        }
        Err(Failure::refused(format!("views or functions nested more than {MAX_DEFINITION_DEPTH} deep")))
    }

    /// Unlike the catalog's text, this one is as it was written, so its strings can be told from its code.
    async fn code_of_function(&mut self, schema: &str, name: &str) -> Result<Option<String>, Failure> {
        let sql = format!("SHOW CREATE FUNCTION {}.{}", Dialect::Mysql.quoted(schema), Dialect::Mysql.quoted(name));
        match self.records(&sql).await {
            Ok(rows) => Ok(fields(rows).next().and_then(|[_, mode, definition]| guard::code_of(&definition, &mode))),
            Err(failure) if failure.is_fatal => Err(failure),
            Err(_) => Ok(None),
        }
    }

    async fn records(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Failure> {
        let mut records = Records::default();
        self.wire.query(sql, &mut records).await?.map_err(|error| Failure { missing: None, ..error.failure })?;
        Ok(records.0)
    }
}

impl Remote for Mysql {
    async fn catalog(pool: &Pool<Self>, part: Catalog<'_>) -> Result<Vec<Vec<String>>, Failure> {
        let mut rows = pool.records(&catalog::sql(part)).await?;
        if let Catalog::Account = part {
            let grants = pool.records("SHOW GRANTS").await?.concat();
            rows.extend(
                grants.iter().filter_map(|grant| Some(vec!["can".to_owned(), catalog::beyond_reading(grant)?])),
            );
        }
        Ok(rows)
    }

    fn reader_account(_: &str, schemas: &[&str]) -> String {
        catalog::reader_account(schemas)
    }
}
