//! Answers on their way back to whoever asked, and the loop that fetches them.

use futures_util::future::join_all;

use crate::{AnyService, Context, Error, Json, Object, Reply, Request, Service};

/// Where the questions that a client refused travel, as a map from key to error. The protocol has no way to say
/// this, so it never leaves the process.
const REFUSALS: &str = "dev.ferrule/refusals";

/// The answers that came with a request.
#[derive(Default)]
pub struct Answers {
    given: Object,
    refused: Object,
}

impl Answers {
    /// Whether `request` is a later round of a call.
    pub fn are_in(request: &Request) -> bool {
        request.params.iter().any(|(key, _)| matches!(key, "inputResponses" | "requestState"))
            || request.meta.get(REFUSALS).is_some()
    }

    /// Reads the answers in `request`.
    pub fn of(request: &Request) -> Result<Self, Error> {
        let given = request.params.get("inputResponses").filter(|all| !all.is_null());
        let malformed = || Error::invalid_params("`inputResponses` must be an object with one answer for each key");
        let given = given.map_or(Ok(Object::new()), |all| all.members().ok_or_else(malformed))?;
        Ok(Answers { given, refused: request.meta.get(REFUSALS).and_then(Json::members).unwrap_or_default() })
    }

    pub(crate) fn given(given: Object) -> Self {
        Answers { given, refused: Object::new() }
    }

    /// The answer to the question `key`, or the error that the client gave instead.
    pub fn take(&mut self, key: &str) -> Option<Result<Json, Error>> {
        self.given.remove(key).map(Ok).or_else(|| self.refused.remove(key).map(|error| Err(Error::from_json(&error))))
    }

    /// Takes the answers and the state out of `request`, which leaves it as it was in its first round.
    pub fn strip(request: &mut Request) {
        request.params.remove("inputResponses");
        request.params.remove("requestState");
        request.meta.remove(REFUSALS);
    }

    /// The first refusal in `request`.
    pub(crate) fn refusal(request: &Request) -> Option<Error> {
        request.meta.get(REFUSALS)?.members()?.iter().next().map(|(_, error)| Error::from_json(error))
    }

    /// Puts all of `questions` to `answer` at once, and attaches what comes back to `request`.
    pub(crate) async fn collect<Q, F>(questions: Vec<(String, Q)>, answer: impl Fn(Q) -> F, request: &mut Request)
    where
        F: Future<Output = Result<Object, Error>>,
    {
        let (keys, questions): (Vec<_>, Vec<_>) = questions.into_iter().unzip();
        let mut all = Answers::default();
        for (key, outcome) in keys.into_iter().zip(join_all(questions.into_iter().map(answer)).await) {
            match outcome {
                Ok(answer) => all.given.set(key, answer),
                Err(error) => all.refused.set(key, error.to_json()),
            }
        }
        if !all.given.is_empty() {
            request.params.set("inputResponses", all.given);
        }
        if !all.refused.is_empty() {
            request.meta.set(REFUSALS, all.refused);
        }
    }
}

/// Calls `service` until it has no more questions for `answer`. The reply is never `InputRequired`.
pub(crate) async fn call_answering<F>(
    service: &AnyService,
    mut request: Request,
    cx: &Context,
    max_rounds: usize,
    answer: impl Fn(Request) -> F,
) -> Result<Reply, Error>
where
    F: Future<Output = Result<Object, Error>>,
{
    for _ in 0..=max_rounds {
        let questions = match service.call(request.clone(), cx.clone()).await? {
            Reply::InputRequired(questions) => questions,
            reply => return Ok(reply),
        };
        Answers::strip(&mut request);
        if let Some(state) = questions.state {
            request.params.set("requestState", state.as_str());
        }
        let keyed = questions.requests.into_iter().map(|(key, question)| (key.clone(), (key, question))).collect();
        let unless_withdrawn = |(key, question): (String, Request)| {
            let answer = answer(question);
            async move {
                tokio::select! {
                    biased;
                    () = cx.withdrawal_of(&key) => Err(Error::internal("The question was withdrawn")),
                    answer = answer => answer,
                }
            }
        };
        Box::pin(Answers::collect(keyed, unless_withdrawn, &mut request)).await;
    }
    Err(Error::internal(format!("The server still had questions after {max_rounds} rounds, so the call was given up")))
}
