//! The record of calls.

use std::ops::RangeInclusive;

use mcp_ferrule::Error;

use crate::{Row, Store};

/// What is known of a call before it runs.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// When it came.
    pub time_ms: i64,
    /// Who it was made for.
    pub caller: String,
    /// The connection or session that it came in on.
    pub conversation: Option<String>,
    /// What the client says it is, as JSON.
    pub client: Option<String>,
    /// Such as `tools/call`.
    pub method: String,
    /// The source that it was for, if that is known.
    pub server: String,
    /// The name of the tool or prompt, or the URI of the resource.
    pub tool: String,
    /// As JSON.
    pub arguments: Option<String>,
    /// Why it ran, or why not.
    pub decision: String,
    /// Who or what decided that.
    pub decided_by: String,
    /// The W3C `traceparent` that it came with.
    pub trace: Option<String>,
}

/// How a call ended.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    /// In a word.
    pub outcome: String,
    /// How long it took.
    pub duration_us: i64,
    /// An estimate for the arguments and the result.
    pub tokens: i64,
    /// An estimate of those that the model was spared.
    pub saved: i64,
    /// The whole result, or `{"error": …}`, as JSON.
    pub result: Option<String>,
}

/// One call.
#[derive(Clone, Debug)]
pub struct Record {
    /// A later record has a greater one.
    pub id: i64,
    /// What was known before it ran.
    pub call: Call,
    /// What came of it.
    pub ending: Ending,
}

/// Which records to read. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The earliest time, itself included, in milliseconds since 1970.
    pub since_ms: i64,
    /// A glob that the tool's name fits.
    pub tool: Option<String>,
    /// The caller's exact name.
    pub caller: Option<String>,
    /// One outcome, exactly.
    pub outcome: Option<String>,
}

macro_rules! filtered {
    ($select:literal, $rest:literal) => {
        concat!(
            $select,
            " FROM audit WHERE time >= ?1 AND time >= 0 AND (?2 IS NULL OR glob(?2, tool)) AND (?3 IS NULL OR caller = ?3)",
            " AND (?4 IS NULL OR outcome = ?4) ",
            $rest
        )
    };
}

fn read(row: &mut Row) -> Record {
    let id = row.number();
    let call = Call {
        time_ms: row.number(),
        caller: row.text(),
        conversation: row.maybe_text(),
        client: row.maybe_text(),
        method: row.text(),
        server: row.text(),
        tool: row.text(),
        arguments: row.maybe_text(),
        decision: row.text(),
        decided_by: row.text(),
        trace: row.maybe_text(),
    };
    Record {
        id,
        call,
        ending: Ending {
            outcome: row.text(),
            duration_us: row.number(),
            tokens: row.number(),
            saved: row.number(),
            result: row.maybe_text(),
        },
    }
}

