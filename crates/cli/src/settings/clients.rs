//! The config files of MCP clients, as they are. Keys that we do not know belong to the client, and are ignored.

use std::{path::Path, time::Duration};

use serde_json::Value;

use super::{
    Launch, Server,
    identity::project_of,
    own::Permits,
    reader::{Reader, Stamps, parse_toml},
    variables::{Scope, from_environment, read_env_file, workspace_of},
};

/// Where clients differ in what one spelling means.
#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Common,
    /// `timeout` is in seconds.
    Zed,
    /// Variables are named in fields of their own, and text is literal.
    Codex,
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// The first of `keys` that `object` has, in any letter case.
fn member<'a>(object: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    let loosely =
        |key: &str| object.as_object()?.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, it)| it);
    keys.iter().find_map(|key| object.get(key).or_else(|| loosely(key)).filter(|value| !value.is_null()))
}

/// The servers in a client's file. One whose entry is wrong is returned with the reason, as it affects only itself.
pub(super) fn load(path: &Path, text: &str, permits: &Permits, reader: &mut Reader) -> Result<Vec<Server>, String> {
    let root: Value = if is_toml(path) {
        parse_toml(path, text)?
    } else {
        jsonc_parser::parse_to_serde_value(text, &Default::default())
            .map_err(|why| format!("{} is not valid JSON: {why}", path.display()))?
    };
    let here = std::env::current_dir().unwrap_or_default().display().to_string();
    let lists = [
        // Claude Code keeps the servers of each project in the user's file.
        (member(&root["projects"][&here], &["mcpServers"]), Dialect::Common),
        (member(&root, &["mcpServers"]), Dialect::Common),
        (member(&root, &["servers"]), Dialect::Common),
        (member(&root, &["mcp"]).and_then(|mcp| member(mcp, &["servers"])), Dialect::Common),
        (member(&root, &["context_servers"]), Dialect::Zed),
        (member(&root, &["mcp_servers"]), Dialect::Codex),
    ];
    let lists: Vec<_> = lists.into_iter().filter_map(|(list, dialect)| Some((list?.as_object()?, dialect))).collect();
    if lists.is_empty() {
        return Err(format!(
            "{} lists no MCP servers: it has no object called mcpServers, servers, context_servers or mcp_servers",
            path.display()
        ));
    }
    let entries: Vec<_> = lists
        .iter()
        .flat_map(|(list, dialect)| list.iter().map(move |(name, fields)| (name, fields, *dialect)))
        .collect();
    let has_gemini_key = |fields| member(fields, &["httpUrl", "includeTools", "excludeTools", "trust"]).is_some();
    let is_gemini = path.to_string_lossy().contains(".gemini")
        || path.file_name().is_some_and(|name| name.to_string_lossy().contains("gemini"))
        || entries.iter().any(|(_, fields, _)| has_gemini_key(fields));
    let scope = Scope {
        has_bare_variables: is_gemini,
        workspace: reader.workspace.clone().unwrap_or_else(|| workspace_of(path)),
    };
    let has = |list: &Value, name: &str| list.as_array().map(|names| names.iter().any(|listed| listed == name));
    let is_off = |name: &str| {
        let lists_of_off = [&root["mcp"]["excluded"], &root["projects"][&here]["disabledMcpServers"]];
        lists_of_off.iter().any(|list| has(list, name) == Some(true))
            || has(&root["mcp"]["allowed"], name) == Some(false)
    };
    let mut servers = Vec::new();
    for (name, fields, dialect) in entries {
        let server = if is_off(name) {
            Ok(None)
        } else {
            Entry { name, fields, dialect, scope: &scope, reader }.server(permits)
        };
        reader.switched_off.extend(matches!(server, Ok(None)).then(|| name.clone()));
        servers.extend(server.unwrap_or_else(|why| Some(Server::new(name, Err(why)))));
    }
    Ok(without_repeats(servers, &mut reader.notices))
}

/// How a client would start one entry, in `workspace`.
pub fn launch_of_entry(
    fields: &Value,
    is_codex: bool,
    has_bare_variables: bool,
    workspace: &Path,
) -> Result<Launch, String> {
    let (mut stamps, scope) = (Stamps::default(), Scope { workspace: workspace.to_owned(), has_bare_variables });
    let dialect = if is_codex { Dialect::Codex } else { Dialect::Common };
    Entry { name: "", fields, dialect, scope: &scope, reader: &mut Reader::new(&mut stamps, None) }
        .child(&Permits::default())
}

