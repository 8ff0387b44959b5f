//! What a person should know, and can decide, once their servers have moved.

use std::path::Path;

use serde_json::Value;

use crate::{
    commands::{approve::review_server, setup::quoted},
    exit::{Exit, Failure},
    settings::Flags,
    terminal::{choose, print},
};

/// `servers` are now in `file`. Without a `workspace`, it is whichever folder the editor has open.
pub(super) async fn offer(
    file: &Path,
    workspace: Option<&Path>,
    servers: &[(String, Value)],
    may_ask: bool,
) -> Result<(), Failure> {
    print("\nTheir tools are now called SERVER__TOOL, so the client's own permissions for them no longer apply.")?;
    print("They get only basic environment variables, and those under their own `env`.")?;
    let has_own_key =
        |it: &Value| ["headers", "http_headers", "bearer_token_env_var"].iter().any(|key| it.get(key).is_some());
    for (name, _) in servers.iter().filter(|(_, server)| server.get("url").is_some() && !has_own_key(server)) {
        print(&format!("If the client had signed in to {name}, sign in again: `ferrule login`, followed by its URL."))?;
    }
    let sources =
        format!("--config {} --workspace {}", quoted(file), workspace.map_or("PROJECT_FOLDER".into(), quoted));
    print(&format!("To check them: ferrule doctor {sources}"))?;
    let question = "Any tool that may change things now asks first. Review the tools, to let some run unasked? [y]es, or Enter for later";
    if !may_ask || workspace.is_none() || choose(question, "y")?.is_none() {
        return print(&format!("To review a server's tools: ferrule approve --server NAME {sources}"));
    }
    let mut flags = Flags::default();
    (flags.config, flags.workspace) = (vec![file.to_owned()], workspace.map(Into::into));
    for (name, _) in servers {
        print(&format!("\nThe server {name}:"))?;
        review_server(flags.clone(), name).await.or_else(|failure| match failure.exit {
            Exit::Interrupted => Err(failure),
            _ => print(&failure.message),
        })?;
    }
    Ok(())
}
