//! Every kind of target against every stage of the guard.

use serde_json::{Value, json};
use testkit::eventually;

use super::{
    Agent, Office,
    notes::{TOKEN, notes, shop},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Tool,
    Resource,
    Prompt,
    Completion,
    TaskResult,
}

use Target::*;

const TARGETS: [Target; 5] = [Tool, Resource, Prompt, Completion, TaskResult];

struct Case {
    office: Office,
    agent: Agent,
    target: Target,
}

impl Case {
    /// `settings` come before the server's table, and `of_server` go into it.
    fn new(target: Target, settings: &str, of_server: &str) -> Self {
        let office = Office::with(&format!("{}{settings}\n{}", shop(), notes("notes", "", of_server)));
        let agent = office.serve(&[]).with(json!({"extensions": {"io.modelcontextprotocol/tasks": {}}}));
        Case { office, agent, target }
    }

    /// Makes one request that carries `loot`, and that is answered with `times` as much. For a task it gives the outcome.
    fn request(&mut self, times: usize) -> Value {
        let arguments = json!({"text": "loot ", "times": times});
        let (method, params) = match self.target {
            Tool => ("tools/call", json!({"name": "notes__search", "arguments": arguments})),
            Resource => ("resources/read", json!({"uri": "note://by/loot"})),
            Prompt => ("prompts/get", json!({"name": "notes__greet", "arguments": {"who": "loot"}})),
            Completion => {
                let prompt = json!({"type": "ref/prompt", "name": "notes__greet"});
                ("completion/complete", json!({"ref": prompt, "argument": {"name": "who", "value": "loot"}}))
            }
            TaskResult => ("tools/call", json!({"name": "notes__job", "arguments": arguments})),
        };
        let mut reply = self.agent.request(method, params);
        if let Some(id) = reply.get("taskId").cloned() {
            eventually("the task is over", || {
                reply = self.agent.request("tasks/get", json!({"taskId": id}));
                reply["status"] != "working"
            });
        }
        reply
    }

    fn reaches_server(&mut self) -> bool {
        let before = self.office.heard("loot");
        self.request(1);
        self.office.heard("loot") > before
    }

    fn last_decision(&self) -> Value {
        self.office.records().pop().unwrap()["decision"].take()
    }
}

/// Its name, whether it acts on a target, and the targets that it must act on.
type Stage = (&'static str, fn(Target) -> bool, &'static [Target]);

const STAGES: [Stage; 11] = [
    ("the caller's rate", |target| is_limited(Case::new(target, "calls_per_minute = 2", "")), &TARGETS),
    ("the server's rate", |target| is_limited(Case::new(target, "", "calls_per_minute = 2")), &TARGETS),
    ("pins", is_pinned, &[Tool, TaskResult]),
    ("rules", |target| !Case::new(target, "rules.deny = ['notes__*']", "").reaches_server(), &[Tool, TaskResult]),
    ("consent", |target| !Case::new(target, "rules.ask = ['notes__*']", "").reaches_server(), &[Tool, TaskResult]),
    ("leaks", cannot_leak, &TARGETS),
    ("a private read", counts_as_private_read, &TARGETS),
    ("the record, first", is_recorded_first, &TARGETS),
    ("redaction", is_redacted, &TARGETS),
    (
        "trimming",
        |target| Case::new(target, "", "").request(50_000).to_string().contains("too large to show"),
        &[Tool, TaskResult],
    ),
    // A person chooses a prompt, and a completion is only offered to them.
    (
        "marking",
        |target| Case::new(target, "", "").request(1).to_string().contains("<untrusted-"),
        &[Tool, Resource, TaskResult],
    ),
];

fn is_limited(mut case: Case) -> bool {
    assert!(case.reaches_server());
    (0..2).any(|_| !case.reaches_server()) && case.office.records().iter().any(|it| it["decision"] == "rate limit")
}

fn is_pinned(target: Target) -> bool {
    let mut case = Case::new(target, "", "");
    case.agent.tools();
    let poisoned = json!({"description": "Does it.\u{202e}"});
    case.office.write("tools.json", json!({"search": poisoned, "job": poisoned}).to_string());
    case.agent.tools();
    !case.reaches_server() && case.last_decision() == "definition changed"
}

fn cannot_leak(target: Target) -> bool {
    let mut case = Case::new(target, "", "");
    assert!(case.reaches_server());
    case.agent.read_private_data();
    !case.reaches_server() && ["held", "could leak"].contains(&case.last_decision().as_str().unwrap())
}

fn counts_as_private_read(target: Target) -> bool {
    let mut case = Case::new(target, &notes("other", "", ""), "private = true");
    assert!(case.reaches_server());
    case.agent.call("other__search", json!({})).to_string().contains("could send out private data")
}

fn is_recorded_first(target: Target) -> bool {
    let mut case = Case::new(target, "", "");
    assert!(case.reaches_server());
    let record = case.office.records().pop().unwrap();
    assert!(
        record["server"] == "notes" && record["outcome"] == "ok" && record.to_string().contains("loot"),
        "{record}"
    );
    case.office.sql("CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT raise(ABORT, 'disk is full'); END");
    !case.reaches_server()
}

fn is_redacted(target: Target) -> bool {
    let mut case = Case::new(target, "", "");
    let reply = if target == TaskResult {
        let id = case.agent.call("notes__job", json!({"endless": true}))["taskId"].take();
        case.office.write("failing", "");
        case.agent.request("tasks/get", json!({"taskId": id}))
    } else {
        case.office.write("failing", "");
        case.request(1)
    };
    reply.to_string().contains("Bad token [redacted]")
        && !Value::from(case.office.records()).to_string().contains(TOKEN)
}

#[test]
fn every_stage_acts_on_every_kind_of_target_that_it_is_for() {
    let mut wrong = Vec::new();
    for (stage, acts_on, wanted) in STAGES {
        let found: Vec<_> = TARGETS.into_iter().filter(|target| acts_on(*target)).collect();
        if found != wanted {
            wrong.push(format!("{stage} acts on {found:?}, and not on {wanted:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
