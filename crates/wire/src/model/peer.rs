//! What the two sides say of themselves.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Extra, TASKS_EXTENSION};
use crate::{Error, Json, Method, Object, Request, meta};

/// The name and version of a program. They are its own claim, for display only.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Implementation {
    /// Its name.
    pub name: String,
    /// Its version.
    #[serde(default)]
    pub version: String,
    /// All other members.
    #[serde(flatten)]
    pub extra: Extra,
}

impl Implementation {
    /// A name and a version.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        Implementation { name: name.into(), version: version.into(), extra: Extra::new() }
    }
}

/// The capabilities that a client or server declares, as it wrote them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities(pub Json);

impl Default for Capabilities {
    fn default() -> Self {
        Capabilities(Json::EMPTY_OBJECT)
    }
}

impl Capabilities {
    /// A client that can answer every kind of question.
    pub const ALL_QUESTIONS: Self =
        Capabilities(Json::literal(r#"{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{}}"#));

    /// Whether the capability at `path` is declared, as in `["resources", "subscribe"]`.
    pub fn has(&self, path: &[&str]) -> bool {
        let found = path.iter().try_fold(self.0.clone(), |json, key| json.get(key));
        found.is_some_and(|json| !matches!(json.text(), "null" | "false"))
    }

    /// Whether the tasks extension is declared.
    pub fn has_tasks(&self) -> bool {
        self.has(&["extensions", TASKS_EXTENSION])
    }

    /// The same without any form of tasks, for a peer of the handshake era.
    #[must_use]
    pub fn without_tasks(&self) -> Self {
        let mut all = self.0.members().unwrap_or_default();
        all.remove("tasks");
        all.edit("extensions", |extensions| drop(extensions.remove(TASKS_EXTENSION)));
        Capabilities(all.to_json())
    }

    /// Whether a client can answer any kind of question.
    pub fn answers_questions(&self) -> bool {
        ["elicitation", "sampling", "roots"].iter().any(|kind| self.has(&[kind]))
    }

    /// Succeeds if a client with these capabilities can answer `question`.
    pub fn check(&self, question: &Request) -> Result<(), Error> {
        let (declared, required) = match question.method {
            Method::Elicit if question.params.get_str("mode").as_deref() == Some("url") => {
                (self.has(&["elicitation", "url"]), json!({"elicitation": {"url": {}}}))
            }
            // Naming no mode means forms, which came first.
            Method::Elicit => {
                let unnamed = self.has(&["elicitation"]) && !self.has(&["elicitation", "url"]);
                (unnamed || self.has(&["elicitation", "form"]), json!({"elicitation": {"form": {}}}))
            }
            Method::Sample if question.params.get("tools").is_some() => {
                (self.has(&["sampling", "tools"]), json!({"sampling": {"tools": {}}}))
            }
            Method::Sample => (self.has(&["sampling"]), json!({"sampling": {}})),
            Method::ListRoots => (self.has(&["roots"]), json!({"roots": {}})),
            _ => return Err(Error::method_not_found(question.method.as_str())),
        };
        if declared { Ok(()) } else { Err(Error::missing_capability(required)) }
    }
}

/// What a server says of itself.
#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// Its name and version.
    pub server: Option<Implementation>,
    /// What it offers.
    pub capabilities: Capabilities,
    /// Advice for the model on using it.
    pub instructions: Option<String>,
}

impl Discovery {
    /// Reads the result of `server/discover`.
    pub fn from_result(result: &Object) -> Self {
        Discovery {
            server: result.get("_meta").and_then(|all| all.get(meta::SERVER_INFO)?.decode().ok()),
            capabilities: result.get("capabilities").cloned().map(Capabilities).unwrap_or_default(),
            instructions: result.get_str("instructions").map(String::from),
        }
    }
}
