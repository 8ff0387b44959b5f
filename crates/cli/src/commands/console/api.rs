//! What the page asks for. Arguments and results go as text, as JavaScript would round their numbers.

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use mcp_ferrule::{Error, model::ToolOutput};
use mcp_ferrule_store::{Record, Store, now_ms};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    commands::approve::waiting::{Decision, Waiting},
    exit::{Exit, Failure, usage},
    terminal::{describe, harmless},
};

const PAGE_CALLS: usize = 50;
/// One request searches this many records, and says where to go on.
const SEARCHED_AT_ONCE: i64 = 100_000;
const SHOWN_BYTES: usize = 64 << 10;
const CHART_POINTS: i64 = 48;

pub(super) fn routes(store: Store) -> Router {
    Router::new()
        .route("/waiting", get(waiting))
        .route("/waiting/{id}/{decision}", post(decide))
        .route("/calls", get(calls))
        .route("/calls/{id}", get(call))
        .route("/stats", get(stats))
        .with_state(store)
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status =
            if matches!(self.exit, Exit::Usage) { StatusCode::NOT_FOUND } else { StatusCode::SERVICE_UNAVAILABLE };
        (status, self.message).into_response()
    }
}

type Answer = Result<Json<Value>, Failure>;

async fn waiting(State(store): State<Store>) -> Answer {
    let show = |waiting: &Waiting| {
        let call = if let Waiting::Call(call) = waiting { Some(call) } else { None };
        let can_remember = call.is_some_and(|call| !call.rules.is_empty());
        json!({"id": waiting.id(), "text": waiting.describe(), "is_call": call.is_some(), "can_remember": can_remember})
    };
    Ok(Json(Waiting::all(&store).await?.iter().map(show).collect()))
}

async fn decide(State(store): State<Store>, Path((id, decision)): Path<(String, Decision)>) -> Answer {
    Ok(Json(Waiting::find(&store, &id).await?.decide(&store, decision).await?.into()))
}

fn shown(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(SHOWN_BYTES)];
    let cut =
        (start.len() < text.len()).then(|| format!("\n… {} bytes in all; `ferrule audit --json` has them", text.len()));
    harmless(start) + &cut.unwrap_or_default()
}

fn summary(Record { id, call, ending }: &Record) -> Value {
    json!({
        "id": id,
        "time_ms": call.time_ms,
        "caller": shown(&call.caller),
        "tool": shown(&call.tool),
        "arguments": call.arguments.as_deref().map(shown),
        "outcome": ending.outcome.as_str(),
        "decision": shown(&format!("{} ({})", call.decision, call.decided_by)),
        "duration_ms": ending.duration_us as f64 / 1000.0,
        "tokens": ending.tokens,
    })
}

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    words: String,
    /// The newest id to look at.
    from: Option<i64>,
}

async fn calls(State(store): State<Store>, Query(Search { words, from }): Query<Search>) -> Answer {
    let ids = store.record_ids().await?;
    let newest = from.unwrap_or(i64::MAX).clamp(0, *ids.end());
    let found = store.find_records(&words, newest - SEARCHED_AT_ONCE + 1..=newest, PAGE_CALLS as i64).await?;
    let next = found.get(PAGE_CALLS - 1).map_or(newest - SEARCHED_AT_ONCE, |last| last.id - 1);
    Ok(Json(
        json!({"calls": found.iter().map(summary).collect::<Value>(), "next": Some(next).filter(|id| ids.contains(id))}),
    ))
}

/// What a result says, as the model read it.
fn text_of(result: &str) -> Option<String> {
    let result = mcp_ferrule::Json::from_text(result.to_owned()).ok()?.members()?;
    if let Some(error) = result.get("error") {
        return Some(Error::from_json(error).to_string());
    }
    Some(ToolOutput::from_result(result).ok()?.content.iter().map(describe).collect::<Vec<_>>().join("\n"))
}

async fn call(State(store): State<Store>, Path(id): Path<i64>) -> Answer {
    let record = store.record_by_id(id).await?.ok_or_else(|| usage("This record has been deleted"))?;
    let (Record { call, ending, .. }, mut detail) = (&record, summary(&record));
    let text = ending.result.as_deref().and_then(text_of);
    let texts = [
        ("client", &call.client),
        ("project", &call.project),
        ("conversation", &call.conversation),
        ("trace", &call.trace),
        ("text", &text),
        ("result", &ending.result),
    ];
    texts.into_iter().for_each(|(key, text)| detail[key] = text.as_deref().map(shown).into());
    (detail["server"], detail["tokens_saved"]) = (shown(&call.server).into(), ending.saved.into());
    Ok(Json(detail))
}

#[derive(Deserialize)]
struct Period {
    hours: std::num::NonZeroU16,
}

async fn stats(State(store): State<Store>, Query(Period { hours }): Query<Period>) -> Answer {
    let (now, length) = (now_ms(), i64::from(hours.get()) * 3_600_000);
    let mut stats = store.stats(now - length, None, Some(length / CHART_POINTS)).await?;
    stats.pairs.clear();
    Ok(Json(json!({"from_ms": now - length, "to_ms": now, "step_ms": length / CHART_POINTS, "stats": stats})))
}