/// The variables that an entry's `envFile` sets; none if it cannot be read.
pub fn names_in_env_file(file: &str, workspace: &Path) -> Vec<String> {
    let (mut stamps, scope) = (Stamps::default(), Scope { workspace: workspace.to_owned(), has_bare_variables: false });
    let reader = &mut Reader::new(&mut stamps, None);
    let variables = scope.path(file, reader).and_then(|path| read_env_file(&path, reader));
    variables.unwrap_or_default().into_iter().map(|(name, _)| name).collect()
}

/// Of servers with one name, the first.
pub(super) fn without_repeats(servers: Vec<Server>, notices: &mut Vec<String>) -> Vec<Server> {
    let (mut kept, mut places) = (Vec::<Server>::new(), std::collections::HashMap::new());
    for server in servers {
        match kept.get(*places.entry(server.name.clone()).or_insert(kept.len())) {
            None => kept.push(server),
            Some(first) if *first == server => {}
            Some(_) => notices.push(format!("Two different servers are called {}; the first is used", server.name)),
        }
    }
    kept
}

struct Entry<'a, 'r> {
    name: &'a str,
    fields: &'a Value,
    dialect: Dialect,
    scope: &'a Scope,
    reader: &'a mut Reader<'r>,
}

fn scalar(key: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!("`{key}` must hold text")),
    }
}

