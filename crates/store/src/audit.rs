//! The record of calls.

use std::ops::RangeInclusive;

use mcp_ferrule::Error;
use rusqlite::types::Value;

use crate::{
    Decision, Outcome, Row, Store,
    engine::{Effect, Job},
};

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
    /// The folder that the source was used for.
    pub project: Option<String>,
    /// The name of the tool or prompt, or the URI of the resource.
    pub tool: String,
    /// As JSON.
    pub arguments: Option<String>,
    /// Why it ran, or why not.
    pub decision: Decision,
    /// Who or what decided that.
    pub decided_by: String,
    /// The W3C `traceparent` that it came with.
    pub trace: Option<String>,
}

/// How a call ended.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    /// In a word.
    pub outcome: Outcome,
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
    pub outcome: Option<Outcome>,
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

fn read(row: &mut Row) -> Result<Record, Error> {
    let id = row.number()?;
    let call = Call {
        time_ms: row.number()?,
        caller: row.text()?,
        conversation: row.optional(Row::text)?,
        client: row.optional(Row::text)?,
        method: row.text()?,
        server: row.text()?,
        project: row.optional(Row::text)?,
        tool: row.text()?,
        arguments: row.optional(Row::text)?,
        decision: row.parsed()?,
        decided_by: row.text()?,
        trace: row.optional(Row::text)?,
    };
    let ending = Ending {
        outcome: row.parsed()?,
        duration_us: row.number()?,
        tokens: row.number()?,
        saved: row.number()?,
        result: row.optional(Row::text)?,
    };
    Ok(Record { id, call, ending })
}

impl Filter {
    /// The parameters of a statement that is `filtered!`, with two of its own.
    fn values(&self, fifth: i64, sixth: i64) -> [Value; 6] {
        let Filter { since_ms, tool, caller, outcome } = self.clone();
        [since_ms.into(), tool.into(), caller.into(), outcome.into(), fifth.into(), sixth.into()]
    }
}

impl Store {
    /// Adds a record and returns its id. It is written even if the future is dropped.
    pub fn record(&self, call: Call, ending: Ending) -> impl Future<Output = Result<i64, Error>> + use<> {
        let values = vec![
            call.time_ms.into(),
            call.caller.into(),
            call.conversation.into(),
            call.client.into(),
            call.method.into(),
            call.server.into(),
            call.project.into(),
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
        let sql =
            "INSERT INTO audit (time, caller, conversation, client, method, server, project, tool, arguments, decision,
                                      decided_by, trace, outcome, duration_us, tokens, saved, result)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17)";
        let (written, store) = (self.worker.run_small(Job { sql, effect: Effect::Insert, values }), self.clone());
        async { written.await.map(|done| done.new_id).inspect(|id| store.sample_behind(*id)) }
    }

    /// Gives its ending to the record `id`, which was started at `time_ms`. It is written even if the future is dropped.
    /// False if that record has gone, with its store or by pruning.
    pub fn conclude(&self, id: i64, time_ms: i64, ending: Ending) -> impl Future<Output = Result<bool, Error>> + use<> {
        let values = vec![
            id.into(),
            time_ms.into(),
            ending.outcome.into(),
            ending.duration_us.into(),
            ending.tokens.into(),
            ending.saved.into(),
            ending.result.into(),
        ];
        let sql = "UPDATE audit SET outcome = ?3, duration_us = ?4, tokens = ?5, saved = ?6, result = ?7 WHERE id = ?1 AND time = ?2";
        let written = self.worker.run_small(Job { sql, effect: Effect::Write, values });
        async { Ok(written.await?.changes == 1) }
    }

    /// Up to `count` records with ids above `after`, oldest first. [`Store::id_before`] says where to start.
    pub async fn records(&self, filter: &Filter, after: i64, count: i64) -> Result<Vec<Record>, Error> {
        let sql = filtered!(
            "SELECT id, time, caller, conversation, client, method, server, project, tool, arguments, decision, decided_by,
                    trace, outcome, duration_us, tokens, saved, result",
            "AND id > ?5 ORDER BY id LIMIT ?6"
        );
        self.read(sql, filter.values(after, count)).await?.all(read)
    }

    /// The record with this id.
    pub async fn record_by_id(&self, id: i64) -> Result<Option<Record>, Error> {
        Ok(self.records(&Filter::default(), id.saturating_sub(1), 1).await?.pop().filter(|record| record.id == id))
    }

    /// The ids of the oldest and the newest record.
    pub async fn record_ids(&self) -> Result<RangeInclusive<i64>, Error> {
        let sql = "SELECT coalesce((SELECT min(id) FROM audit), 1), coalesce((SELECT max(id) FROM audit), 0)";
        self.read(sql, []).await?.one(|row| Ok(row.number()?..=row.number()?))
    }

    /// Up to `count` of the records in `ids` whose caller, tool, outcome, decision or arguments have `words`, newest
    /// first. They come without their result, and with only the start of their arguments.
    pub async fn find_records(&self, words: &str, ids: RangeInclusive<i64>, count: i64) -> Result<Vec<Record>, Error> {
        let sql = "SELECT id, time, caller, conversation, NULL, method, server, NULL, substr(tool, 1, 200),
                          substr(arguments, 1, 200), decision, decided_by, NULL, outcome, duration_us, tokens, saved, NULL
                   FROM audit WHERE id BETWEEN ?1 AND ?2 AND time >= 0
                     AND lower(caller || ' ' || tool || ' ' || outcome || ' ' || decision || ' ' || coalesce(arguments, ''))
                       LIKE lower(?3) ESCAPE '!'
                   ORDER BY id DESC LIMIT ?4";
        let pattern = format!("%{}%", words.replace('!', "!!").replace('%', "!%").replace('_', "!_"));
        self.read(sql, [(*ids.start()).into(), (*ids.end()).into(), pattern.into(), count.into()]).await?.all(read)
    }

    /// The id after which the last `count` records come, of those above `after`.
    pub async fn before_last(&self, filter: &Filter, after: i64, count: i64) -> Result<i64, Error> {
        let sql = filtered!("SELECT id", "AND id > ?5 ORDER BY id DESC LIMIT 1 OFFSET ?6");
        Ok(self.read(sql, filter.values(after, count)).await?.first(Row::number)?.unwrap_or(after))
    }
}
