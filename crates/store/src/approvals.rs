//! Consent: for one call, and standing.

use mcp_ferrule::{
    Error, Json,
    serde::{Deserialize, Serialize},
    serde_json,
};

use crate::{Row, Store, now_ms, short_digest, text};

/// Where an [`Approval`] stands. Using one deletes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalState {
    /// The client was asked.
    Asked,
    /// The call waits for `ferrule approve`.
    Held,
    /// The same call may run once.
    Approved,
    /// A person has said no, and the same call is to be told so.
    TurnedDown,
    /// The call has begun and come back with questions. Its next round may run once.
    Begun,
}

impl ApprovalState {
    fn name(self) -> &'static str {
        match self {
            Self::Asked => "asked",
            Self::Held => "held",
            Self::Approved => "approved",
            Self::TurnedDown => "turned down",
            Self::Begun => "begun",
        }
    }
}

/// The consent, given or awaited, for one call.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    /// What a person refers to it by.
    pub id: String,
    /// Stands for the caller, the tool and the arguments.
    pub call_digest: String,
    /// When it lapses.
    pub expires_ms: i64,
    /// Who gave it.
    pub decided_by: String,
    /// Who it is for.
    pub caller: String,
    /// What the person is shown.
    pub question: String,
    /// What would let such calls run from now on.
    pub rules: Vec<Rule>,
}

/// A consent that stands until it is revoked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(crate = "mcp_ferrule::serde")]
pub struct Rule {
    /// Whose calls it covers, or [`Rule::EVERYONE`].
    pub caller: String,
    /// The server.
    pub identity: String,
    /// What is allowed there.
    pub subject: String,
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
        short_digest([&*self.caller, &self.identity, &self.subject], 10)
    }
}

fn read(row: &mut Row) -> Approval {
    Approval {
        id: row.text(),
        call_digest: row.text(),
        expires_ms: row.number(),
        decided_by: row.text(),
        caller: row.text(),
        question: row.text(),
        rules: serde_json::from_str(&row.text()).unwrap_or_default(),
    }
}

macro_rules! columns {
    () => {
        " id, call_digest, expires, decided_by, caller, question, rules "
    };
}

impl Store {
    /// Adds an approval. False if its caller already has `limit` of them open.
    pub async fn open_approval(&self, approval: &Approval, state: ApprovalState, limit: i64) -> Result<bool, Error> {
        drop(self.run("DELETE FROM approvals WHERE expires <= ?1", [now_ms().into()]));
        let Approval { id, call_digest, expires_ms, decided_by, caller, question, rules } = approval.clone();
        let sql = concat!(
            "INSERT INTO approvals (",
            columns!(),
            ", state) SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8
             WHERE (SELECT count(*) FROM approvals WHERE caller = ?5 AND state <> 'turned down') < ?9"
        );
        let rules = text(Json::of(&rules).text());
        let values = [
            id.into(),
            call_digest.into(),
            expires_ms.into(),
            decided_by.into(),
            caller.into(),
            question.into(),
            rules,
            text(state.name()),
            limit.into(),
        ];
        Ok(self.run(sql, values).await?.changes == 1)
    }

    /// Uses up one approval in `state`, which fits the digest and the id if they are given. Only one taker gets it.
    pub async fn take_approval(
        &self,
        state: ApprovalState,
        call_digest: Option<&str>,
        id: Option<&str>,
    ) -> Result<Option<Approval>, Error> {
        let sql = concat!(
            "DELETE FROM approvals WHERE id = (SELECT id FROM approvals WHERE state = ?1 AND expires > ?2
               AND (?3 IS NULL OR call_digest = ?3) AND (?4 IS NULL OR id = ?4) LIMIT 1) RETURNING",
            columns!()
        );
        let values =
            [text(state.name()), now_ms().into(), call_digest.map(String::from).into(), id.map(String::from).into()];
        Ok(self.run(sql, values).await?.all(read).pop())
    }

    /// The calls that wait for a person, oldest first; only those with `call_digest` if it is given.
    pub async fn held(&self, call_digest: Option<&str>) -> Result<Vec<Approval>, Error> {
        let sql = concat!(
            "SELECT",
            columns!(),
            "FROM approvals WHERE state = 'held' AND expires > ?1 AND (?2 IS NULL OR call_digest = ?2) ORDER BY expires"
        );
        Ok(self.run(sql, [now_ms().into(), call_digest.map(String::from).into()]).await?.all(read))
    }

    /// Puts a held call in the state that a person has chosen, until `expires_ms`. False if it is no longer held.
    pub async fn decide(&self, id: &str, state: ApprovalState, by: &str, expires_ms: i64) -> Result<bool, Error> {
        let sql = "UPDATE approvals SET state = ?5, decided_by = ?2, expires = ?3 WHERE id = ?1 AND state = 'held' AND expires > ?4";
        Ok(self.run(sql, [text(id), text(by), expires_ms.into(), now_ms().into(), text(state.name())]).await?.changes
            == 1)
    }

    /// Adds a rule, unless it stands already.
    pub async fn add_rule(&self, rule: &Rule, created_by: &str) -> Result<(), Error> {
        let sql = "INSERT INTO rules (id, caller, identity, subject, label, created, created_by) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING";
        let values = [
            rule.id().into(),
            text(&rule.caller),
            text(&rule.identity),
            text(&rule.subject),
            text(&rule.label),
            now_ms().into(),
            text(created_by),
        ];
        self.run(sql, values).await.map(drop)
    }

    /// Who made the rule, if it stands for its caller or for everyone.
    pub async fn author_of(&self, rule: &Rule) -> Result<Option<String>, Error> {
        let sql = "SELECT created_by FROM rules WHERE identity = ?1 AND subject = ?2 AND caller IN (?3, ?4)";
        Ok(self
            .run(sql, [text(&rule.identity), text(&rule.subject), text(&rule.caller), text(Rule::EVERYONE)])
            .await?
            .all(Row::text)
            .pop())
    }

    /// Every rule.
    pub async fn rules(&self) -> Result<Vec<Rule>, Error> {
        let read = |row: &mut Row| Rule {
            caller: row.text(),
            identity: row.text(),
            subject: row.text(),
            label: row.text(),
            created_ms: row.number(),
            created_by: row.text(),
        };
        Ok(self
            .run("SELECT caller, identity, subject, label, created, created_by FROM rules ORDER BY label", [])
            .await?
            .all(read))
    }

    /// Deletes a rule, and any unused yes for its server. False if there is no rule with this id.
    pub async fn revoke(&self, id: &str) -> Result<bool, Error> {
        let unused = "DELETE FROM approvals WHERE state = 'approved'
                        AND replace(approvals.rules, (SELECT identity FROM rules WHERE id = ?1), '') <> approvals.rules";
        self.run(unused, [text(id)]).await?;
        Ok(self.run("DELETE FROM rules WHERE id = ?1", [text(id)]).await?.changes == 1)
    }
}
