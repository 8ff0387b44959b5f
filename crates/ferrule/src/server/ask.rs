//! Questions from a handler to the client.
//!
//! A handler does not wait for an answer. It stops, and runs again from the start once the answer is there.

use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Catalog, Server, ToolResult, schema};
use crate::{
    Context, Error, ErrorKind, Json, Method, Object, Reply, Request, digest,
    model::{Action, Elicitation, Elicited, Questions, Root, Sampled, Sampling},
    rounds::Answers,
};

/// Something that a client can be asked.
pub trait Question {
    /// What comes back.
    type Answer: DeserializeOwned;

    /// The request that asks it.
    fn to_request(&self) -> Request;
}

impl Question for Elicitation {
    type Answer = Elicited;

    fn to_request(&self) -> Request {
        Request::with_params(Method::Elicit, Object::of(self))
    }
}

impl Question for Sampling {
    type Answer = Sampled;

    fn to_request(&self) -> Request {
        Request::with_params(Method::Sample, Object::of(self))
    }
}

/// Any question, with the answer as it came.
impl Question for Request {
    type Answer = Json;

    fn to_request(&self) -> Request {
        self.clone()
    }
}

/// One run of a handler.
pub(crate) struct Run {
    pub(super) server: Server,
    is_task: bool,
    round: Mutex<Round>,
}

#[derive(Default)]
struct Round {
    memory: Memory,
    /// What came with this request. Answers move to `memory` once they are used.
    offered: Answers,
    unanswered: Vec<(String, Request)>,
    asked: usize,
    wants_task: bool,
}

/// What a call carries from run to run. The endpoint seals it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Memory {
    pub answers: Object,
    kept: Object,
}

impl Run {
    pub(super) fn of(server: &Server, request: &Request) -> Result<Arc<Self>, Error> {
        let run = Arc::new(Run { server: server.clone(), is_task: false, round: Mutex::default() });
        if Answers::are_in(request) {
            let mut round = run.round.lock();
            round.offered = Answers::of(request)?;
            if let Some(state) = request.params.get_str("requestState") {
                let foreign =
                    |_| Error::invalid_params("`requestState` is not from this server; call again without it");
                round.memory = serde_json::from_str(&state).map_err(foreign)?;
            }
        }
        Ok(run)
    }

    pub(super) fn in_task(server: &Server, memory: Memory, answers: Object) -> Arc<Self> {
        let round = Round { memory, offered: Answers::given(answers), ..Round::default() };
        Arc::new(Run { server: server.clone(), is_task: true, round: Mutex::new(round) })
    }

    pub(super) fn memory(&self) -> Memory {
        self.round.lock().memory.clone()
    }

    pub(super) fn wants_task(&self) -> bool {
        self.round.lock().wants_task
    }

    pub(super) fn is_suspended(&self) -> bool {
        let round = self.round.lock();
        round.wants_task || !round.unanswered.is_empty()
    }

    /// The reply for a handler that ended with `outcome`.
    pub(super) fn conclude(&self, outcome: Result<Object, Error>) -> Result<Reply, Error> {
        let Err(error) = outcome else { return outcome.map(Reply::Complete) };
        let mut round = self.round.lock();
        if round.unanswered.is_empty() {
            return Err(error);
        }
        let (requests, state) = (std::mem::take(&mut round.unanswered), Json::of(&round.memory).to_string());
        Ok(Reply::InputRequired(Questions { requests, state: Some(state), extra: Object::new() }))
    }
}

fn suspended() -> Error {
    Error::local(ErrorKind::Suspended, "The handler must stop here; pass this on with `?`")
}

/// Each of these returns an error the first time: pass it on with `?`. The handler then runs again **from the
/// start** with the answer, so do things that have effects after the last question, or in [`Context::once`].
/// Questions that are asked before any `?` reach the client together.
///
/// If the client cannot answer, the error [`is_missing_capability`](Error::is_missing_capability).
impl Context {
    pub(super) fn run(&self) -> Result<&Run, Error> {
        self.run.as_deref().ok_or_else(|| Error::internal("Only the handlers of a `Server` can do this"))
    }

    /// The catalog of the server that runs this handler.
    pub fn catalog(&self) -> Result<Catalog, Error> {
        Ok(self.run()?.server.settings.catalog.clone())
    }

    /// Asks the user yes or no. Only an explicit yes is true.
    pub fn confirm(&self, message: impl Into<String>) -> Result<bool, Error> {
        #[derive(Deserialize, JsonSchema)]
        struct Form {
            #[schemars(title = "Yes, go ahead")]
            confirm: bool,
        }
        Ok(self.elicit::<Form>(message)?.is_some_and(|form| form.confirm))
    }

