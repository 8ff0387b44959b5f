//! Consent that stands until it is revoked.

use std::{fmt, str::FromStr};

use mcp_ferrule::Error;
use serde::{Deserialize, Serialize};

use crate::{Row, Store, now_ms, rows::damaged, short_digest, text};

/// What a [`Rule`] allows on its server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Subject {
    /// Running the tool of this name.
    Tool(String),
    /// Receiving data from the private source with this identity.
    Flow(String),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Tool(name) => write!(f, "tool:{name}"),
            Subject::Flow(source) => write!(f, "flow:{source}"),
        }
    }
}

impl FromStr for Subject {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split_once(':') {
            Some(("tool", name)) => Ok(Subject::Tool(name.to_owned())),
            Some(("flow", source)) => Ok(Subject::Flow(source.to_owned())),
            _ => Err(damaged("other text", "the subject of a rule")),
        }
    }
}

impl From<Subject> for String {
    fn from(subject: Subject) -> String {
        subject.to_string()
    }
}

impl TryFrom<String> for Subject {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

/// A consent that stands until it is revoked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// Whose calls it covers, or [`Rule::EVERYONE`].
    pub caller: String,
    /// The server, with its variables and its project.
    pub identity: String,
    /// The project, for people. A rule from before rules had one is still listed, but fits no server.
    #[serde(default)]
    pub project: Option<String>,
    /// What is allowed there.
    pub subject: Subject,
    /// The same for people.
    pub label: String,
    /// When it was made.
    pub created_ms: i64,
    /// Who made it.
    pub created_by: String,
}

impl Rule {
    /// In place of a caller.
    pub const EVERYONE: &str = "*";

    /// What a person refers to it by.
    pub fn id(&self) -> String {
        short_digest([&*self.caller, &self.identity, &self.subject.to_string()], 10)
    }
}

fn read(row: &mut Row) -> Result<Rule, Error> {
    Ok(Rule {
        caller: row.text()?,
        identity: row.text()?,
        project: row.optional(Row::text)?,
        subject: row.parsed()?,
        label: row.text()?,
        created_ms: row.number()?,
        created_by: row.text()?,
    })
}

macro_rules! columns {
    () => {
        " caller, identity, project, subject, label, created, created_by "
    };
}

impl Store {
    /// Adds a rule, unless it stands already.
    pub async fn add_rule(&self, rule: &Rule, created_by: &str) -> Result<(), Error> {
        let sql = concat!(
            "INSERT INTO rules (id,",
            columns!(),
            ") VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO NOTHING"
        );
        let values = [
            rule.id().into(),
            text(&rule.caller),
            text(&rule.identity),
            rule.project.clone().into(),
            rule.subject.to_string().into(),
            text(&rule.label),
            now_ms().into(),
            text(created_by),
        ];
        self.write(sql, values).await.map(drop)
    }

    /// The rules of one server that stand for `caller`, or for everyone.
    pub async fn rules_for(&self, identity: &str, caller: &str) -> Result<Vec<Rule>, Error> {
        let sql = concat!("SELECT", columns!(), "FROM rules WHERE identity = ?1 AND caller IN (?2, ?3)");
        self.read(sql, [text(identity), text(caller), text(Rule::EVERYONE)]).await?.all(read)
    }

    /// Every rule.
    pub async fn rules(&self) -> Result<Vec<Rule>, Error> {
        self.read(concat!("SELECT", columns!(), "FROM rules ORDER BY label"), []).await?.all(read)
    }

    /// Deletes a rule, and every other consent for its server that would outlast it: unused approvals, and agreements
    /// that private data may go there. False if there is no rule with this id.
    pub async fn revoke(&self, id: &str) -> Result<bool, Error> {
        let unused = "DELETE FROM approvals WHERE state = 'approved'
                        AND replace(approvals.rules, (SELECT identity FROM rules WHERE id = ?1), '') <> approvals.rules";
        self.write(unused, [text(id)]).await?;
        let agreed = "DELETE FROM exposures WHERE destination = (SELECT identity FROM rules WHERE id = ?1)";
        self.write(agreed, [text(id)]).await?;
        Ok(self.write("DELETE FROM rules WHERE id = ?1", [text(id)]).await?.changes == 1)
    }
}
