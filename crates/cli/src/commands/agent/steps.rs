//! Shows the agent at work, and stops it on Ctrl-C.

use std::{
    io::IsTerminal,
    sync::{Mutex, PoisonError},
};

use mcp_ferrule::excerpt;
use mcp_ferrule_agent::{Agent, Event};
use serde_json::{Value, json};

use super::Session;
use crate::{
    exit::{Exit, Failure, interrupted},
    logging::safe,
    terminal::{self, harmless, one_line},
};

#[derive(Default)]
struct Steps {
    /// Whether text goes to stdout as it comes. Into a pipe only the answer may go, which is known at the end.
    streams: bool,
    text: String,
    calls: Vec<Value>,
}

impl Steps {
    fn end_text(&mut self, is_remark: bool) {
        match std::mem::take(&mut self.text) {
            text if text.is_empty() => {}
            _ if self.streams => drop(terminal::write(b"\n")),
            text if is_remark => eprintln!("{}", harmless(text.trim())),
            _ => {}
        }
    }

    fn show(&mut self, event: Event) {
        match event {
            Event::Text(text) => {
                self.text += text;
                self.streams.then(|| terminal::write(harmless(text).as_bytes()));
            }
            Event::Retry(why) => {
                self.end_text(false);
                eprintln!("Trying again. {}", safe(&one_line(why)));
            }
            Event::Replied { is_answer } => self.end_text(!is_answer),
            Event::Call(call) => eprintln!("> {}", safe(&one_line(&format!("{} {}", call.name, call.arguments)))),
            Event::Result(call, text, is_error) => {
                let is_tag = |line: &&str| mcp_ferrule::Boundary::is_tag(line);
                let shown = safe(&text.lines().filter(|line| !is_tag(line)).collect::<Vec<_>>().join(" | "));
                eprintln!(
                    "< {}: {}",
                    harmless(&one_line(&call.name)),
                    if is_error { shown.chars().take(500).collect() } else { excerpt(&shown).to_string() }
                );
                self.calls.push(json!({"id": call.id, "tool": call.name, "arguments": call.arguments, "result": text, "is_error": is_error}));
            }
        }
    }
}

impl Session {
    /// Gives the answer, and the calls that were made. With `prints`, the answer also goes to stdout.
    pub(super) async fn answer(
        &self,
        agent: &mut Agent,
        question: &str,
        prints: bool,
    ) -> (Result<String, Failure>, Vec<Value>) {
        self.sources.audit.note_request(question);
        let steps = Mutex::new(Steps { streams: prints && std::io::stdout().is_terminal(), ..Steps::default() });
        let report = |event: Event| steps.lock().unwrap_or_else(PoisonError::into_inner).show(event);
        let answer = tokio::select! {
            biased;
            () = interrupted() => Err(Exit::Interrupted.because("Interrupted")),
            answer = agent.ask(question, &report) => answer.map_err(Failure::from),
        };
        let mut steps = steps.into_inner().unwrap_or_else(PoisonError::into_inner);
        steps.end_text(false);
        (
            answer.and_then(
                |text| if prints && !steps.streams { terminal::print(&text).map(|()| text) } else { Ok(text) },
            ),
            steps.calls,
        )
    }
}
