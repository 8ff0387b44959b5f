//! Consent for single calls.

use mcp_ferrule::{Error, Json, serde_json};

use crate::{ApprovalState, Row, Rule, Store, now_ms, rows::damaged, text};

/// The consent, given, refused or awaited, for one call.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    /// What a person refers to it by.
    pub id: String,
    /// Stands for the caller, the server, the tool and the arguments.
    pub call_digest: String,
    /// Stands for the server's secrets and the tool's definition. An approval holds only under these, and a refusal
    /// under any. Empty in one from before there were terms, which fits no call.
    pub terms: String,
    /// Where it stands.
    pub state: ApprovalState,
    /// When it lapses.
    pub expires_ms: i64,
    /// Who gave or refused it.
    pub decided_by: String,
    /// Who it is for.
    pub caller: String,
    /// What the person is shown.
    pub question: String,
    /// What would let such calls run from now on.
    pub rules: Vec<Rule>,
}

fn read(row: &mut Row) -> Result<Approval, Error> {
    Ok(Approval {
        id: row.text()?,
        call_digest: row.text()?,
        terms: row.text()?,
        state: row.parsed()?,
        expires_ms: row.number()?,
        decided_by: row.text()?,
        caller: row.text()?,
        question: row.text()?,
        rules: serde_json::from_str(&row.text()?).map_err(|_| damaged("other text", "a list of rules"))?,
    })
}

macro_rules! columns {
    () => {
        " id, call_digest, terms, state, expires, decided_by, caller, question, rules "
    };
}

impl Store {
    /// Adds an approval. False if its caller already has `limit` of them open.
    pub async fn open_approval(&self, approval: &Approval, limit: i64) -> Result<bool, Error> {
        let sql = concat!(
            "INSERT INTO approvals (",
            columns!(),
            ") SELECT ?1, ?2, ?11, ?3, ?4, ?5, ?6, ?7, ?8 WHERE ?9 >
               (SELECT count(*) FROM approvals WHERE caller = ?6 AND expires > ?10 AND state NOT IN ('turned down', 'declined'))"
        );
        let values = [
            text(&approval.id),
            text(&approval.call_digest),
            approval.state.into(),
            approval.expires_ms.into(),
            text(&approval.decided_by),
            text(&approval.caller),
            text(&approval.question),
            text(Json::of(&approval.rules).text()),
            limit.into(),
            now_ms().into(),
            text(&approval.terms),
        ];
        Ok(self.write(sql, values).await?.changes == 1)
    }

    /// The approvals of one call. Those that have lapsed may be among them.
    pub async fn approvals_of(&self, call_digest: &str) -> Result<Vec<Approval>, Error> {
        let sql = concat!("SELECT", columns!(), "FROM approvals WHERE call_digest = ?1");
        self.read(sql, [text(call_digest)]).await?.all(read)
    }

    /// The approval with this id, if a person can still decide on it: it is held, or its form is open.
    pub async fn undecided(&self, id: &str) -> Result<Option<Approval>, Error> {
        let sql = concat!(
            "SELECT",
            columns!(),
            "FROM approvals WHERE id = ?1 AND state IN ('asked', 'held') AND expires > ?2"
        );
        self.read(sql, [text(id), now_ms().into()]).await?.first(read)
    }

    /// Uses up an approval. False if another taker has got it, or its state has changed since it was read.
    pub async fn take_approval(&self, approval: &Approval) -> Result<bool, Error> {
        let sql = "DELETE FROM approvals WHERE id = ?1 AND state = ?2";
        Ok(self.write(sql, [text(&approval.id), approval.state.into()]).await?.changes == 1)
    }

    /// Moves an approval on to `state`, until `expires_ms`. False if its state has changed since it was read.
    pub async fn move_approval(
        &self,
        approval: &Approval,
        state: ApprovalState,
        by: &str,
        expires_ms: i64,
    ) -> Result<bool, Error> {
        // A refusal is kept for long, and needs only its digest.
        let sql = "UPDATE approvals SET state = ?3, decided_by = ?4, expires = ?5,
                     question = CASE WHEN ?3 IN ('turned down', 'declined') THEN '' ELSE question END
                   WHERE id = ?1 AND state = ?2";
        let values = [text(&approval.id), approval.state.into(), state.into(), text(by), expires_ms.into()];
        Ok(self.write(sql, values).await?.changes == 1)
    }

    /// The calls that wait for a person, oldest first.
    pub async fn held(&self) -> Result<Vec<Approval>, Error> {
        let sql =
            concat!("SELECT", columns!(), "FROM approvals WHERE state = 'held' AND expires > ?1 ORDER BY expires");
        self.read(sql, [now_ms().into()]).await?.all(read)
    }
}