    /// Asks the user to fill in a form with the fields of `T`, which must be flat. `None` if they refuse.
    pub fn elicit<T: DeserializeOwned + JsonSchema>(&self, message: impl Into<String>) -> Result<Option<T>, Error> {
        let mut form = schema::for_input::<T>();
        form.as_object_mut().into_iter().for_each(|all| all.retain(|key, _| key != "additionalProperties"));
        form["properties"].as_object_mut().into_iter().flat_map(|all| all.values_mut()).for_each(title_choices);
        let question = Elicitation::form(message, form.clone()).to_request();
        self.pose(None, question, |answer| {
            let Elicited { action: Action::Accept, content } = answer.decode().ok()? else { return Some(None) };
            let content = content.unwrap_or_else(|| json!({}));
            jsonschema::is_valid(&form, &content).then(|| serde_json::from_value(content).ok().map(Some))?
        })
    }

    /// Asks the user to visit a page. True if they agree to, which does not mean that they have finished there.
    pub fn visit(&self, message: impl Into<String>, url: impl Into<String>) -> Result<bool, Error> {
        let answer: Elicited = self.pose(None, Elicitation::url(message, url).to_request(), decoded)?;
        Ok(answer.action == Action::Accept)
    }

    /// Asks the client's model.
    pub fn sample(&self, request: &Sampling) -> Result<Sampled, Error> {
        self.pose(None, request.to_request(), decoded)
    }

    /// Asks which folders the client is working in.
    pub fn roots(&self) -> Result<Vec<Root>, Error> {
        self.pose(None, Request::new(Method::ListRoots), |answer| decoded(&answer.get("roots")?))
    }

    /// Asks any question under a key of your own. Its answer stands even if the wording changes between runs.
    pub fn ask<Q: Question>(&self, key: &str, question: &Q) -> Result<Q::Answer, Error> {
        self.pose(Some(key), question.to_request(), decoded)
    }

    /// Runs `work` only in the first run that gets here; later runs of the same call get its result.
    /// A client that sends an earlier round again starts from that round.
    pub async fn once<T>(&self, key: &str, work: impl Future<Output = ToolResult<T>>) -> ToolResult<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let kept = self.run()?.round.lock().memory.kept.get(key).cloned();
        if let Some(kept) = kept {
            return Ok(kept.decode()?);
        }
        let value = work.await?;
        self.run()?.round.lock().memory.kept.set(key.to_owned(), Json::encode(&value)?);
        Ok(value)
    }

    /// Goes on as a task if the client supports tasks, with the answers given so far. Only for tools.
    pub fn become_task(&self) -> Result<(), Error> {
        let run = self.run()?;
        if run.is_task || !self.capabilities().has_tasks() {
            return Ok(());
        }
        run.round.lock().wants_task = true;
        Err(suspended())
    }

    /// An answer that `read` refuses counts as not given, so the question is asked again.
    fn pose<T>(&self, key: Option<&str>, question: Request, read: impl Fn(&Json) -> Option<T>) -> Result<T, Error> {
        let mut round = self.run()?.round.lock();
        round.asked += 1;
        // The key depends on the wording, so that a yes to one question can never count for another.
        let worded = || digest([question.method.as_str(), question.params.to_json().text()]);
        let key = key.map_or_else(|| format!("q{}-{}", round.asked, &worded()[..16]), String::from);
        if let Some(answer) = round.memory.answers.get(&key).and_then(&read) {
            return Ok(answer);
        }
        if let Some(json) = round.offered.take(&key).transpose()?
            && let Some(answer) = read(&json)
        {
            round.memory.answers.set(key, json);
            return Ok(answer);
        }
        self.capabilities().check(&question)?;
        if !round.unanswered.iter().any(|(known, _)| *known == key) {
            round.unanswered.push((key, question));
        }
        Err(suspended())
    }
}

fn decoded<T: DeserializeOwned>(answer: &Json) -> Option<T> {
    answer.decode().ok()
}

/// An enum with documented variants comes out as `oneOf`, whose choices a form must give titles.
fn title_choices(field: &mut Value) {
    let Some(choices) = field.get_mut("oneOf").and_then(Value::as_array_mut) else { return };
    let titled = choices.iter().flat_map(|choice| {
        let values = choice["enum"].as_array().into_iter().flatten().chain(choice.get("const"));
        values.map(|value| json!({"const": value, "title": choice.get("description").unwrap_or(value)}))
    });
    *choices = titled.collect();
    field["type"] = json!("string");
}