impl Store {
    /// Adds a record and returns its id. It is written even if the future is dropped.
    pub fn record(&self, call: Call, ending: Ending) -> impl Future<Output = Result<i64, Error>> + use<> {
        let values = [
            call.time_ms.into(),
            call.caller.into(),
            call.conversation.into(),
            call.client.into(),
            call.method.into(),
            call.server.into(),
            call.tool.into(),
            call.arguments.into(),
            call.decision.into(),
            call.decided_by.into(),
            call.trace.into(),
            ending.outcome.into(),
            ending.duration_us.into(),
            ending.tokens.into(),
            ending.saved.into(),
            ending.result.into(),
        ];
        let sql = "INSERT INTO audit (time, caller, conversation, client, method, server, tool, arguments, decision, decided_by,
                                      trace, outcome, duration_us, tokens, saved, result)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16)";
        let (written, store) = (self.worker.write_row(sql, values.into()), self.clone());
        async { written.await.map(|done| done.last_id).inspect(|id| store.sample_behind(*id)) }
    }

    /// Replaces the ending of a record. It is written even if the future is dropped.
    pub fn conclude(&self, id: i64, ending: Ending) -> impl Future<Output = Result<(), Error>> + use<> {
        let values = [
            id.into(),
            ending.outcome.into(),
            ending.duration_us.into(),
            ending.tokens.into(),
            ending.saved.into(),
            ending.result.into(),
        ];
        let written = self.worker.write_row("UPDATE audit SET outcome = ?2, duration_us = ?3, tokens = ?4, saved = ?5, result = ?6 WHERE id = ?1 AND time >= 0", values.into());
        async { written.await.map(drop) }
    }

    /// Up to `count` records with ids above `after`, oldest first.
    pub async fn records(&self, filter: &Filter, after: i64, count: i64) -> Result<Vec<Record>, Error> {
        let sql = filtered!(
            "SELECT id, time, caller, conversation, client, method, server, tool, arguments, decision, decided_by,
                    trace, outcome, duration_us, tokens, saved, result",
            "AND id > ?5 ORDER BY id LIMIT ?6"
        );
        let Filter { since_ms, tool, caller, outcome } = filter.clone();
        Ok(self
            .run(sql, [since_ms.into(), tool.into(), caller.into(), outcome.into(), after.into(), count.into()])
            .await?
            .all(read))
    }

    /// The record with this id.
    pub async fn record_by_id(&self, id: i64) -> Result<Option<Record>, Error> {
        Ok(self.records(&Filter::default(), id.saturating_sub(1), 1).await?.pop().filter(|record| record.id == id))
    }

    /// The ids of the oldest and the newest record.
    pub async fn record_ids(&self) -> Result<RangeInclusive<i64>, Error> {
        let sql = "SELECT coalesce((SELECT min(id) FROM audit), 1), (SELECT max(id) FROM audit)";
        let ids = self.run(sql, []).await?.all(|row| row.number()..=row.number()).pop();
        ids.ok_or_else(|| Error::internal("The store gave no row"))
    }

    /// Up to `count` of the records in `ids` whose caller, tool, outcome, decision or arguments have `words`, newest
    /// first. They come without their result, and with only the start of their arguments.
    pub async fn find_records(&self, words: &str, ids: RangeInclusive<i64>, count: i64) -> Result<Vec<Record>, Error> {
        let sql = "SELECT id, time, caller, conversation, NULL, method, server, substr(tool, 1, 200), substr(arguments, 1, 200),
                          decision, decided_by, NULL, outcome, duration_us, tokens
                   FROM audit WHERE id BETWEEN ?1 AND ?2 AND time >= 0
                     AND lower(caller || ' ' || tool || ' ' || outcome || ' ' || decision || ' ' || coalesce(arguments, ''))
                       LIKE lower(?3) ESCAPE '!'
                   ORDER BY id DESC LIMIT ?4";
        let pattern = format!("%{}%", words.replace('!', "!!").replace('%', "!%").replace('_', "!_"));
        Ok(self.run(sql, [(*ids.start()).into(), (*ids.end()).into(), pattern.into(), count.into()]).await?.all(read))
    }

    /// The id after which the last `count` records come.
    pub async fn before_last(&self, filter: &Filter, count: i64) -> Result<i64, Error> {
        let Filter { since_ms, tool, caller, outcome } = filter.clone();
        let values = [since_ms.into(), tool.into(), caller.into(), outcome.into(), count.into()];
        Ok(self
            .run(filtered!("SELECT id", "ORDER BY id DESC LIMIT 1 OFFSET ?5"), values)
            .await?
            .all(Row::number)
            .pop()
            .unwrap_or(0))
    }

    /// Deletes the records from before `time_ms`, and says how many there were.
    pub async fn prune(&self, time_ms: i64) -> Result<u64, Error> {
        // In parts, so that calls can be recorded in between.
        let delete = "DELETE FROM audit WHERE id IN (
                        SELECT id FROM audit WHERE time < ?1 AND id < (SELECT max(id) FROM audit) ORDER BY id LIMIT 2000)
                      RETURNING time";
        let mut deleted = 0;
        while let times @ [_, ..] = &self.run(delete, [time_ms.into()]).await?.all(Row::number)[..] {
            deleted += times.iter().filter(|time| **time >= 0).count() as u64;
        }
        // The newest row stays, blank, so that no id is used twice.
        let blank = "UPDATE audit SET time = -1, caller = '', conversation = NULL, client = NULL, method = '', server = '', tool = '',
                       decision = '', decided_by = '', outcome = '', duration_us = 0, tokens = 0, saved = 0, trace = NULL,
                       arguments = NULL, result = NULL
                     WHERE id = (SELECT max(id) FROM audit) AND time >= 0 AND time < ?1";
        deleted += self.run(blank, [time_ms.into()]).await?.changes;
        self.forget_samples(time_ms).await.map(|()| deleted)
    }
}
