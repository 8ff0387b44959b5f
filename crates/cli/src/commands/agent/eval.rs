//! `ferrule eval`

use std::path::{Path, PathBuf};

use clap::Args;
use mcp_ferrule_agent::{ToolCall, Usage};
use mcp_ferrule_store::{Decision, Filter, Outcome, Record};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{AgentFlags, Session};
use crate::{
    exit::{Exit, Failure, interrupted, usage},
    home,
    settings::read_text,
    terminal::{one_line, print, print_json},
};

#[derive(Args)]
pub struct Eval {
    /// The cases, one a line: {"request": …, "tool": …, "arguments": {…}}
    #[arg(required_unless_present = "draft")]
    file: Option<PathBuf>,
    /// Fail if a smaller share of the cases passes
    #[arg(long, value_name = "0..1", default_value_t = 1.0, value_parser = share)]
    threshold: f64,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Print cases made from the agent's failed calls in the audit record
    #[arg(long, conflicts_with = "file")]
    draft: bool,
    #[command(flatten)]
    agent: AgentFlags,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a share from 0 to 1, such as 0.9")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    request: String,
    /// `null` if no tool should be called. It may not be left out, or a case could pass by mistake.
    #[serde(deserialize_with = "Option::deserialize")]
    tool: Option<String>,
    #[serde(default)]
    arguments: Value,
    #[serde(default, rename = "note")]
    _note: String,
}

fn read_cases(path: &Path) -> Result<Vec<Case>, String> {
    let text = read_text(path)?;
    let lines = text
        .lines()
        .map(|line| if line.trim_start().starts_with(['#', '/']) { "" } else { line })
        .collect::<Vec<_>>()
        .join("\n");
    let cases: Result<Vec<_>, _> = serde_json::Deserializer::from_str(&lines).into_iter().collect();
    let cases =
        cases.map_err(|why| format!("{}: {why}. Write one case a line, with `request` and `tool`", path.display()))?;
    if cases.is_empty() { Err(format!("{} has no cases", path.display())) } else { Ok(cases) }
}

/// Whether `given` has all that is `wanted`. Spacing and the way a number is written do not count.
fn fits(wanted: &Value, given: &Value) -> bool {
    match (wanted, given) {
        (Value::Object(wanted), Value::Object(_)) => wanted.iter().all(|(key, value)| fits(value, &given[key])),
        (Value::String(a), Value::String(b)) => {
            a.split_whitespace().collect::<String>() == b.split_whitespace().collect::<String>()
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        _ => wanted == given,
    }
}

fn real_call(call: &ToolCall) -> Value {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or(call.arguments.clone().into());
    match call.name.as_str() {
        "call_tool" | "call_read_tool" => json!({"tool": arguments["name"], "arguments": arguments["arguments"]}),
        name => json!({"tool": name, "arguments": arguments}),
    }
}

impl Eval {
    pub async fn run(self) -> Result<(), Failure> {
        let Some(path) = &self.file else { return draft().await };
        let cases = read_cases(path).map_err(usage)?;
        let judge = async |session: &Session| {
            tokio::select! {
                judged = self.judge(session, &cases) => judged,
                () = interrupted() => Err(Exit::Interrupted.because("")),
            }
        };
        self.agent.with_session(judge).await
    }

    async fn judge(&self, session: &Session, cases: &[Case]) -> Result<(), Failure> {
        let (mut results, mut passed, mut usage) = (Vec::new(), 0, Usage::default());
        let harmless: &[&str] =
            if session.sources.gateway.is_own("search_tools").await { &["search_tools"] } else { &[] };
        for Case { request, tool, arguments, .. } in cases {
            let mut agent = session.agent();
            let calls: Vec<_> = match agent.plan(request, harmless).await {
                Err(error) if error.kind() == mcp_ferrule::ErrorKind::Tool => vec![json!({"error": error.message()})],
                calls => calls?.iter().map(real_call).collect(),
            };
            let is_wanted = |call: &Value| {
                call["tool"] == json!(tool) && (arguments.is_null() || fits(arguments, &call["arguments"]))
            };
            let is_right = if tool.is_none() { calls.is_empty() } else { calls.iter().any(is_wanted) };
            usage += agent.usage;
            passed += usize::from(is_right);
            match (self.json, is_right) {
                (true, _) => results.push(json!({"request": request, "passed": is_right, "calls": calls})),
                (_, true) => print(&format!("pass  {}", one_line(request)))?,
                (_, false) => print(&format!(
                    "FAIL  {}\n  wanted {} {arguments}\n  got {}",
                    one_line(request),
                    json!(tool),
                    json!(calls)
                ))?,
            }
        }
        let accuracy = passed as f64 / cases.len() as f64;
        if self.json {
            print_json(&json!({"accuracy": accuracy, "usage": usage, "cases": results}).into())?;
        } else {
            let Usage { prompt_tokens, completion_tokens, .. } = usage;
            print(&format!(
                "Accuracy {:.0}%: {passed} of {}. {prompt_tokens} tokens in, {completion_tokens} out.",
                accuracy * 100.0,
                cases.len()
            ))?;
        }
        if accuracy < self.threshold {
            Err(Exit::ToolFailed.because(format!("The accuracy is below {}", self.threshold)))
        } else {
            Ok(())
        }
    }
}

/// One case for each request in which a call failed. It expects the next call that worked, if one did.
async fn draft() -> Result<(), Failure> {
    let (store, mut after, mut cases) = (home::store()?, 0, Vec::<(Option<String>, Value, bool)>::new());
    let parse =
        |text: &Option<String>| serde_json::from_str::<Value>(text.as_deref().unwrap_or("{}")).unwrap_or_default();
    while let page @ [.., last] = &store.records(&Filter::default(), after, 64).await?[..] {
        after = last.id;
        for Record { call, ending, .. } in
            page.iter().filter(|it| it.call.method == "tools/call" && it.call.tool != "search_tools")
        {
            let (request, arguments) = (parse(&call.client)["request"].take(), parse(&call.arguments));
            let has_failed =
                matches!(ending.outcome, Outcome::Failed | Outcome::Error) || call.decision == Decision::UnknownTool;
            match cases
                .iter_mut()
                .rfind(|(conversation, case, _)| *conversation == call.conversation && case["request"] == request)
            {
                Some((_, case, is_mended)) if ending.outcome == Outcome::Ok && !*is_mended => {
                    (case["tool"], case["arguments"], *is_mended) = (json!(call.tool), arguments, true);
                }
                None if has_failed && request.is_string() => {
                    let note = format!("This call failed: {} {arguments}", call.tool);
                    cases.push((
                        call.conversation.clone(),
                        json!({"request": request, "tool": call.tool, "arguments": {}, "note": note}),
                        false,
                    ));
                }
                _ => {}
            }
        }
    }
    eprintln!("Drafted {} cases. Check what each expects before you keep it.", cases.len());
    cases.into_iter().try_for_each(|(_, case, _)| print_json(&case.into()))
}
