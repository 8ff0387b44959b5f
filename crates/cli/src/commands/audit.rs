//! `ferrule audit`

use std::time::Duration;

use clap::{
    Args, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use jiff::{Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};
use mcp_ferrule::{Json, Object};
use mcp_ferrule_store::{Filter, Outcome, Record, Store};

use crate::{
    agent_shell,
    exit::{Failure, interrupted},
    home,
    terminal::{one_line, print, print_json},
};

/// Results can be large, so few are read at a time.
const PAGE: i64 = 64;
const FOLLOW_EVERY: Duration = Duration::from_millis(200);

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Audit {
    /// Print each record whole, as one line of JSON
    #[arg(long)]
    json: bool,
    /// Only tools, prompts and resources whose name fits this
    #[arg(long, value_name = "GLOB")]
    tool: Option<String>,
    /// Only this caller's calls
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only calls that ended so
    #[arg(long, value_parser = PossibleValuesParser::new(Outcome::WORDS).try_map(|word| word.parse::<Outcome>()))]
    outcome: Option<Outcome>,
    /// Only calls since a date, a time, or so long ago, such as 2h or 7d
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<i64>,
    /// Only the last N
    #[arg(long, value_name = "N")]
    last: Option<u32>,
    /// Go on to print calls as they come
    #[arg(long, short)]
    follow: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Delete old records
    #[command(after_help = "Example: ferrule audit prune --before 90d")]
    Prune {
        /// A date, a time, or so long ago, such as 90d
        #[arg(long, visible_alias = "older-than", value_name = "WHEN", value_parser = moment)]
        before: i64,
    },
}

/// In milliseconds since 1970.
pub fn moment(text: &str) -> Result<i64, &'static str> {
    let local = || text.parse::<DateTime>()?.to_zoned_datetime(TimeZone::system());
    let ago = |_| ZonedDateTime::now().checked_sub(text.parse::<Span>()?.abs());
    let time = text.parse::<Timestamp>().or_else(|_| local().or_else(ago).map(|time| time.timestamp()));
    time.map(Timestamp::as_millisecond)
        .map_err(|_| "give a date such as 2026-12-31, a time such as 2026-12-31T09:30, or an age such as 2h or 7d")
}

pub fn local_time(time_ms: i64) -> String {
    Timestamp::from_millisecond(time_ms)
        .unwrap_or_default()
        .to_zoned_datetime(TimeZone::system())
        .strftime("%F %T")
        .to_string()
}

fn to_json(Record { id, call, ending }: Record) -> Json {
    let json = |text: Option<String>| {
        text.map_or(Json::NULL, |text| Json::from_text(text.clone()).unwrap_or_else(|_| Json::string(&text)))
    };
    Object::new()
        .with("id", Json::of(&id))
        .with("time", format!("{:.3}", Timestamp::from_millisecond(call.time_ms).unwrap_or_default()).as_str())
        .with("caller", call.caller.as_str())
        .with("client", json(call.client))
        .with("conversation", Json::of(&call.conversation))
        .with("method", call.method.as_str())
        .with("server", call.server.as_str())
        .with("project", Json::of(&call.project))
        .with("tool", call.tool.as_str())
        .with("arguments", json(call.arguments))
        .with("decision", call.decision.as_str())
        .with("decided_by", call.decided_by.as_str())
        .with("outcome", ending.outcome.as_str())
        .with("duration_ms", Json::of(&(ending.duration_us as f64 / 1000.0)))
        .with("tokens", Json::of(&ending.tokens))
        .with("tokens_saved", Json::of(&ending.saved))
        .with("trace", Json::of(&call.trace))
        .with("result", json(ending.result))
        .to_json()
}

fn to_line(Record { call, ending, .. }: &Record) -> String {
    one_line(&format!(
        "{}  {:9}  {}  {} {}  ({}: {}; {:.1} ms; {} tokens{})",
        local_time(call.time_ms),
        ending.outcome,
        call.caller,
        call.tool,
        mcp_ferrule::excerpt(call.arguments.as_deref().unwrap_or_default()),
        call.decision,
        call.decided_by,
        ending.duration_us as f64 / 1000.0,
        ending.tokens,
        call.project.as_ref().map(|project| format!("; {} in {project}", call.server)).unwrap_or_default(),
    ))
}

impl Audit {
    pub async fn run(self) -> Result<(), Failure> {
        let store = home::store()?;
        if let Some(Action::Prune { before }) = self.action {
            agent_shell::only_for_a_person("delete records")?;
            print(&format!("Deleted {} records from before {}.", store.prune(before).await?, local_time(before)))?;
            if !store.compact().await? {
                print("The file will shrink once you run this again while no other Ferrule is running.")?;
            }
            return Ok(());
        }
        tokio::select! {
            shown = self.show_all(&store) => shown,
            () = interrupted(), if self.follow => Ok(()),
        }
    }

    fn show(&self, record: Record) -> Result<(), Failure> {
        match &self.outcome {
            Some(outcome) if *outcome != record.ending.outcome => Ok(()),
            _ if self.json => print_json(&to_json(record)),
            _ => print(&to_line(&record)),
        }
    }

    async fn show_all(&self, store: &Store) -> Result<(), Failure> {
        let mut filter = Filter {
            since_ms: self.since.unwrap_or(0),
            tool: self.tool.clone(),
            caller: self.caller.clone(),
            outcome: self.outcome,
        };
        let mut after = match self.since {
            Some(since_ms) => store.id_before(since_ms).await?,
            None => 0,
        };
        if let Some(count) = self.last {
            after = store.before_last(&filter, after, count.into()).await?;
        }
        // The outcome of a running call is still to come, and it is shown again when it has.
        filter.outcome.take_if(|_| self.follow);
        let mut running = Vec::new();
        loop {
            let page = store.records(&filter, after, PAGE).await?;
            let is_last = page.len() < PAGE as usize;
            for record in page {
                after = record.id;
                running.extend((record.ending.outcome == Outcome::Started).then_some(record.id));
                self.show(record)?;
            }
            if !is_last {
                continue;
            }
            if !self.follow {
                return Ok(());
            }
            tokio::time::sleep(FOLLOW_EVERY).await;
            for id in std::mem::take(&mut running) {
                match store.record_by_id(id).await? {
                    Some(record) if record.ending.outcome == Outcome::Started => running.push(id),
                    Some(record) => self.show(record)?,
                    None => {}
                }
            }
        }
    }
}