impl<'a> Entry<'a, '_> {
    fn get(&self, keys: &[&str]) -> Option<&'a Value> {
        member(self.fields, keys)
    }

    fn flag(&self, key: &str) -> Result<Option<bool>, String> {
        self.get(&[key]).map(|value| value.as_bool().ok_or(format!("`{key}` must be true or false"))).transpose()
    }

    fn list(&self, keys: &[&str]) -> Result<Option<&'a Vec<Value>>, String> {
        self.get(keys).map(|value| value.as_array().ok_or(format!("`{}` must be a list", keys[0]))).transpose()
    }

    fn names(&self, keys: &[&str]) -> Result<Option<Vec<String>>, String> {
        self.list(keys)?.map(|list| list.iter().map(|name| scalar(keys[0], name)).collect()).transpose()
    }

    fn members(&self, keys: &[&str]) -> Result<impl Iterator<Item = (&'a String, &'a Value)> + use<'a>, String> {
        let object = self.get(keys).map(|value| value.as_object().ok_or(format!("`{}` must be an object", keys[0])));
        Ok(object.transpose()?.into_iter().flatten())
    }

    fn filled(&mut self, key: &str, value: &Value) -> Result<String, String> {
        let text = scalar(key, value)?;
        if self.dialect == Dialect::Codex { Ok(text) } else { self.scope.fill(&text, self.reader) }
    }

    fn text(&mut self, keys: &[&str]) -> Result<Option<String>, String> {
        Ok(self.get(keys).map(|value| self.filled(keys[0], value)).transpose()?.filter(|text| !text.is_empty()))
    }

    fn variable(&mut self, name: &Value) -> Result<String, String> {
        from_environment(name.as_str().unwrap_or_default(), &mut self.reader.secrets)?
            .ok_or("A variable's name is malformed".into())
    }

    fn time(&self, key: &str, per_second: f64) -> Result<Option<Duration>, String> {
        let read = |value: &Value| super::seconds(value.as_f64().unwrap_or(f64::NAN) / per_second);
        self.get(&[key])
            .filter(|value| **value != 0)
            .map(read)
            .transpose()
            .map_err(|_| format!("`{key}` must be a positive number"))
    }

    /// `None` if it is not to be started.
    fn server(&mut self, permits: &Permits) -> Result<Option<Server>, String> {
        if self.flag("disabled")? == Some(true) || self.flag("enabled")? == Some(false) {
            return Ok(None);
        }
        let launch = match self.text(&["httpUrl", "serverUrl", "url"])? {
            Some(url)
                if self.get(&["command"]).is_none() || self.get(&["type"]).is_some_and(|kind| kind != "stdio") =>
            {
                self.remote(url, permits)?
            }
            _ if self.get(&["command"]).is_some() => self.child(permits)?,
            _ if self.dialect == Dialect::Zed => {
                self.reader
                    .notices
                    .push(format!("The server {} is skipped: only its Zed extension can start it", self.name));
                return Ok(None);
            }
            _ => return Err("Its entry has no `command` and no `url`".into()),
        };
        let mut server = Server { project: project_of(&self.scope.workspace), ..Server::new(self.name, Ok(launch)) };
        // Cline and Roo Code, which are known by these keys, count in seconds too.
        let is_in_seconds = self.dialect == Dialect::Zed || self.get(&["autoApprove", "alwaysAllow"]).is_some();
        server.timeout =
            self.time("timeout", if is_in_seconds { 1.0 } else { 1000.0 })?.or(self.time("tool_timeout_sec", 1.0)?);
        server.start_timeout = self.time("startup_timeout_sec", 1.0)?.or(self.time("startup_timeout_ms", 1000.0)?);
        server.is_required = self.flag("required")? == Some(true);
        server.traits.only_tools = self.names(&["includeTools", "enabled_tools"])?;
        server.traits.denied_tools =
            self.names(&["excludeTools", "disabledTools", "disabled_tools"])?.unwrap_or_default();
        if self.dialect == Dialect::Codex {
            let asking = self
                .members(&["tools"])?
                .filter(|(_, tool)| member(tool, &["approval_mode"]).is_some_and(|mode| mode == "prompt"));
            server.traits.distrusts_hints =
                self.get(&["default_tools_approval_mode"]).is_some_and(|mode| mode == "prompt");
            server.traits.asking_tools = asking.map(|(name, _)| name.clone()).collect();
        }
        Ok(Some(server))
    }

    fn needs_permit(&self, why: &str, key: &str) -> String {
        format!(
            "{why}. To accept that, import this file in a ferrule.toml, and set `{key} = true` under [servers.{:?}]",
            self.name
        )
    }

    fn child(&mut self, permits: &Permits) -> Result<Launch, String> {
        if self.flag("sandboxEnabled")? == Some(true) && !permits.unsandboxed.iter().any(|name| name == self.name) {
            return Err(self.needs_permit("It asks for a sandbox, and Ferrule would run it without one", "unsandboxed"));
        }
        // Zed's older shape has the whole command in an object.
        let nested = self.get(&["command"]).filter(|command| command.is_object());
        let mut entry = Entry { fields: nested.unwrap_or(self.fields), reader: self.reader, ..*self };
        let mut words = vec![entry.text(&["command", "path"])?.ok_or("`command` is empty")?.into()];
        for argument in entry.list(&["args"])?.into_iter().flatten() {
            // Some programs fill in their arguments themselves, from the variables that the entry gives them.
            let text = scalar("args", argument)?;
            let is_left_to_it = entry.members(&["env"])?.any(|(name, _)| text.contains(&format!("${{{name}}}")));
            words.push(
                entry.filled("args", argument).or_else(|why| if is_left_to_it { Ok(text) } else { Err(why) })?.into(),
            );
        }
        let mut env = match entry.text(&["envFile"])? {
            Some(path) => read_env_file(&entry.scope.place(&path)?, entry.reader)?,
            None => Vec::new(),
        };
        for passed in entry.list(&["env_vars"])?.into_iter().flatten() {
            let name = member(passed, &["name"]).unwrap_or(passed);
            env.push((scalar("env_vars", name)?, entry.variable(name)?));
        }
        for (name, value) in entry.members(&["env"])? {
            env.retain(|(earlier, _)| earlier != name);
            if !value.is_null() {
                env.push((name.clone(), entry.filled("env", value)?));
            }
        }
        let cwd = entry.text(&["cwd"])?.map(|path| entry.scope.place(&path)).transpose()?;
        Ok(Launch::Command { words, env, cwd })
    }

    fn remote(&mut self, url: String, permits: &Permits) -> Result<Launch, String> {
        let mut headers = Vec::new();
        for (name, value) in self.members(&["headers", "http_headers"])? {
            headers.push((name.clone(), self.filled("headers", value)?));
        }
        for (name, variable) in self.members(&["env_http_headers"])? {
            headers.push((name.clone(), self.variable(variable)?));
        }
        if let Some(variable) = self.get(&["bearer_token_env_var"]) {
            headers.push(("Authorization".into(), format!("Bearer {}", self.variable(variable)?)));
        }
        let header_helper =
            self.get(&["headersHelper", "http_headers_helper"]).map(|it| scalar("headersHelper", it)).transpose()?;
        if header_helper.is_some() && !permits.run_helpers.iter().any(|name| name == self.name) {
            return Err(self.needs_permit("It gets its headers by running a command", "run_helpers"));
        }
        Ok(Launch::Url { url, headers, header_helper })
    }
}
