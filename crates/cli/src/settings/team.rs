//! Who may call over HTTP, and what each may use: the flags, and `[auth]` and `[[access]]` in `ferrule.toml`.

use std::{collections::BTreeMap, num::NonZeroU32};

use clap::Args;
use mcp_ferrule_gateway::Access;
use serde::Deserialize;

use super::{read_variable, reader::Reader, variables::Scope};

/// It holds secrets, and so has no `Debug`.
#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct AuthSettings {
    pub issuer: Option<String>,
    pub public_url: Option<String>,
    /// Those that every JWT must have.
    pub scopes: Vec<String>,
    pub groups_claim: Option<String>,
    /// Static tokens, by the name of their caller.
    pub tokens: BTreeMap<String, String>,
}

impl AuthSettings {
    pub fn is_on(&self) -> bool {
        self.issuer.is_some() || !self.tokens.is_empty()
    }

    pub(super) fn filled(&self, scope: &Scope, reader: &mut Reader) -> Result<Self, String> {
        let mut filled = self.clone();
        for text in filled.issuer.iter_mut().chain(&mut filled.public_url).chain(filled.tokens.values_mut()) {
            *text = scope.fill(text, reader).map_err(|why| format!("[auth] {why}"))?;
        }
        Ok(filled)
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Callers", about = None, long_about = None)]
pub struct AuthFlags {
    /// Take the JWTs of this OAuth authorization server
    #[arg(long, value_name = "URL", requires = "http")]
    issuer: Option<String>,
    /// The URL of /mcp as clients reach it, which is the audience of their tokens [default: from --http]
    #[arg(long, value_name = "URL", requires = "http")]
    public_url: Option<String>,
    /// Take the static token in VARIABLE as that of the caller NAME; repeat it for several
    #[arg(long, value_name = "NAME=VARIABLE", requires = "http")]
    token_env: Vec<String>,
}

impl AuthFlags {
    pub(super) fn add_to(&self, auth: &mut AuthSettings) -> Result<(), String> {
        auth.issuer = self.issuer.clone().or(auth.issuer.take());
        auth.public_url = self.public_url.clone().or(auth.public_url.take());
        for pair in &self.token_env {
            let (name, variable) = pair.split_once('=').ok_or("Write --token-env as NAME=VARIABLE")?;
            // The variable is not named, as it may be the token itself by mistake.
            let unset =
                |_| format!("--token-env {name}: its variable is not set; give the name of one that holds the token");
            auth.tokens.insert(name.to_owned(), read_variable(variable).map_err(unset)?.trim().to_owned());
        }
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AccessTable {
    subjects: Vec<String>,
    groups: Vec<String>,
    scopes: Vec<String>,
    servers: Vec<String>,
    databases: Vec<String>,
    tools: Option<Vec<String>>,
    calls_per_minute: Option<NonZeroU32>,
    operator_consent: bool,
    metrics: bool,
}

impl TryFrom<AccessTable> for Access {
    type Error = String;

    fn try_from(table: AccessTable) -> Result<Self, String> {
        let AccessTable { subjects, groups, scopes, servers, databases, tools, .. } = table;
        if subjects.is_empty() && groups.is_empty() && scopes.is_empty() {
            return Err(
                r#"An [[access]] rule needs `subjects`, `groups` or `scopes`; subjects = ["*"] is everyone"#.into()
            );
        }
        let (needs_operator, sees_metrics) = (table.operator_consent, table.metrics);
        let calls_per_minute = table.calls_per_minute.map(u32::from);
        Ok(Access {
            subjects,
            groups,
            scopes,
            servers,
            databases,
            tools,
            calls_per_minute,
            needs_operator,
            sees_metrics,
        })
    }
}
