//! What a server may ask a client, and the answers.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Content, Extra, PromptMessage};
use crate::{Error, Json, Method, Object, Request};

/// The reply of a server that needs answers before it can finish a call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Questions {
    /// The questions, each under the key that its answer must have.
    pub requests: Vec<(String, Request)>,
    /// Must come back, unchanged, with the answers.
    pub state: Option<String>,
    /// All other members.
    pub extra: Object,
}

impl Questions {
    /// Reads `inputRequests` and `requestState` from a result.
    pub fn from_result(mut result: Object) -> Result<Self, Error> {
        let malformed = || Error::internal("The server asked for input in a malformed way");
        let read = |(key, question): (&str, &Json)| {
            let question = question.members()?;
            let params = question.get("params").map_or(Some(Object::new()), Json::members)?;
            Some((key.to_owned(), Request::with_params(Method::from(&*question.get_str("method")?), params)))
        };
        let mut take = |key| result.remove(key).filter(|json| !json.is_null());
        let requests = take("inputRequests").map_or(Some(Vec::new()), |all| all.members()?.iter().map(read).collect());
        let state = take("requestState").map(|state| state.as_str().map(String::from).ok_or_else(malformed));
        Ok(Questions { requests: requests.ok_or_else(malformed)?, state: state.transpose()?, extra: result })
    }

    /// The result that asks these questions, less `resultType`.
    pub fn into_result(self) -> Object {
        let write = |(key, question): (String, Request)| {
            let object = Object::new().with("method", question.method.as_str()).with("params", question.all_params());
            (key, object.to_json())
        };
        let mut result = self.extra;
        if !self.requests.is_empty() {
            result.set("inputRequests", self.requests.into_iter().map(write).collect::<Object>());
        }
        if let Some(state) = self.state {
            result.set("requestState", state.as_str());
        }
        result
    }
}

/// A question for the user: a form to fill in, or a page to visit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Elicitation {
    /// `url`, or else a form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// What to tell the user.
    pub message: String,
    /// The fields of the form, as a flat JSON Schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_schema: Option<Value>,
    /// The page to visit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

impl Elicitation {
    /// A form. Never ask for secrets this way: the client sees the answers.
    pub fn form(message: impl Into<String>, schema: Value) -> Self {
        Elicitation { message: message.into(), requested_schema: Some(schema), ..Self::default() }
    }

    /// A page to visit, for what the client must not see.
    pub fn url(message: impl Into<String>, url: impl Into<String>) -> Self {
        Elicitation { mode: Some("url".into()), message: message.into(), url: Some(url.into()), ..Self::default() }
    }
}

/// What the user did with an [`Elicitation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Submitted the form, or agreed to visit the page.
    Accept,
    /// Said no.
    Decline,
    /// Dismissed the question.
    Cancel,
}

/// The answer to an [`Elicitation`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Elicited {
    /// What the user did.
    pub action: Action,
    /// The fields of an accepted form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Value>,
}

impl Elicited {
    /// A submitted form.
    pub fn accept(content: Value) -> Self {
        Elicited { action: Action::Accept, content: Some(content) }
    }

    /// A refusal.
    pub fn decline() -> Self {
        Elicited { action: Action::Decline, content: None }
    }
}

/// A request for a reply from the client's model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sampling {
    /// The conversation so far.
    pub messages: Vec<PromptMessage>,
    /// The longest reply wanted.
    pub max_tokens: u32,
    /// The system prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_prompt: Option<String>,
    /// All other members, such as `temperature` or `tools`.
    #[serde(flatten)]
    pub extra: Extra,
}

impl Sampling {
    /// One turn of the user.
    pub fn new(prompt: impl Into<String>, max_tokens: u32) -> Self {
        Sampling { messages: vec![PromptMessage::user(prompt.into())], max_tokens, ..Self::default() }
    }
}

/// The answer to a [`Sampling`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sampled {
    /// What the model said.
    #[serde(flatten)]
    pub message: PromptMessage,
    /// Which model it was.
    pub model: String,
    /// Why it stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_reason: Option<String>,
}

impl Sampled {
    /// A finished reply from `model`.
    pub fn new(model: impl Into<String>, content: impl Into<Content>) -> Self {
        Sampled { message: PromptMessage::assistant(content), model: model.into(), stop_reason: Some("endTurn".into()) }
    }

    /// The reply, if it is text.
    pub fn text(&self) -> Option<&str> {
        self.message.content.as_text()
    }
}

/// A folder that the client is working in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Root {
    /// Its `file://` address.
    pub uri: String,
    /// A name for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}
